"""Writes a policy as if / elif / else."""

import itertools
import string
from collections.abc import Iterator

from treepolicy.graph.leaves import ClassLeaves
from treepolicy.graph.policy import TreePolicy
from treepolicy.graph.rules.header import header_statements
from treepolicy.graph.rules.outline import Decision, outline, shares_equal_leaves
from treepolicy.graph.rules.wording import Wording, wrap

WIDTH = 100
INDENT = "    "


def format_rules(policy: TreePolicy, header: bool = True, *, digits: int | None = None) -> str:
    """The rules as text. With the header and without `digits`, it loads to an equal policy."""
    graph = policy.graph
    merged = shares_equal_leaves(graph)
    # Without a header to keep the sharing, naming an action again is plainer than a block.
    repeat_leaves = merged or (not header and isinstance(graph.leaves, ClassLeaves))
    writer = _Writer(Wording(policy, digits, quoted=True), repeat_leaves=repeat_leaves)
    lines = []
    if header:
        if digits is not None:
            lines.append(f"# Rounded to {digits} digits, so these rules may act differently.")
        for statement in header_statements(policy.schema, policy.provenance):
            lines += wrap(statement, WIDTH, later=INDENT)
        lines += ["leaves shared", ""] if merged else [""]
    return "\n".join([*lines, *writer.lines()]) + "\n"


class _Writer:
    def __init__(self, wording: Wording, *, repeat_leaves: bool) -> None:
        self._wording = wording
        self._graph = wording.policy.graph
        self._decisions, shared = outline(self._graph, repeat_leaves=repeat_leaves)
        self._blocks = dict(zip(shared, _block_names(), strict=False))

    def lines(self) -> Iterator[str]:
        yield from self._node(0, "")
        for node, name in self._blocks.items():
            yield from ("", f"block {name}:")
            yield from self._node(node, INDENT)

    def _node(self, node: int, indent: str) -> Iterator[str]:
        if node not in self._decisions:
            yield from self._leaf(node - self._graph.n_splits, indent)
            return
        for keyword in itertools.chain(["if"], itertools.repeat("elif")):
            decision = self._decisions[node]
            yield from self._condition(keyword, decision, indent)
            yield from self._branch(decision.then, indent + INDENT)
            node = decision.otherwise
            if node in self._blocks or node not in self._decisions:
                break
        yield f"{indent}else:"
        yield from self._branch(node, indent + INDENT)

    def _branch(self, node: int, indent: str) -> Iterator[str]:
        if node in self._blocks:
            yield f"{indent}follow block {self._blocks[node]}"
        else:
            yield from self._node(node, indent)

    def _condition(self, keyword: str, decision: Decision, indent: str) -> Iterator[str]:
        questions = [self._wording.question_pieces(s, holds=h) for s, h in decision.questions]
        for index, pieces in enumerate(questions):
            pieces[0] = f"{decision.joiner if index else keyword} {pieces[0]}"
        questions[-1][-1] += ":"
        later = indent + 2 * INDENT
        whole = [" ".join(pieces) for pieces in questions]
        if all(len(later + question) <= WIDTH for question in whole):
            yield from wrap(whole, WIDTH, first=indent, later=later)
            return
        for index, pieces in enumerate(questions):
            start = later if index else indent
            yield from wrap(pieces, WIDTH, first=start, later=later + INDENT * (len(whole) > 1))

    def _leaf(self, leaf: int, indent: str) -> Iterator[str]:
        start = indent + ("action = " if isinstance(self._graph.leaves, ClassLeaves) else "")
        for pieces in self._wording.leaf_pieces(leaf):
            yield from wrap(pieces, WIDTH, first=start, later=indent + INDENT)


def _block_names() -> Iterator[str]:
    """A to Z, then A2 to Z2, and so on."""
    for turn in itertools.count(1):
        yield from (letter + (str(turn) if turn > 1 else "") for letter in string.ascii_uppercase)
