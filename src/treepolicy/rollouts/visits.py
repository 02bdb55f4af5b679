"""`VisitCounter`: the edges that a policy takes as it plays, and the range of what it reads."""

from typing import Any

import numpy as np

from treepolicy.policy import Controller, EpisodeEncoder, Floats, Ints, TreeController, TreePolicy
from treepolicy.rollouts.episodes import read_by_signals_alone

_ROWS_AT_ONCE = 64


class VisitCounter(Controller):
    """Acts as the controller of `policy` does. Splits are numbered one graph after another."""

    def __init__(self, controller: Controller, policy: TreePolicy) -> None:
        self.name, self.actions = controller.name, controller.actions
        self._controller, self._graphs, self._schema = controller, policy.graphs, policy.schema
        self._encoder = EpisodeEncoder(policy.schema)
        self._tree = controller if isinstance(controller, TreeController) else None
        self._hidden = read_by_signals_alone(policy.schema)
        self._visits = np.zeros((policy.n_splits, 2), np.int64)
        self._rows: list[list[float]] = []
        self._extremes: list[Floats] = []

    def reset(self, seed: int = 0) -> None:
        self._controller.reset(seed)
        self._encoder.reset()

    def act(self, observation: Any, mask: Any = None) -> Any:
        action = self._controller.act(observation, mask)
        if self._tree is not None:
            row = self._tree.x
        else:
            row = self._encoder.encode(observation)
            self._encoder.record(action)
        if self._hidden:
            row = row + self._schema.flatten(observation)[self._hidden].tolist()
        self._rows.append(row)
        if len(self._rows) == _ROWS_AT_ONCE:
            self._count()
        return action

    def visits(self) -> Ints:
        self._count()
        return self._visits

    def extremes(self) -> list[Floats]:
        self._count()
        return self._extremes

    def _count(self) -> None:
        if not self._rows:
            return
        rows, schema = np.array(self._rows, np.float64), self._schema
        x, hidden = np.hsplit(rows, [len(schema.columns)])
        self._visits += np.concatenate([graph.edge_visits(x) for graph in self._graphs])
        seen = np.vstack([np.hstack([x[:, : schema.n_feature_columns], hidden]), *self._extremes])
        self._rows, self._extremes = [], [seen.min(axis=0), seen.max(axis=0)]
