"""What changed in the rules, in words: numbers that moved, and rules that came and went.

A top-down tree edit distance tells which node of one graph became which node of the other.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from treepolicy.language import format_number
from treepolicy.language.literals import format_apart
from treepolicy.policy import NO, YES, Floats, Graph, Schema, TreePolicy
from treepolicy.policy.arrays import Terms
from treepolicy.policy.leaves import Answer, full_order
from treepolicy.policy.printing import NodeFormatter
from treepolicy.verification.proofs.forms import by_head

MAX_PAIRS = 5_000_000

_DIGITS = 6
# Adding or removing a node costs 1. Changing one costs this, and up to 1 as it changes more.
_LEAST_CHANGE = 0.3
# The numbers of one sum, each with its name, by what they are.
_Numbers = dict[object, tuple[str, float]]


@dataclass(frozen=True)
class MovedNumber:
    """A weight that is 0 on one side is a term that came or went."""

    name: str
    before: float
    after: float

    def __str__(self) -> str:
        return f"{self.name}: {' -> '.join(format_apart(self.before, self.after, _DIGITS))}"


@dataclass(frozen=True)
class RuleChange:
    """`where` is the answer that leads to the rule, and `note` its comment or its claim."""

    kind: Literal["added", "removed", "changed"]
    before: str | None
    after: str | None
    numbers: tuple[MovedNumber, ...] = ()
    where: str = ""
    note: str = ""


def rule_changes(before: TreePolicy, after: TreePolicy) -> list[RuleChange] | None:
    """None if the graphs are too big to align. With the same signals, no change means the same
    action everywhere. If either has a graph for each head, they are compared head by head.
    """
    if before.rules_hash == after.rules_hash:
        return []
    is_shared = len(before.graphs) == len(after.graphs) == 1
    olds, news = ((one,) if is_shared else by_head(one) for one in (before, after))
    pairs = list(zip(olds, news, strict=True))
    if any(old.graph.n_nodes * new.graph.n_nodes > MAX_PAIRS for old, new in pairs):
        return None
    ours, theirs = _shared_columns(before.schema, after.schema)
    width, changes = max(ours + theirs) + 1, list(_changed_settings(before, after))
    for old, new in pairs:
        head = "" if is_shared else ", ".join(new.schema.actions.output_names)
        changes += _graph_changes(_Rules(old, ours, width, head), _Rules(new, theirs, width, head))
    return list(dict.fromkeys(changes))


def _shared_columns(*schemas: Schema) -> Iterator[list[int]]:
    """For each schema, the place of each column among those of all. Only a signal goes by name."""
    places: dict[Hashable, int] = {}
    for schema in schemas:
        features = schema.columns[: schema.n_feature_columns]
        keys = [
            *((schema.entry_of[c.source], schema.digits.get(c.source), c.equals) for c in features),
            *(signal.name for signal in schema.signals),
        ]
        yield [places.setdefault(key, len(places)) for key in keys]


class _Rules:
    """One policy's nodes, in numbers and in words. Its columns have `places` among `width`."""

    def __init__(self, policy: TreePolicy, places: list[int], width: int, head: str) -> None:
        self.policy, self.graph, self._head = policy, policy.graph, head
        self.formatter, self._sizes = NodeFormatter(policy, _DIGITS), _sizes(policy.graph)
        self._places, self._width = places, width

    def split_numbers(self) -> Floats:
        return self._laid_out(self.graph.weights, self.graph.thresholds)

    def leaf_numbers(self) -> Floats:
        """For each leaf: of a choice how it ranks each value, and of a number its weights."""
        graph, rows = self.graph, []
        for leaf, sums in enumerate(self._laid_out(graph.leaf_weights, graph.leaf_biases)):
            row: list[float] = []
            for answer, numbers in zip(self.answers(leaf), sums, strict=True):
                ranks = {value: 1 / rank for rank, value in enumerate(self.preferences(answer), 1)}
                values = sorted(answer.output.choices.values())
                row += [ranks.get(value, 0) for value in values] or list(numbers)
            rows.append(row)
        return np.array(rows)

    def _laid_out(self, weights: Floats, constants: Floats) -> Floats:
        """The weights in the columns that both policies share, and then the constant."""
        numbers = np.zeros((*constants.shape, self._width + 1))
        numbers[..., self._places], numbers[..., -1] = weights, constants
        return numbers

    def answers(self, leaf: int) -> list[Answer]:
        return self.graph.answers(leaf, self.policy.schema.actions)

    def preferences(self, answer: Answer) -> list[int]:
        """The environment's values that a choice may take, best first. A number has none."""
        values, names = list(answer.output.choices.values()), list(answer.output.choices)
        order = full_order([names.index(name) for name in answer.choices], len(names))
        return [values[k] for k in (order if self.policy.schema.masked else order[:1])]

    def dropping(self, branches: Any) -> Any:
        """The cost of a split with this branch. In a tie, the branch that others share stays."""
        return 1 + self._sizes[branches] + 1e-6 * (self.graph.n_parents[branches] > 1)

    def question(self, split: int, side: int) -> str:
        return self.formatter.question(split, holds=side == YES)

    def where(self, node: int) -> str:
        ways_in = np.argwhere(self.graph.children == node).tolist()
        ways = " or ".join(self.question(*way) for way in ways_in)
        return ", ".join(filter(None, [ways, self._head and f"deciding {self._head}"]))

    def note(self, node: int) -> str:
        return self.policy.notes.get(node, "")

    def branch(self, split: int, side: int) -> str:
        child = self.graph.children.item(split, side)
        if child < self.graph.n_splits:
            return f"ask whether {self.question(child, YES)}"
        return "; ".join(self.formatter.leaf(child - self.graph.n_splits))

    def numbers(self, terms: Terms, value: float, constant: str) -> _Numbers:
        weights: _Numbers = {
            self._places[column]: (f"weight of {self.formatter.column(column)}", weight)
            for column, weight in terms
        }
        return weights | {constant: (constant, value)}


