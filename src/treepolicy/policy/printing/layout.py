"""Arranges a graph for reading: joined conditions, little nesting, shared nodes written once."""

from collections import Counter
from collections.abc import Container, Mapping
from typing import NamedTuple

from treepolicy.policy.graph import Graph


class Decision(NamedTuple):
    """`if questions: then, else: otherwise`. A question is a split and the answer wanted."""

    questions: list[tuple[int, bool]]
    joiner: str
    then: int
    otherwise: int

    def negated(self) -> "Decision":
        questions = [(split, not holds) for split, holds in self.questions]
        joiner = "or" if self.joiner == "and" else "and"
        return Decision(questions, joiner, self.otherwise, self.then)


def lay_out(
    graph: Graph,
    notes: Mapping[int, str],
    *,
    repeated: Container[int],
    reversed_splits: Container[int] = (),
) -> tuple[dict[int, Decision], list[int]]:
    """The decision that starts at each split, and the nodes that need a block of their own.

    The nodes in `repeated` are written again wherever they are needed. The `reversed_splits` read
    better on their `no` side.
    """
    decisions: dict[int, Decision] = {}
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
    return decisions, sorted(shared)


def _run_towards(graph: Graph, notes: Mapping[int, str], split: int, exit_side: bool) -> Decision:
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
    return Decision(questions, "or", target, onward)
