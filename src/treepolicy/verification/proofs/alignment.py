"""Which node of one graph became which node of another: a top-down tree edit distance."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from treepolicy.policy import NO, YES, Floats, Graph, Schema, TreePolicy
from treepolicy.policy.leaves import Answer, full_order

MAX_PAIRS = 5_000_000

# Adding or removing a node costs 1. Changing one costs this, and up to 1 as it changes more.
_LEAST_CHANGE = 0.3


class Match(NamedTuple):
    """`is_turned` if the later split asks the opposite question, with its branches swapped."""

    before: int
    after: int
    is_turned: bool = False


class Unmatched(NamedTuple):
    """A split that only one graph has, with the branch on its `side`. The other branch stays."""

    is_added: bool
    split: int
    side: int


def column_keys(schema: Schema) -> list[Hashable]:
    """What each column is, whichever others there are. Only a signal goes by its name."""
    features = schema.columns[: schema.n_feature_columns]
    return [
        *((schema.entry_of[c.source], schema.digits.get(c.source), c.equals) for c in features),
        *(signal.name for signal in schema.signals),
    ]


def preferences(answer: Answer, schema: Schema) -> list[int]:
    """The environment's values that a choice may take, best first. A number has none."""
    values, names = list(answer.output.choices.values()), list(answer.output.choices)
    order = full_order([names.index(name) for name in answer.choices], len(names))
    return [values[k] for k in (order if schema.masked else order[:1])]


class Alignment:
    """`keys` has the `column_keys` of both policies."""

    def __init__(
        self, before: TreePolicy, after: TreePolicy, keys: Sequence[list[Hashable]]
    ) -> None:
        self._old, self._new = old, new = before.graph, after.graph
        places = {key: place for place, key in enumerate(dict.fromkeys(keys[0] + keys[1]))}
        columns = [[places[key] for key in own] for own in keys]
        self._old_sizes, self._new_sizes = _sizes(old), _sizes(new)
        old_splits, new_splits = (
            _laid_out(graph.weights, graph.thresholds, where, len(places))
            for graph, where in zip((old, new), columns, strict=True)
        )
        old_leaves, new_leaves = (
            _leaf_numbers(one, where, len(places))
            for one, where in zip((before, after), columns, strict=True)
        )
        self._is_turned = old_splits[:, :-1] @ new_splits[:, :-1].T < 0
        self._change = np.full((old.n_nodes, new.n_nodes), np.inf)
        for split, numbers in enumerate(old_splits):
            signs = np.where(self._is_turned[split], -1.0, 1.0)
            shares_a_column = new_splits[:, np.flatnonzero(numbers[:-1])].any(axis=1)
            costs = _change_costs(numbers, signs[:, None] * new_splits)
            self._change[split, : new.n_splits] = np.where(shares_a_column, costs, np.inf)
        for leaf, numbers in enumerate(old_leaves, old.n_splits):
            self._change[leaf, new.n_splits :] = _change_costs(numbers, new_leaves)

        # Leaves against leaves are final. The rest is filled from the leaves up.
        self._cost = self._change.copy()
        levels = _levels(new)
        for node in reversed(range(old.n_nodes)):
            for level in levels:
                self._cost[node, level] = self._options(node, level).min(axis=0)

    def edits(self) -> Iterator[Match | Unmatched]:
        """The cheapest, from the root down."""
        old, new = self._old, self._new
        waiting, seen = [(0, 0)], set()
        while waiting:
            a, b = pair = waiting.pop()
            if pair in seen:
                continue
            seen.add(pair)
            option = int(self._options(a, np.array([b])).argmin())
            if option == 0 and a >= old.n_splits:
                yield Match(a, b)
            elif option == 0:
                turn = int(self._is_turned[a, b])
                yield Match(a, b, bool(turn))
                waiting += [
                    (old.children.item(a, s), new.children.item(b, s ^ turn)) for s in (NO, YES)
                ]
            else:
                is_added, side = divmod(option - 1, 2)
                yield Unmatched(bool(is_added), b if is_added else a, side)
                if is_added:
                    waiting.append((a, new.children.item(b, 1 - side)))
                else:
                    waiting.append((old.children.item(a, 1 - side), b))

    def _options(self, a: int, nodes: np.ndarray) -> Floats:
        """For `a` against each of `nodes`, all splits or all leaves, the cost of: matching the
        two, removing `a` with its no or yes branch, and adding the other with either branch.
        """
        old, new, cost = self._old, self._new, self._cost
        options = np.full((5, len(nodes)), np.inf)
        options[0] = self._change[a, nodes]
        was_split, are_splits = a < old.n_splits, nodes[0] < new.n_splits
        for side in (NO, YES):
            if was_split:
                gone, kept = old.children[a, side], old.children[a, 1 - side]
                options[1 + side] = _dropping(old, self._old_sizes, gone) + cost[kept, nodes]
            if are_splits:
                come, stay = new.children[nodes, side], new.children[nodes, 1 - side]
                options[3 + side] = _dropping(new, self._new_sizes, come) + cost[a, stay]
            if was_split and are_splits:
                ours = old.children[a, side]
                theirs = new.children[nodes, side ^ self._is_turned[a, nodes]]
                parents = np.maximum(old.n_parents[ours], new.n_parents[theirs])
                options[0] += cost[ours, theirs] / parents
        return options


