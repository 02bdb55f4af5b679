"""Arranges a graph for reading: joined conditions, little nesting, shared nodes written once."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Mapping
from typing import NamedTuple

from treepolicy.policy.graph import Graph


class Arm(NamedTuple):
    """`if questions: then, else: otherwise`. A question is a split and the answer wanted."""

    questions: list[tuple[int, bool]]
    joiner: str
    then: int
    otherwise: int
    note: str = ""

    def negated(self) -> "Arm":
        questions = [(split, not holds) for split, holds in self.questions]
        joiner = "or" if self.joiner == "and" else "and"
        return Arm(questions, joiner, self.otherwise, self.then, self.note)


def lay_out(
    graph: Graph,
    notes: Mapping[int, str],
    *,
    repeated: Container[int],
    reversed_splits: Container[int] = (),
    max_levels: float = math.inf,
) -> tuple[dict[int, list[Arm]], set[int]]:
    """By the split of each `if`, its arms; and the nodes that need a block of their own, since
    they are shared or lie deeper than `max_levels`. The last arm asks nothing, and is the `else`.

    The nodes in `repeated` are written again wherever they are needed. The `reversed_splits` read
    better on their `no` side.
    """
    decisions: dict[int, Arm] = {}
    joined: set[int] = set()
    for split in range(graph.n_splits):
        if split not in joined:
            options = (_run_towards(graph, notes, split, side) for side in (True, False))
            decisions[split] = max(options, key=lambda decision: len(decision.questions))
            joined.update(member for member, _ in decisions[split].questions)

    uses = Counter(node for d in decisions.values() for node in (d.then, d.otherwise))
    shared = {node for node, count in uses.items() if count > 1 and node not in repeated}

    # The flatter side goes first and the other becomes `elif`, so nesting is at most logarithmic.
    nesting: Counter[int] = Counter()
    for split, decision in reversed(decisions.items()):
        first, second = nesting[decision.then], nesting[decision.otherwise]
        negations = sum(holds == (one in reversed_splits) for one, holds in decision.questions)
        if first > second or (first == second and 2 * negations > len(decision.questions)):
            decisions[split] = decision.negated()
        if split not in shared:
            nesting[split] = max(min(first, second) + 1, first, second)
    return _as_arms(decisions, shared, max_levels)


def _as_arms(
    decisions: dict[int, Arm], blocks: set[int], max_levels: float
) -> tuple[dict[int, list[Arm]], set[int]]:
    """Parents come first, so that each `elif` finds the `if` that it belongs to."""
    arms: dict[int, list[Arm]] = defaultdict(list)
    first_of, levels = dict[int, int](), Counter[int]()
    for split, decision in decisions.items():
        first, then, otherwise = first_of.get(split, split), decision.then, decision.otherwise
        arms[first].append(decision)
        levels[then] = levels[otherwise] = 1 if split in blocks else levels[split] + 1
        if levels[then] >= max_levels:
            blocks.update(side for side in (then, otherwise) if side in decisions)
        if otherwise in decisions and otherwise not in blocks:
            first_of[otherwise] = first
        else:
            arms[first].append(Arm([], "", otherwise, otherwise))
    return arms, blocks


def _run_towards(graph: Graph, notes: Mapping[int, str], split: int, exit_side: bool) -> Arm:
    """The longest run of splits from `split` that have one note and can leave for one node."""
    pair = graph.splits[split][2:]
    questions, target, onward = [(split, exit_side)], pair[exit_side], pair[not exit_side]
    while onward != target and onward < graph.n_splits and graph.n_parents[onward] == 1:
        pair = graph.splits[onward][2:]
        if target not in pair or notes.get(onward) != notes.get(split):
            break
        side = pair[True] == target
        questions.append((onward, side))
        onward = pair[not side]
    return Arm(questions, "or", target, onward, notes.get(split, ""))