class _Edit(NamedTuple):
    """A node that became another, or a split that only one graph has, with its branch on `side`.

    Of two splits, `side` is 1 if the later asks the opposite question, with its branches swapped.
    """

    before: int | None
    after: int | None
    side: int


class _Alignment:
    def __init__(self, old: _Rules, new: _Rules) -> None:
        self._old, self._new, n_splits = old, new, new.graph.n_splits
        old_splits, new_splits = old.split_numbers(), new.split_numbers()
        self._is_turned = old_splits[:, :-1] @ new_splits[:, :-1].T < 0
        self._change = np.full((old.graph.n_nodes, new.graph.n_nodes), np.inf)
        for split, numbers in enumerate(old_splits):
            signs = np.where(self._is_turned[split], -1.0, 1.0)
            shares_a_column = new_splits[:, np.flatnonzero(numbers[:-1])].any(axis=1)
            costs = _change_costs(numbers, signs[:, None] * new_splits)
            self._change[split, :n_splits] = np.where(shares_a_column, costs, np.inf)
        new_leaves = new.leaf_numbers()
        for leaf, numbers in enumerate(old.leaf_numbers(), old.graph.n_splits):
            self._change[leaf, n_splits:] = _change_costs(numbers, new_leaves)

        # Leaves against leaves are final. The rest is filled from the leaves up.
        self._cost = self._change.copy()
        levels = _levels(new.graph)
        for node in reversed(range(old.graph.n_nodes)):
            for level in levels:
                self._cost[node, level] = self._options(node, level).min(axis=0)

    def edits(self) -> Iterator[_Edit]:
        """The cheapest, from the root down."""
        old, new = self._old.graph.children, self._new.graph.children
        waiting, seen = [(0, 0)], set()
        while waiting:
            a, b = pair = waiting.pop()
            if pair in seen:
                continue
            seen.add(pair)
            option = int(self._options(a, np.array([b])).argmin())
            if option == 0 and a >= len(old):
                yield _Edit(a, b, 0)
            elif option == 0:
                yield _Edit(a, b, turn := int(self._is_turned[a, b]))
                waiting += [(old.item(a, side), new.item(b, side ^ turn)) for side in (NO, YES)]
            elif option < 3:
                yield _Edit(a, None, side := option - 1)
                waiting.append((old.item(a, 1 - side), b))
            else:
                yield _Edit(None, b, side := option - 3)
                waiting.append((a, new.item(b, 1 - side)))

    def _options(self, a: int, nodes: np.ndarray) -> Floats:
        """For `a` against each of `nodes`, all splits or all leaves, the cost of: matching the
        two, removing `a` with its no or yes branch, and adding the other with either branch.
        """
        old, new, cost = self._old.graph, self._new.graph, self._cost
        options = np.full((5, len(nodes)), np.inf)
        options[0] = self._change[a, nodes]
        was_split, are_splits = a < old.n_splits, nodes[0] < new.n_splits
        for side in (NO, YES):
            if was_split:
                gone, kept = old.children[a, side], old.children[a, 1 - side]
                options[1 + side] = self._old.dropping(gone) + cost[kept, nodes]
            if are_splits:
                come, stay = new.children[nodes, side], new.children[nodes, 1 - side]
                options[3 + side] = self._new.dropping(come) + cost[a, stay]
            if was_split and are_splits:
                ours = old.children[a, side]
                theirs = new.children[nodes, side ^ self._is_turned[a, nodes]]
                parents = np.maximum(old.n_parents[ours], new.n_parents[theirs])
                options[0] += cost[ours, theirs] / parents
        return options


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


