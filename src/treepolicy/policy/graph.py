"""The directed acyclic graph of splits and leaves, in flat arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from treepolicy.errors import PolicyError
from treepolicy.language.linear import Sum
from treepolicy.policy.arrays import (
    Floats,
    Ints,
    Terms,
    frozen,
    frozen_floats,
    frozen_ints,
    terms_of,
)
from treepolicy.policy.heads import Actions
from treepolicy.policy.leaves import (
    Answer,
    ClassLeaves,
    Leaves,
    LinearLeaves,
    full_order,
    leaves_for,
)

NO, YES = 0, 1

MAX_SPLITS = 100_000
MAX_DEPTH = 1_000
MAX_WEIGHTS = 50_000_000

# Below this many rows, loading the compiled router costs more than it saves.
_COMPILED_FROM_ROWS = 2_000


class Graph:
    """Splits ask `weights[i] · x > thresholds[i]` and go on to `children[i, NO or YES]`.

    Nodes `0 .. n_splits - 1` are the splits and leaf `l` is node `n_splits + l`. The constructor
    takes any numbering. It bypasses splits without terms, drops what `root` does not reach, and
    renumbers, so that node 0 is the root, parents come before children, and `yes` before `no`.
    `origins` holds the number that each node was given under.
    """

    def __init__(
        self,
        weights: ArrayLike,
        thresholds: ArrayLike,
        children: ArrayLike,
        leaves: Leaves,
        root: int = 0,
    ) -> None:
        weights, thresholds = frozen_floats(weights), frozen_floats(thresholds)
        children = frozen_ints(children).reshape(-1, 2)
        _check_arrays(weights, thresholds, children, leaves, root)
        order = _parents_first(children, root)
        if not weights.any(axis=1).all():
            forward = np.arange(len(children) + len(leaves))
            for node in reversed(order):
                if node < len(children) and not weights[node].any():
                    forward[node] = forward[children[node, int(thresholds[node] < 0)]]
            children = forward[children]
            order = _parents_first(children, int(forward[root]))

        splits = [node for node in order if node < len(children)]
        ends = [node for node in order if node >= len(children)]
        number = np.zeros(len(children) + len(leaves), dtype=np.int64)
        self.origins = frozen_ints(splits + ends)
        number[self.origins] = np.arange(len(order))
        kept = self.origins[: len(splits)]
        self.weights: Floats = frozen(weights[kept])
        self.thresholds: Floats = frozen(thresholds[kept])
        self.children: Ints = frozen(number[children[kept]])
        taken = [node - len(children) for node in ends]
        self.leaves: Leaves = leaves if taken == list(range(len(leaves))) else leaves.take(taken)
        if self.n_splits > MAX_DEPTH and self.depth > MAX_DEPTH:
            raise PolicyError(f"The graph is {self.depth:,} deep; the limit is {MAX_DEPTH:,}.")

    @property
    def n_splits(self) -> int:
        return len(self.thresholds)

    @property
    def n_leaves(self) -> int:
        return len(self.leaves)

    @property
    def n_nodes(self) -> int:
        return self.n_splits + self.n_leaves

    @property
    def n_columns(self) -> int:
        return int(self.weights.shape[1])

    @property
    def n_terms(self) -> int:
        """Non-zero weights, the leaves' included."""
        return int(np.count_nonzero(self.weights)) + self.leaves.n_terms

    @cached_property
    def depth(self) -> int:
        """Splits on the longest path."""
        depths = [0] * self.n_nodes
        for split, pair in enumerate(self.children.tolist()):
            for child in pair:
                depths[child] = max(depths[child], depths[split] + 1)
        return max(depths)

    @cached_property
    def n_parents(self) -> Ints:
        """For each node, the edges into it. A shared node has more than one."""
        return frozen_ints(np.bincount(self.children.ravel(), minlength=self.n_nodes))

    @property
    def magnitudes(self) -> Floats:
        """How much weight each node puts on each column."""
        return np.vstack([np.abs(self.weights), np.abs(self.leaf_weights).sum(axis=1)])

    @cached_property
    def read_columns(self) -> NDArray[np.bool_]:
        """Whether any node reads each column."""
        return np.asarray(self.weights.any(axis=0) | self.leaf_weights.any(axis=(0, 1)))

    @property
    def leaf_weights(self) -> Floats:
        """(leaves, outputs, columns). A class is an equation without terms."""
        return self.leaves.dense_weights(self.n_columns)

    @property
    def leaf_biases(self) -> Floats:
        """(leaves, outputs). A choice's is its class."""
        return self.leaves.biases

    def leaf_orders(self, n_classes: int) -> Ints:
        """For each class leaf, all classes in the order in which they are tried under a mask."""
        return np.array([full_order(listed, n_classes) for listed in self.leaves.preferences])

    def leaf_content(self, leaf: int) -> tuple[bytes, ...]:
        """Equal for leaves that act alike."""
        return tuple(array[leaf].tobytes() for array in self.leaves.rule_arrays)

    def with_leaf_coefficients(self, weights: ArrayLike, biases: ArrayLike) -> "Graph":
        return self.replace(leaves=self.leaves.with_coefficients(weights, biases))

    def answers(self, leaf: int, actions: Actions) -> list[Answer]:
        """What a leaf says of each output."""
        answers = []
        for output, bias in zip(actions.outputs, self.leaf_biases[leaf].tolist(), strict=True):
            listed = (self.leaves.preferences[leaf] or (int(bias),)) if output.choices else ()
            terms = () if listed else self.leaves.equations[leaf][output.index][0]
            answers.append(Answer(output, tuple(output.head.names[c] for c in listed), terms, bias))
        return answers

    @cached_property
    def splits(self) -> list[tuple[Terms, float, int, int]]:
        """For each split its terms, threshold, `no` child and `yes` child, as plain Python."""
        rows = zip(self.weights, self.thresholds.tolist(), self.children.tolist(), strict=True)
        return [(terms_of(row), threshold, no, yes) for row, threshold, (no, yes) in rows]

    def leaf_of(self, x: Sequence[float], path: list[tuple[int, float]] | None = None) -> int:
        """The reference routing. Each split passed, with its `w · x`, is appended to `path`."""
        splits = self.splits
        n_splits = len(splits)
        node = 0
        while node < n_splits:
            terms, threshold, no, yes = splits[node]
            total = 0.0
            for column, weight in terms:
                total += weight * x[column]
            if path is not None:
                path.append((node, total))
            node = yes if total > threshold else no
        return node - n_splits

    def output(self, x: Sequence[float]) -> Any:
        """The leaf output for one row."""
        return self.leaves.output(self.leaf_of(x), x)

    def fits(self, actions: Actions) -> bool:
        return self.leaves.fits(actions)

    def route(self, x: Floats) -> Ints:
        """The leaf that each row reaches."""
        if x.ndim != 2 or x.shape[1] != self.n_columns:
            raise PolicyError(f"Expected rows of {self.n_columns} columns, not shape {x.shape}.")
        if len(x) < _COMPILED_FROM_ROWS:
            return np.fromiter(map(self.leaf_of, x.tolist()), np.int64, len(x))
        from treepolicy.policy.compiled import route

        return route(self.weights, self.thresholds, self.children, x)

    def outputs(self, x: Floats) -> Floats | Ints:
        """Each row's class, or its leaf's affine map before any output rule."""
        return self.leaves.outputs(self.route(x), x)

    def rows(self, x: Floats) -> Floats:
        """The same, with a row of numbers for each row of `x`."""
        outputs = np.asarray(self.outputs(x), np.float64)
        return outputs if outputs.ndim == 2 else outputs[:, None]

    def rows_at_nodes(self, x: Floats) -> list[Ints]:
        """For each node, the rows of `x` that pass through it."""
        return self._flow(x)[0]

    def edge_visits(self, x: Floats) -> Ints:
        """How many rows take each edge, shaped like `children`."""
        return self._flow(x)[1]

    def _flow(self, x: Floats) -> tuple[list[Ints], Ints]:
        rows = [np.arange(len(x) if node == 0 else 0) for node in range(self.n_nodes)]
        visits = np.zeros_like(self.children)
        for split, (terms, threshold, no, yes) in enumerate(self.splits):
            here = rows[split]
            total = np.zeros(len(here))
            for column, weight in terms:
                total += weight * x[here, column]
            holds = total > threshold
            for side, child, taken in ((NO, no, here[~holds]), (YES, yes, here[holds])):
                rows[child] = np.concatenate([rows[child], taken])
                visits[split, side] = len(taken)
        return rows, visits

    def with_columns(self, sources: ArrayLike) -> "Graph":
        """A copy whose column `i` is this one's `sources[i]`, or a new one where that is -1."""

        def moved(weights: Floats) -> Floats:
            return np.where(np.asarray(sources) >= 0, weights[..., np.asarray(sources)], 0.0)

        leaves = self.leaves.with_coefficients(moved(self.leaf_weights), self.leaf_biases)
        return self.with_same_shape(weights=moved(self.weights), leaves=leaves)

    def with_same_shape(self, **arguments: Any) -> "Graph":
        """A quick `replace`, for new `weights`, `thresholds` or `leaves` of the same nodes."""
        weights = frozen_floats(arguments.get("weights", self.weights))
        if not weights.any(axis=1).all():
            return self.replace(**arguments)
        copy = object.__new__(Graph)
        copy.weights, copy.leaves = weights, arguments.get("leaves", self.leaves)
        copy.thresholds = frozen_floats(arguments.get("thresholds", self.thresholds))
        copy.children, copy.origins = self.children, frozen_ints(np.arange(self.n_nodes))
        return copy

    def replace(self, **arguments: Any) -> "Graph":
        """A copy with some of the constructor's arguments changed."""
        names = ("weights", "thresholds", "children", "leaves")
        return Graph(**{name: getattr(self, name) for name in names} | arguments)

    def redirect(self, targets: Mapping[int, int]) -> "Graph":
        """A copy in which every edge into a key of `targets` leads to its value instead."""
        forward = np.arange(self.n_nodes)
        forward[list(targets)] = list(targets.values())
        for _ in range(self.n_nodes.bit_length()):
            forward = forward[forward]
        return self.replace(children=forward[self.children], root=int(forward[0]))


