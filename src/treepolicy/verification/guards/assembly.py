"""Joins guards and a learned graph into one graph."""

import itertools
import math
from bisect import bisect_left
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from treepolicy.policy import Floats, Graph, TreePolicy
from treepolicy.policy.leaves import full_order
from treepolicy.verification.guards.action_cells import Cells
from treepolicy.verification.guards.diagrams import Diagram, NotedBuilder
from treepolicy.verification.proofs.arithmetic import FLOAT32, last_failing


class Assembly:
    """`before_leaf(cells)` is the guard of a leaf whose actions fall in these cells."""

    def __init__(
        self, policy: TreePolicy, cells: Cells, before_leaf: Callable[[tuple[int, ...]], Diagram]
    ) -> None:
        self._policy, self._cells, self._before_leaf = policy, cells, before_leaf
        self._builder = NotedBuilder(policy.graph.n_columns)
        self._leaves: dict[Hashable, int] = {}
        self._guarded_leaves: dict[int, int] = {}

    def behind(self, top: Diagram) -> tuple[Graph, dict[int, str]]:
        """The graph and its notes. A label of `top` is a constant, or None for the policy."""
        graph, builder = self._policy.graph, self._builder
        learned = 0
        if None in top.labels:
            ends = [self._guarded(leaf) for leaf in range(graph.n_leaves)]
            learned = builder.copy(graph, self._policy.notes, ends)
        ends = [learned if label is None else self._constant(label) for label in top.labels]
        root = builder.copy(top.graph, top.notes, ends)
        if not top.graph.n_splits and top.labels[0] is not None:
            builder.notes[root] = top.notes.get(0, "")
        return builder.noted_graph(root)

    def _guarded(self, leaf: int) -> int:
        """Equal leaves become one, so that they share one guard."""
        graph, schema = self._policy.graph, self._policy.schema
        weights, biases = graph.leaf_weights[leaf], graph.leaf_biases[leaf]
        if schema.masked:
            order = tuple(full_order(graph.leaves.preferences[leaf], len(schema.actions.names)))
            plain = self._class_leaf(order, leaf)
        else:
            plain = self._leaf(weights, biases, leaf)
        self._note_leaf(plain, self._policy.notes.get(graph.n_splits + leaf, ""))
        if plain not in self._guarded_leaves:
            self._guarded_leaves[plain] = (
                self._reordered(order, plain)
                if schema.masked
                else self._repaired(weights, biases, plain)
            )
        return self._guarded_leaves[plain]

    def _note_leaf(self, handle: int, note: str) -> None:
        """A shared leaf keeps a note only if it is true of every way there."""
        notes = self._builder.notes
        notes[handle] = note if notes.get(handle, note) == note else ""

    def _reordered(self, order: tuple[int, ...], plain: int) -> int:
        guard = self._before_leaf(order)
        labels: list[Any] = guard.labels
        ends = [plain if other is None else self._class_leaf(other) for other in labels]
        return self._builder.copy(guard.graph, guard.notes, ends)

    def _repaired(self, weights: Floats, biases: Floats, plain: int) -> int:
        cells, is_sum = self._cells, np.any(weights, axis=1)
        intervals = [
            range(len(cuts) + 1) if varies else [bisect_left(cuts, bias)]
            for cuts, bias, varies in zip(cells.cuts, biases.tolist(), is_sum, strict=True)
        ]
        reached = [0]
        for options, size in zip(intervals, cells.shape, strict=True):
            reached = [cell * size + option for cell in reached for option in options]
        guard = self._before_leaf(tuple(reached))
        labels: list[Any] = guard.labels
        ends = [
            plain
            if repairs is None
            else self._bounded(weights, biases, intervals, repairs, guard.notes.get(node, ""))
            for node, repairs in enumerate(labels, guard.graph.n_splits)
        ]
        return self._builder.copy(guard.graph, guard.notes, ends)

    def _bounded(
        self,
        weights: Floats,
        biases: Floats,
        intervals: Sequence[Sequence[int]],
        repairs: Sequence[Any],
        note: str,
    ) -> int:
        """Splits on the leaf's own sums, one output after another, that lead to its repairs."""
        if not intervals:
            constants = {i: y for i, y in enumerate(repairs[0] or ()) if y is not None}
            if constants:
                weights, biases = weights.copy(), biases.copy()
                weights[list(constants)], biases[list(constants)] = 0.0, list(constants.values())
            return self._leaf(weights, biases)
        output, size = len(biases) - len(intervals), len(repairs) // len(intervals[0])
        slices = [repairs[start : start + size] for start in range(0, len(repairs), size)]
        runs = [next(run) for _, run in itertools.groupby(enumerate(slices), lambda pair: pair[1])]
        node = self._bounded(weights, biases, intervals[1:], runs[-1][1], note)
        for (_, below), (first, above) in reversed(list(itertools.pairwise(runs))):
            lower = self._bounded(weights, biases, intervals[1:], below, note)
            moves = [all(r and r[output] is not None for r in side) for side in (below, above)]
            sign, threshold = self._boundary(output, first, float(biases[output]), *moves)
            no, yes = (lower, node) if sign > 0 else (node, lower)
            node = self._builder.noted_split(
                sign * weights[output], sign * threshold, no, yes, note
            )
        return node

    def _boundary(
        self, output: int, interval: int, bias: float, moves_below: bool, moves_above: bool
    ) -> tuple[int, float]:
        """Where a sum enters this interval: above the threshold, or with sign -1, at it.

        A side that gets a constant may reach a little into the other, which saves digits and lets
        the claim hold in float32 too.
        """
        cells = self._cells
        cut, edges = cells.cuts[output][interval - 1], cells.edges[output]
        for digits in (12, 15, 17):
            least, greatest = (
                float(f"{edge - bias:.{digits}g}")
                for edge in (edges[interval][0], edges[interval - 1][1])
            )
            if moves_above and (moves_below or greatest + bias <= cut):
                top = cells.single_ranges[output][interval - 1][1]
                return 1, greatest if moves_below else _short_of(greatest, bias, top)
            if moves_below and least + bias > cut:
                bottom = cells.single_ranges[output][interval][0]
                return -1, -_short_of(-least, -bias, -bottom)
        return 1, min(last_failing(lambda total: total + bias > cut), math.nextafter(math.inf, 0))

    def _constant(self, values: Any) -> int:
        weights = np.zeros((len(values), self._policy.graph.n_columns))
        handle = self._leaf(weights, np.array(values) + 0.0)
        self._note_leaf(handle, "")
        return handle

    def _leaf(self, weights: Floats, biases: Floats, own: int | None = None) -> int:
        """`own` is the policy's leaf, if it is one."""
        if self._policy.graph.leaves.preferences[0]:
            return self._class_leaf((int(biases[0]),), own)
        if (key := (weights.tobytes(), biases.tobytes())) not in self._leaves:
            self._leaves[key] = self._builder.linear_leaf(weights, biases)
        return self._leaves[key]

    def _class_leaf(self, order: tuple[int, ...], own: int | None = None) -> int:
        if order not in self._leaves:
            known, distribution = self._policy.graph.leaves.distributions, None
            if known is not None:
                distribution = np.eye(known.shape[1])[order[0]] if own is None else known[own]
            self._leaves[order] = self._builder.class_leaf(order, distribution)
        if own is None:
            self._note_leaf(self._leaves[order], "")
        return self._leaves[order]


def _short_of(threshold: float, bias: float, top: float) -> float:
    """Lowered, if a little will do, until a sum up to it gives at most `top` in float32."""
    near, step = FLOAT32.nearest, FLOAT32.epsilon * max(abs(threshold), abs(bias))
    tries = (threshold, *(float(f"{threshold - k * step:.8g}") for k in (1, 2, 4, 8)))
    return next((one for one in tries if near(near(one) + near(bias)) <= top), threshold)
