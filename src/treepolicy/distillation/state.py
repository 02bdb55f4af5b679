"""Where distillation stands after a round, and that as arrays and JSON for resuming."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from treepolicy.distillation.dataset import Dataset
from treepolicy.policy import Floats, TreePolicy
from treepolicy.policy.storage import from_json, to_json


@dataclass(frozen=True)
class State:
    """`returns` are those of `latest` on the validation episodes; NaN where it did not play.

    `collected` is the part of `env_steps` that gave states to learn from.
    """

    rounds: int
    env_steps: int
    longest_episode: int
    dataset: Dataset
    latest: TreePolicy
    returns: Floats
    best: TreePolicy
    best_returns: Floats
    rounds_without_gain: int = 0
    best_violation: float = 0.0
    collected: int = 0

    @property
    def is_best(self) -> bool:
        return self.latest is self.best

    @property
    def validation(self) -> tuple[float, float, int]:
        """The mean return of `latest`, the deviation that gives its error, and its episodes.

        If it left the race early, those may have been easy ones, so it is placed by how far it
        trailed the best on them: the difference estimator of two-phase sampling.
        """
        played = np.isfinite(self.returns)
        own, share = self.returns[played], played.mean()
        gaps = own - self.best_returns[played]
        variance = share * own.var() + (1 - share) * gaps.var()
        return float(self.best_returns.mean() + gaps.mean()), float(np.sqrt(variance)), len(own)

    def to_arrays(self) -> dict[str, Any]:
        return {
            "rounds": self.rounds,
            "env_steps": self.env_steps,
            "longest_episode": self.longest_episode,
            "x": self.dataset.x,
            "outputs": self.dataset.outputs,
            "round_of_row": self.dataset.rounds,
            "allowed": self.dataset.allowed,
            "latest": to_json(self.latest),
            "returns": self.returns,
            "best": to_json(self.best),
            "best_returns": self.best_returns,
            "collected": self.collected,
            "best_violation": self.best_violation,
            "rounds_without_gain": self.rounds_without_gain,
        }

    @classmethod
    def from_arrays(cls, saved: Mapping[str, Any]) -> "State":
        return cls(
            rounds=saved["rounds"],
            env_steps=saved["env_steps"],
            longest_episode=saved["longest_episode"],
            dataset=Dataset(
                saved["x"], saved["outputs"], saved["round_of_row"], saved.get("allowed")
            ),
            latest=from_json(saved["latest"]),
            returns=np.asarray(saved["returns"]),
            best=from_json(saved["best"]),
            best_returns=np.asarray(saved["best_returns"]),
            collected=saved.get("collected", len(saved["x"])),
            best_violation=saved.get("best_violation", 0.0),
            rounds_without_gain=saved.get("rounds_without_gain", 0),
        )
