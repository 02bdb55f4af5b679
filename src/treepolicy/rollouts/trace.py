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
from treepolicy.errors import EnvError
from treepolicy.policy import Floats, Graph, Ints, Schema, TreePolicy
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

    @cached_property
    def x(self) -> Floats:
        return self.episodes.encoded_inputs(self.schema, self.inputs, self.actions)

    @property
    def signals(self) -> dict[str, Floats]:
        first = self.schema.n_feature_columns
        return {one.name: self.x[:, at] for at, one in enumerate(self.schema.signals, first)}

    @cached_property
    def leaves(self) -> Ints | None:
        """The leaf that chose each action. None for a player that has no graph."""
        return None if self.policy is None else leaves_reached(self.policy.graph, self.x)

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


def leaves_reached(graph: Graph, x: Floats) -> Ints:
    """As `graph.route`, without the wait for its compiler: one plot is too little to repay it."""
    leaves = np.zeros(len(x), dtype=np.int64)
    for leaf, rows in enumerate(graph.rows_at_nodes(x)[graph.n_splits :]):
        leaves[rows] = leaf
    return leaves


def step_seconds(task: Task) -> float | None:
    """How long a step lasts, if the description or the environment says so."""
    if task.step_seconds is not None:
        return task.step_seconds
    with task.environment.make() as env:
        stated = {**env.unwrapped.metadata, **env.metadata}.get("step_seconds")
        seconds = getattr(env.unwrapped, "dt", None) if stated is None else stated
    if isinstance(seconds, int | float | np.number) and 0 < seconds < np.inf:
        return float(seconds)
    if stated is not None:
        raise EnvError(
            f"The metadata of {task.environment.name} gives step_seconds as {stated!r}; "
            "it must be a number above 0."
        )
    return None
