"""Writes a policy as if / elif / else."""

import itertools
import string
from collections.abc import Iterator

from treepolicy.graph.leaves import ClassLeaves
from treepolicy.graph.policy import TreePolicy
from treepolicy.graph.rules.formatter import NodeFormatter, wrap
from treepolicy.graph.rules.header_printing import header_statements
from treepolicy.graph.rules.layout import Decision, lay_out

WIDTH = 100
INDENT = "    "


def format_rules(policy: TreePolicy, header: bool = True, *, digits: int | None = None) -> str:
    """The rules as text. With the header and without `digits`, it loads to an equal policy."""
    graph, merged, repeat_leaves, prefix = policy.graph, False, False, ""
    if isinstance(graph.leaves, ClassLeaves):
        has_one_leaf_each = len(set(graph.leaves.classes.tolist())) == graph.n_leaves
        merged = has_one_leaf_each and bool(graph.n_parents[graph.n_splits :].max() > 1)
        # Without a header to keep the sharing, naming an action again is plainer than a block.
        repeat_leaves, prefix = merged or not header, "action = "
    printer = _Printer(
        NodeFormatter(policy, digits, quoted=True), prefix, repeat_leaves=repeat_leaves
    )
    lines = []
    if header:
        if digits is not None:
            lines.append(f"# Rounded to {digits} digits, so these rules may act differently.")
        for statement in header_statements(policy.schema, policy.provenance):
            lines += wrap(statement, WIDTH, later=INDENT)
        lines += ["leaves shared", ""] if merged else [""]
    return "\n".join([*lines, *printer.lines()]) + "\n"


class _Printer:
    def __init__(self, formatter: NodeFormatter, leaf_prefix: str, *, repeat_leaves: bool) -> None:
        self._formatter, self._leaf_prefix = formatter, leaf_prefix
        self._graph = formatter.policy.graph
        self._decisions, shared = lay_out(self._graph, repeat_leaves=repeat_leaves)
        self._blocks = dict(zip(shared, _block_names(), strict=False))

    def lines(self) -> Iterator[str]:
        yield from self._node(0, "")
        for node, name in self._blocks.items():
            yield from ("", f"block {name}:")
            yield from self._node(node, INDENT)

    def _node(self, node: int, indent: str) -> Iterator[str]:
        if node not in self._decisions:
            first, later = indent + self._leaf_prefix, indent + INDENT
            for pieces in self._formatter.leaf_pieces(node - self._graph.n_splits):
                yield from wrap(pieces, WIDTH, first=first, later=later)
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
        questions = [self._formatter.question_pieces(s, holds=h) for s, h in decision.questions]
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


def _block_names() -> Iterator[str]:
    """A to Z, then A2 to Z2, and so on."""
    for turn in itertools.count(1):
        yield from (letter + (str(turn) if turn > 1 else "") for letter in string.ascii_uppercase)
