"""`Trace`: every step of some episodes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from treepolicy.evaluation.metrics import Metric, read_measure
from treepolicy.evaluation.play import Episodes
from treepolicy.graph import DiscreteActions, Floats, Graph, Ints, Schema, TreePolicy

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

    @cached_property
    def x(self) -> Floats:
        return self.schema.encode_inputs(self.inputs)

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
        )

    def to_frame(self) -> pd.DataFrame:
        """A feature, action or measure whose name is taken gets its kind in front."""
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
        groups = {"action": self._action_columns(), "obs": features, "info": self.measures}
        for kind, group in groups.items():
            for name, values in group.items():
                columns[f"{kind}.{name}" if name in columns else name] = values
        return pd.DataFrame(columns)

    def _action_columns(self) -> dict[str, Any]:
        actions = self.schema.actions
        if isinstance(actions, DiscreteActions):
            names = dict(zip(actions.values, actions.names, strict=True))
            return {"action": [names[value] for value in self.actions.tolist()]}
        return dict(zip(actions.names, self.actions.T, strict=True))


def leaves_reached(graph: Graph, x: Floats) -> Ints:
    """As `graph.route`, without the wait for its compiler: one plot is too little to repay it."""
    leaves = np.zeros(len(x), dtype=np.int64)
    for leaf, rows in enumerate(graph.rows_at_nodes(x)[graph.n_splits :]):
        leaves[rows] = leaf
    return leaves


class TraceRecorder:
    """An `Observer` that only appends: the arrays are built once, at the end."""

    def __init__(self, metrics: Iterable[Metric] = ()) -> None:
        self._observations: list[Any] = []
        self._actions: list[Any] = []
        self._rewards: list[float] = []
        self._measures: dict[str, list[float]] = {metric.key: [] for metric in metrics}

    def __call__(
        self, observation: Any, action: Any, reward: float, info: dict[str, Any], done: bool, /
    ) -> None:
        self._observations.append(observation)
        self._actions.append(action)
        self._rewards.append(reward)
        for key, values in self._measures.items():
            values.append(read_measure(info, key))

    def trace(self, schema: Schema, policy: TreePolicy | None, episodes: Episodes) -> Trace:
        actions = np.array(self._actions).reshape(len(self._actions), -1)
        return Trace(
            schema,
            policy,
            episodes,
            inputs=schema.flatten_batch(self._observations),
            actions=actions[:, 0] if isinstance(schema.actions, DiscreteActions) else actions,
            rewards=np.array(self._rewards),
            measures={key: np.array(values) for key, values in self._measures.items()},
        )