def constant_graph(actions: Actions, n_columns: int, leaf_row: ArrayLike | None = None) -> Graph:
    """One leaf with these outputs, which are 0 by default."""
    biases = np.zeros(actions.size) if leaf_row is None else np.asarray(leaf_row)
    leaves = leaves_for(actions, np.zeros((1, actions.size, n_columns)), biases[None])
    return Graph(np.zeros((0, n_columns)), [], [], leaves)


@dataclass(eq=False)
class Node:
    """One node of a graph in the making. A split has `terms`, a `threshold` and its (no, yes)
    `children`. A leaf has `classes` in order of preference, or else `sums` for its outputs.
    """

    note: str | None = None
    terms: Terms = ()
    threshold: float = 0.0
    children: tuple[Any, ...] = ()
    classes: Sequence[int] = ()
    distribution: list[float] | None = None
    sums: Sequence[Sum] = ()


def split_node(terms: Terms, threshold: float, no: Node, yes: Node, note: str = "") -> Node:
    """Or the child that serves, where there is nothing to decide."""
    if not terms or no is yes:
        return yes if threshold < 0 else no
    return Node(note, terms, threshold, (no, yes))


def splits_leading_to(graph: Graph, ends: Iterable[Node], notes: Mapping[int, str] = {}) -> Node:
    """A copy of the graph's splits, which lead to these nodes in place of its leaves."""
    nodes = dict(enumerate(ends, graph.n_splits))
    for split, (terms, threshold, no, yes) in reversed(list(enumerate(graph.splits))):
        nodes[split] = split_node(terms, threshold, nodes[no], nodes[yes], notes.get(split, ""))
    return nodes[0]


