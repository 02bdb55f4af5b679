"""`VisitCounter`: the edges that a policy takes as it plays, what it reads, and its faults."""

from collections import Counter
from typing import Any

import numpy as np

from treepolicy.policy import Controller, Floats, TreeController, TreePolicy
from treepolicy.policy.effects import moments

_ROWS_AT_ONCE = 64


class VisitCounter(Controller):
    """Acts as the controller of `policy` does. Splits are numbered one graph after another."""

    def __init__(self, controller: Any, policy: TreePolicy) -> None:
        self.name, self.actions, self._policy = controller.name, controller.actions, policy
        self._controller = controller
        # One that computes in another arithmetic is followed by one that shows its `x`.
        self._tree = controller if isinstance(controller, TreeController) else policy.controller()
        self._may_fall_back = policy.fallback is not None or bool(policy.provenance.requirements)
        self._visits, self._faults = np.zeros((policy.n_splits, 2), np.int64), Counter[str]()
        self._moments = moments(policy, np.empty((0, len(policy.schema.columns))))
        self._x: list[list[float]] = []
        self._inputs: list[list[float]] = []
        self._extremes: list[Floats] = []

    def reset(self, seed: int = 0) -> None:
        self._controller.reset(seed)
        self._tree.reset(seed)

    def act(self, observation: Any, mask: Any = None) -> Any:
        action = self._controller.act(observation, mask)
        if self._tree is not self._controller:
            self._tree.act(observation, mask)
            self._tree.record(action)
        if self._may_fall_back and self._controller.status == "fallback":
            self._faults[self._controller.faulty_input or "a computed value"] += 1
        else:
            self._x.append(self._tree.x)
        self._inputs.append(self._policy.schema.flatten(observation).tolist())
        if len(self._inputs) == _ROWS_AT_ONCE:
            self._count()
        return action

    def counts(self) -> dict[str, Any]:
        """As `Episodes` keeps them."""
        self._count()
        sums = {"visits": self._visits, "moments": self._moments, "faults": self._faults}
        return sums | {"extremes": self._extremes}

    def _count(self) -> None:
        if self._x:
            x = np.array(self._x, np.float64)
            self._visits += np.concatenate([graph.edge_visits(x) for graph in self._policy.graphs])
            self._moments += moments(self._policy, x)
        if self._inputs:
            seen = np.array(self._inputs + self._extremes)
            self._extremes = [np.fmin.reduce(seen), np.fmax.reduce(seen)]
        self._x, self._inputs = [], []
