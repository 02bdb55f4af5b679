"""Where distillation stands after a round: the states seen so far, and the students."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from treepolicy.distillation.settings import DistillationSettings
from treepolicy.learners.samples import Flags, Samples
from treepolicy.policy import Actions, Floats, Ints, TreePolicy
from treepolicy.policy.storage import from_json, to_json


class Dataset(NamedTuple):
    """Row `i` of `x` was visited in round `round_of_row[i]`, and the teacher gave `outputs[i]`.

    `allowed` holds each row's action mask, in the order of the classes.
    """

    x: Floats
    outputs: Floats
    round_of_row: Ints
    allowed: Flags | None = None

    def joined(self, other: "Dataset") -> "Dataset":
        pairs: Any = zip(self, other, strict=True)
        return Dataset(*(np.concatenate(pair) for pair in pairs if pair[0] is not None))

    def take(self, rows: Ints | Flags | slice) -> "Dataset":
        return Dataset._make(None if array is None else array[rows] for array in self)

    def draw(self, count: int, memory: float, rng: np.random.Generator) -> "Dataset":
        """At most `count` rows. A row's chance is multiplied by `memory` for each round of age."""
        if len(self.x) <= count:
            return self
        keys = rng.gumbel(size=len(self.x)) - self.round_of_row * np.log(memory)
        return self.take(np.sort(np.argpartition(keys, -count)[-count:]))

    def samples(
        self, actions: Actions, teacher: Actions, settings: DistillationSettings
    ) -> Samples:
        """For a student with the head `actions`. A state counts as much as its action gap."""
        outputs, masks = self.outputs, self.allowed
        if masks is not None:
            # No student can take a forbidden action, so the gap is among those allowed.
            worst = outputs.min(axis=1, keepdims=True, where=masks, initial=np.inf)
            outputs = np.where(masks, outputs, np.nextafter(worst, -np.inf))
        targets, gaps = actions.targets(outputs, teacher, settings.softness)
        if masks is not None:
            targets = targets * masks / (targets * masks).sum(axis=1, keepdims=True)
        weights = gaps**settings.gap_power
        weights = weights / weights.mean() if weights.any() else np.ones(len(gaps))
        x = np.ascontiguousarray(self.x)
        return Samples(x, targets, weights, actions.is_regression, masks=masks)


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
        """With the dataset's beside its own, and the policies as JSON."""
        own = {name: value for name, value in vars(self).items() if name != "dataset"}
        policies = {"latest": to_json(self.latest), "best": to_json(self.best)}
        return own | self.dataset._asdict() | policies

    @classmethod
    def from_arrays(cls, saved: Mapping[str, Any]) -> "State":
        """What an earlier version did not save has its default."""
        own = {field.name: saved[field.name] for field in fields(cls) if field.name in saved}
        own |= {name: from_json(saved[name]) for name in ("latest", "best")}
        own |= {name: np.asarray(saved[name]) for name in ("returns", "best_returns")}
        own.setdefault("collected", len(saved["x"]))
        return cls(dataset=Dataset._make(map(saved.get, Dataset._fields)), **own)