def graph_of(
    root: Node, n_columns: int, table: Mapping[Any, Node] = {}
) -> tuple[Graph, list[Node]]:
    """With the `Node` of each of its nodes. A child may be a key of `table`."""
    reached, children = [root, *table.values()], {}
    for node in reached:  # Grows as it goes: a breadth-first walk.
        if node not in children:
            children[node] = [table.get(child, child) for child in node.children]
            reached += children[node]
    splits, ends = [n for n in children if n.children], [n for n in children if not n.children]
    leaves: Leaves
    if ends[0].classes:
        shares = [leaf.distribution for leaf in ends if leaf.distribution is not None]
        leaves = ClassLeaves.ranked((leaf.classes for leaf in ends), shares or None)
    else:
        rows: list[Any] = [one.weights.items() for leaf in ends for one in leaf.sums]
        weights = _weights_of(rows, n_columns).reshape(len(ends), -1, n_columns)
        leaves = LinearLeaves(weights, [[one.constant for one in leaf.sums] for leaf in ends])
    nodes = splits + ends
    numbers = {node: number for number, node in enumerate(nodes)}
    graph = Graph(
        _weights_of([split.terms for split in splits], n_columns),
        [split.threshold for split in splits],
        [[numbers[child] for child in children[split]] for split in splits],
        leaves,
    )
    return graph, [nodes[old] for old in graph.origins]


def _weights_of(rows: Sequence[Iterable[tuple[int, float]]], n_columns: int) -> Floats:
    """A matrix from the terms of each row."""
    weights = np.zeros((len(rows), n_columns))
    for row, terms in enumerate(rows):
        for column, weight in terms:
            weights[row, column] = weight
    return weights


def _check_arrays(
    weights: Floats, thresholds: Floats, children: Ints, leaves: Leaves, root: int
) -> None:
    if weights.ndim != 2 or not (len(weights),) == thresholds.shape == (len(children),):
        raise PolicyError("Every split needs a row of weights, a threshold and two children.")
    if leaves.dense_weights(weights.shape[1]).shape[2] != weights.shape[1]:
        raise PolicyError("The splits and the leaves must read the same columns.")
    if len(children) > MAX_SPLITS:
        raise PolicyError(f"The graph has {len(children):,} splits; the limit is {MAX_SPLITS:,}.")
    targets = [root, *children.ravel().tolist()]
    for node in (min(targets), max(targets)):
        if not 0 <= node < len(children) + len(leaves):
            raise PolicyError(f"An edge leads to node {node}, which does not exist.")


def _parents_first(children: Ints, root: int) -> list[int]:
    """The nodes that `root` reaches, in reverse post-order."""
    pairs = children.tolist()
    finished: dict[int, None] = {}
    on_path: set[int] = set()
    stack = [(root, False)]
    while stack:
        node, leaving = stack.pop()
        if leaving or node >= len(pairs):
            on_path.discard(node)
            finished.setdefault(node)
        elif node in on_path:
            raise PolicyError(f"The graph has a cycle: node {node} leads back to itself.")
        elif node not in finished:
            on_path.add(node)
            stack += [(node, True), (pairs[node][YES], False), (pairs[node][NO], False)]
    return list(reversed(finished))
