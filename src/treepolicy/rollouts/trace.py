"""`Trace`: every step of some episodes."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from treepolicy.environments.masks import Masks
from treepolicy.environments.task import Task
from treepolicy.policy import Floats, Ints, Schema, TreePolicy
from treepolicy.policy.faults import Status
from treepolicy.policy.reference import Reference
from treepolicy.rollouts.episodes import Episodes

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """A row for each step: the observation's `inputs`, the action that answered it, its reward."""

    schema: Schema
    policy: TreePolicy | None
    episodes: Episodes
    inputs: Floats
    actions: NDArray[Any]
    rewards: Floats
    measures: dict[str, Floats]
    masks: Masks | None = None

    @classmethod
    def of(cls, episodes: Episodes, schema: Schema, policy: TreePolicy | None) -> Trace:
        """A policy speaks in the names that it was made with, and any other player in `schema`."""
        schema = schema if policy is None else policy.schema
        return cls(
            schema,
            policy,
            Episodes(episodes.seeds, episodes.returns, episodes.lengths),
            schema.flatten_batch(episodes.observations),
            schema.actions.as_rows(episodes.actions),
            np.array(episodes.rewards),
            episodes.measures,
            episodes.masks,
        )

    @property
    def x(self) -> Floats:
        """What the rules read. A row is NaN where they could not."""
        return self._replayed[0]

    @property
    def faults(self) -> Ints | None:
        """The input that made the fallback act, or -1; one past the last is a computed value.

        None if every step was an ordinary one.
        """
        return self._replayed[1]

    @cached_property
    def _replayed(self) -> tuple[Floats, Ints | None]:
        """If a step was unusual, all are taken again by the policy's reference."""
        x = self.episodes.encoded_inputs(self.schema, self.inputs, self.actions)
        if (policy := self.policy) is None:
            return x, None
        entries = self.schema.entries_of(self.inputs, is_batch=True)
        low, high = np.full((2, entries.shape[1]), [[-np.inf], [np.inf]])
        for each, _ in policy.reference.checks.statuses if policy.fallback else ():
            low[each.entry], high[each.entry] = each.low, each.high
        if np.isfinite(x).all() and ((low <= entries) & (entries <= high)).all():
            return x, None
        faults, entry_of = np.full(len(x), -1), self.schema.entry_of
        steps = Reference(policy).replay(entries, self.actions, self.episodes.lengths, self.masks)
        for step, outcome in enumerate(steps):
            x[step], entry = outcome.x, outcome.faulty_input
            if outcome.status == Status.FALLBACK:
                x[step] = np.nan
                faults[step] = len(entry_of) if entry is None else entry_of.index(entry)
        return x, faults

    @property
    def signals(self) -> dict[str, Floats]:
        first = self.schema.n_feature_columns
        return {one.name: self.x[:, at] for at, one in enumerate(self.schema.signals, first)}

    @cached_property
    def leaves(self) -> Ints | None:
        """The leaf that chose each action, or -1 for the fallback. None if there are no rules."""
        if self.policy is None:
            return None
        leaves = self.policy.graph.route(self.x)
        return leaves if self.faults is None else np.where(self.faults < 0, leaves, -1)

    def per_step(self, values: NDArray[Any]) -> NDArray[Any]:
        """One value for each episode, repeated for each of its steps."""
        return np.repeat(values, self.episodes.lengths)

    def of_seeds(self, seeds: Sequence[int]) -> Trace:
        """The episodes with these seeds, in this order."""
        played, ends = self.episodes, self.episodes.lengths.cumsum()
        if list(seeds) == played.seeds.tolist():
            return self
        chosen = [played.seeds.tolist().index(seed) for seed in seeds]
        rows = np.concatenate([np.arange(ends[i] - played.lengths[i], ends[i]) for i in chosen])
        return dataclasses.replace(
            self,
            episodes=Episodes(played.seeds[chosen], played.returns[chosen], played.lengths[chosen]),
            inputs=self.inputs[rows],
            actions=self.actions[rows],
            rewards=self.rewards[rows],
            measures={key: values[rows] for key, values in self.measures.items()},
            masks=None if self.masks is None else self.masks[rows],
        )

    def to_frame(self) -> pd.DataFrame:
        """An action, signal, feature or measure whose name is taken gets its kind in front."""
        import pandas as pd

        seeds, lengths = self.episodes.seeds, self.episodes.lengths
        columns: dict[str, Any] = {
            "seed": self.per_step(seeds),
            "step": np.arange(len(self.rewards)) - self.per_step(lengths.cumsum() - lengths),
            "reward": self.rewards,
        }
        if self.leaves is not None:
            columns["leaf"] = self.leaves
        features = {f.name: self.inputs[:, i] for i, f in enumerate(self.schema.features)}
        actions = self.schema.actions.as_columns(self.actions)
        groups = {"action": actions, "signal": self.signals, "obs": features, "info": self.measures}
        if self.masks is not None:
            places = self.schema.actions.places
            names = sorted(places, key=places.__getitem__)  # In the order of a mask.
            groups["mask"] = {f"allows.{n}": m for n, m in zip(names, self.masks.T, strict=True)}
        for kind, group in groups.items():
            for name, values in group.items():
                columns[f"{kind}.{name}" if name in columns else name] = values
        return pd.DataFrame(columns)


def step_seconds(task: Task) -> float | None:
    """How long a step lasts: as stated, or else by the environment's `dt`."""
    if task.schema.step_seconds is not None:
        return task.schema.step_seconds
    with task.environment.make() as env:
        seconds = getattr(env.unwrapped, "dt", None)
    return float(seconds) if isinstance(seconds, int | float | np.number) and seconds > 0 else None
