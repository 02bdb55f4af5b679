"""What changed in the rules, in words: numbers that moved, and rules that came and went."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import Literal

from treepolicy.language import format_number
from treepolicy.language.literals import format_apart
from treepolicy.policy import NO, YES, TreePolicy
from treepolicy.policy.arrays import Terms
from treepolicy.policy.printing import NodeFormatter
from treepolicy.verification.proofs.alignment import (
    MAX_PAIRS,
    Alignment,
    Match,
    Unmatched,
    column_keys,
    preferences,
)
from treepolicy.verification.proofs.forms import by_head

_DIGITS = 6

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
    keys = [column_keys(before.schema), column_keys(after.schema)]
    is_shared = len(before.graphs) == len(after.graphs) == 1
    pairs = (
        [(before, after)] if is_shared else list(zip(by_head(before), by_head(after), strict=True))
    )
    if any(old.graph.n_nodes * new.graph.n_nodes > MAX_PAIRS for old, new in pairs):
        return None
    changes = list(_changed_settings(before, after))
    for old, new in pairs:
        head = "" if is_shared else ", ".join(new.schema.actions.output_names)
        changes += _graph_changes(_Wording(old, keys[0], head), _Wording(new, keys[1], head))
    return list(dict.fromkeys(changes))


def _graph_changes(old: "_Wording", new: "_Wording") -> Iterator[RuleChange]:
    edits = list(Alignment(old.policy, new.policy, (old.keys, new.keys)).edits())
    old.told = {edit.before for edit in edits if isinstance(edit, Match)}
    new.told = {edit.after for edit in edits if isinstance(edit, Match)}
    for edit in edits:
        if isinstance(edit, Unmatched):
            (new if edit.is_added else old).told.add(edit.split)
    for edit in edits:
        if isinstance(edit, Match):
            yield from _changed(old, new, edit)
        else:
            yield from _came_or_went(new if edit.is_added else old, edit)


class _Wording:
    """One policy's nodes in words. `told` holds those that some change already accounts for."""

    def __init__(self, policy: TreePolicy, keys: list[Hashable], head: str) -> None:
        self.policy, self.graph = policy, policy.graph
        self.formatter = NodeFormatter(policy, _DIGITS)
        self.told: set[int] = set()
        self.keys, self._head = keys, head
        self._ways_in: dict[int, list[tuple[int, int]]] = {}
        for split, children in enumerate(self.graph.children.tolist()):
            for side, child in enumerate(children):
                self._ways_in.setdefault(child, []).append((split, side))

    def question(self, split: int, side: int) -> str:
        return self.formatter.question(split, holds=side == YES)

    def where(self, node: int) -> str:
        ways = " or ".join(self.question(*way) for way in self._ways_in.get(node, ()))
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
            self.keys[column]: (f"weight of {self.formatter.column(column)}", weight)
            for column, weight in terms
        }
        return weights | {constant: (constant, value)}


def _changed(old: _Wording, new: _Wording, match: Match) -> Iterator[RuleChange]:
    a, b, is_turned = match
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
    ours, theirs = old.policy.schema, new.policy.schema
    texts = zip(old.formatter.leaf(a), new.formatter.leaf(b), strict=True)
    answers = old.graph.answers(a, ours.actions), new.graph.answers(b, theirs.actions)
    for pair, was, now in zip(texts, *answers, strict=True):
        if was.choices:
            if preferences(was, ours) != preferences(now, theirs):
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


def _came_or_went(words: _Wording, edit: Unmatched) -> Iterator[RuleChange]:
    """The split, and then each split that only its branch holds."""

    def change(split: int, text: str) -> RuleChange:
        child = words.graph.children.item(split, edit.side)
        where, note = words.where(split), words.note(split) or words.note(child)
        if edit.is_added:
            return RuleChange("added", None, text, (), where, note)
        return RuleChange("removed", text, None, (), where, note)

    _, split, side = edit
    yield change(split, f"if {words.question(split, side)}: {words.branch(split, side)}")
    waiting = [words.graph.children.item(split, side)]
    while waiting:
        split = waiting.pop()
        if split < words.graph.n_splits and split not in words.told:
            words.told.add(split)
            yes, no = words.branch(split, YES), words.branch(split, NO)
            yield change(split, f"if {words.question(split, YES)}: {yes}, else: {no}")
            waiting += words.graph.children[split].tolist()


def _changed_settings(before: TreePolicy, after: TreePolicy) -> Iterator[RuleChange]:
    """What decides an action, and is in no node: clamps, and the fallback."""
    entries = zip(before.schema.entries, after.schema.entries, strict=True)
    pairs = [
        [f"{one.name} is clamped to {list(one.clamp)}" if one.clamp else None for one in (old, new)]
        for (old, *_), (new, *_) in entries
        if old.clamp != new.clamp
    ]
    if before.fallback != after.fallback:
        pairs.append([_fallback_text(before), _fallback_text(after)])
    for was, now in pairs:
        yield RuleChange("changed" if was and now else "added" if now else "removed", was, now)


def _fallback_text(policy: TreePolicy) -> str | None:
    if policy.fallback is None:
        return None
    actions = policy.schema.actions
    return f"fallback {actions.describe(actions.from_row(policy.fallback), format_number)}"