def _laid_out(weights: Floats, constants: Floats, columns: list[int], width: int) -> Floats:
    """The weights in the columns that both policies share, and then the constant."""
    numbers = np.zeros((*constants.shape, width + 1))
    numbers[..., columns], numbers[..., -1] = weights, constants
    return numbers


def _leaf_numbers(policy: TreePolicy, columns: list[int], width: int) -> Floats:
    """For each leaf: of a choice how it ranks each value, and of a number its weights."""
    graph, schema, rows = policy.graph, policy.schema, []
    for leaf, sums in enumerate(_laid_out(graph.leaf_weights, graph.leaf_biases, columns, width)):
        row: list[float] = []
        for answer, numbers in zip(graph.answers(leaf, schema.actions), sums, strict=True):
            ranks = {value: 1 / rank for rank, value in enumerate(preferences(answer, schema), 1)}
            values = sorted(answer.output.choices.values())
            row += [ranks.get(value, 0) for value in values] or list(numbers)
        rows.append(row)
    return np.array(rows)


def _change_costs(numbers: Floats, others: Floats) -> Floats:
    """From one node's numbers to each row of `others`. Each moves by a share of its own size."""
    sizes = np.abs(numbers) + np.abs(others)
    moves = np.abs(numbers - others) / np.where(sizes > 0, sizes, 1)
    moved = moves.sum(axis=1) / np.maximum(np.count_nonzero(sizes, axis=1), 1)
    return np.where(moved > 0, _LEAST_CHANGE + (1 - _LEAST_CHANGE) * moved, 0.0)


def _sizes(graph: Graph) -> Floats:
    """The nodes from each node down. A shared node is divided among its parents."""
    sizes, parents = np.ones(graph.n_nodes), np.maximum(graph.n_parents, 1)
    for node in reversed(range(graph.n_nodes)):
        below = sizes[graph.children[node]].sum() if node < graph.n_splits else 0
        sizes[node] = (1 + below) / parents[node]
    return sizes


def _dropping(graph: Graph, sizes: Floats, branches: Any) -> Any:
    """The cost of a split with this branch. In a tie, the branch that others share stays."""
    return 1 + sizes[branches] + 1e-6 * (graph.n_parents[branches] > 1)


def _levels(graph: Graph) -> list[np.ndarray]:
    """The nodes by height: the leaves, then the splits just above them, and so on."""
    heights = np.zeros(graph.n_nodes, dtype=np.int64)
    for split in reversed(range(graph.n_splits)):
        heights[split] = 1 + heights[graph.children[split]].max()
    return [np.flatnonzero(heights == height) for height in range(heights[0] + 1)]
