"""Writes a policy as if / elif / else."""

import itertools
import string
from collections.abc import Container, Iterator

from treepolicy.graph.leaves import ClassLeaves
from treepolicy.graph.policy import TreePolicy
from treepolicy.graph.rules.formatter import NodeFormatter, wrap
from treepolicy.graph.rules.header_printing import header_statements
from treepolicy.graph.rules.layout import Decision, lay_out
from treepolicy.graph.rules.notes import as_comments

WIDTH = 100
INDENT = "    "


def format_rules(policy: TreePolicy, header: bool = True, *, digits: int | None = None) -> str:
    """The rules as text. With the header and without `digits`, it loads to an equal policy."""
    graph = policy.graph
    constants = {
        graph.n_splits + leaf: tuple(array[leaf].tobytes() for array in graph.leaves.rule_arrays)
        for leaf, equations in enumerate(graph.leaves.equations)
        if not any(terms for terms, _ in equations)
    }
    has_one_leaf_each = len(set(constants.values())) == len(constants)
    merged = has_one_leaf_each and any(graph.n_parents[node] > 1 for node in constants)
    # Without a header to keep the sharing, naming an action again is plainer than a block.
    repeated = constants if merged or not header else ()
    prefix = "action = " if isinstance(graph.leaves, ClassLeaves) else ""
    printer = _Printer(NodeFormatter(policy, digits, quoted=True), prefix, repeated)
    lines = []
    if header:
        if digits is not None:
            lines.append(f"# Rounded to {digits} digits, so these rules may act differently.")
        for statement in header_statements(policy.schema, policy.provenance):
            lines += wrap(statement, WIDTH, later=INDENT)
        lines += ["leaves shared", ""] if merged else [""]
    return "\n".join([*lines, *printer.lines()]) + "\n"


class _Printer:
    def __init__(
        self, formatter: NodeFormatter, leaf_prefix: str, repeated: Container[int]
    ) -> None:
        self._formatter, self._leaf_prefix = formatter, leaf_prefix
        self._graph, self._notes = formatter.policy.graph, formatter.policy.notes
        self._decisions, shared = lay_out(self._graph, self._notes, repeated=repeated)
        self._blocks = dict(zip(shared, _block_names(), strict=False))

    def lines(self) -> Iterator[str]:
        yield from self._node(0, "")
        for node, name in self._blocks.items():
            yield from ("", f"block {name}:")
            yield from self._node(node, INDENT)

    def _node(self, node: int, indent: str) -> Iterator[str]:
        if node not in self._decisions:
            yield from as_comments(self._notes.get(node, ""), indent)
            first, later = indent + self._leaf_prefix, indent + INDENT
            for pieces in self._formatter.leaf_pieces(node - self._graph.n_splits):
                yield from wrap(pieces, WIDTH, first=first, later=later)
            return
        for keyword in itertools.chain(["if"], itertools.repeat("elif")):
            decision = self._decisions[node]
            yield from as_comments(self._notes.get(node, ""), indent)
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