def _levels(graph: Graph) -> list[np.ndarray]:
    """The nodes by height: the leaves, then the splits just above them, and so on."""
    heights = np.zeros(graph.n_nodes, dtype=np.int64)
    for split in reversed(range(graph.n_splits)):
        heights[split] = 1 + heights[graph.children[split]].max()
    return [np.flatnonzero(heights == height) for height in range(heights[0] + 1)]


def _graph_changes(old: _Rules, new: _Rules) -> Iterator[RuleChange]:
    edits = list(_Alignment(old, new).edits())
    # The nodes that some change already accounts for.
    old_told, new_told = {edit.before for edit in edits}, {edit.after for edit in edits}
    for a, b, side in edits:
        if a is not None and b is not None:
            yield from _changed(old, new, a, b, bool(side))
        elif a is not None:
            for text, where, note in _unmatched(old, a, side, old_told):
                yield RuleChange("removed", text, None, (), where, note)
        elif b is not None:
            for text, where, note in _unmatched(new, b, side, new_told):
                yield RuleChange("added", None, text, (), where, note)


def _changed(old: _Rules, new: _Rules, a: int, b: int, is_turned: bool) -> Iterator[RuleChange]:
    where, note = new.where(b), new.note(b) or old.note(a)
    if a < old.graph.n_splits:
        # Numbers keep the signs that they have in the earlier rule as it reads.
        is_opposite = (old.formatter.sign(a) != new.formatter.sign(b)) != is_turned
        moved = _moved(
            old.numbers(*old.formatter.as_read(a), "threshold"),
            new.numbers(*new.formatter.as_read(b, is_turned=is_opposite), "threshold"),
        )
        if moved or is_turned:  # A question that is turned round gives a tie to the other side.
            questions = old.question(a, YES), new.question(b, NO if is_turned else YES)
            yield RuleChange("changed", *questions, moved, where, note)
        return

    a, b = a - old.graph.n_splits, b - new.graph.n_splits
    texts = zip(old.formatter.leaf(a), new.formatter.leaf(b), strict=True)
    for pair, was, now in zip(texts, old.answers(a), new.answers(b), strict=True):
        if was.choices:
            if old.preferences(was) != new.preferences(now):
                yield RuleChange("changed", *pair, (), where, note)
            continue
        moved = _moved(
            old.numbers(was.terms, was.bias, "constant"),
            new.numbers(now.terms, now.bias, "constant"),
        )
        if moved or was.output.head.meaning != now.output.head.meaning:
            yield RuleChange("changed", *pair, moved, where, note)


def _moved(before: _Numbers, after: _Numbers) -> tuple[MovedNumber, ...]:
    numbers = (
        MovedNumber(name, *(side.get(key, ("", 0.0))[1] + 0.0 for side in (before, after)))
        for key, (name, _) in (before | after).items()
    )
    return tuple(number for number in numbers if number.before != number.after)


def _unmatched(rules: _Rules, split: int, side: int, told: set[Any]) -> Iterator[tuple[str, ...]]:
    """The text, place and note of the split, and then of each split that only its branch holds."""

    def worded(split: int, text: str) -> tuple[str, ...]:
        child = rules.graph.children.item(split, side)
        return text, rules.where(split), rules.note(split) or rules.note(child)

    yield worded(split, f"if {rules.question(split, side)}: {rules.branch(split, side)}")
    waiting = [rules.graph.children.item(split, side)]
    while waiting:
        split = waiting.pop()
        if split < rules.graph.n_splits and split not in told:
            told.add(split)
            yes, no = rules.branch(split, YES), rules.branch(split, NO)
            yield worded(split, f"if {rules.question(split, YES)}: {yes}, else: {no}")
            waiting += rules.graph.children[split].tolist()


def _changed_settings(before: TreePolicy, after: TreePolicy) -> Iterator[RuleChange]:
    """What decides an action, and is in no node: clamps, the fallback, and where that acts."""
    is_bounded = None not in (before.fallback, after.fallback)
    settings = (_settings(one, is_bounded) for one in (before, after))
    for (old, was), (new, now) in zip(*settings, strict=True):
        if old != new:
            yield RuleChange("changed" if was and now else "added" if now else "removed", was, now)


def _settings(policy: TreePolicy, is_bounded: bool) -> Iterator[tuple[object, Any]]:
    """Each with its words, or None for both."""
    for one, *_ in policy.schema.entries:
        yield one.clamp, one.clamp and f"{one.name} is clamped to {list(one.clamp)}"
        if is_bounded and not one.digit_of:
            yield one.bounds, f"{one.name} is faulty outside {list(one.bounds)}"
    actions, row = policy.schema.actions, policy.fallback
    yield row, row and f"fallback {actions.describe(actions.from_row(row), format_number)}"
