"""Writes a policy as if / elif / else."""

import itertools
import string
from collections.abc import Container, Iterator
from contextlib import suppress

from treepolicy.errors import InputError
from treepolicy.language import Source, with_commas, wrap
from treepolicy.language.literals import format_name
from treepolicy.language.parameters import parameters_of
from treepolicy.policy.graph import Graph
from treepolicy.policy.notes import as_comments
from treepolicy.policy.printing.formatter import NodeFormatter
from treepolicy.policy.printing.header import (
    INDENT,
    WIDTH,
    format_header,
    format_requirements,
    format_signals,
    target_name,
)
from treepolicy.policy.printing.layout import Decision, lay_out
from treepolicy.policy.schema import Schema
from treepolicy.policy.tree_policy import TreePolicy


def format_rules(policy: TreePolicy, header: bool = True, *, digits: int | None = None) -> str:
    """The rules as text. With the header and without `digits`, it loads to an equal policy, with
    its requirements and its named numbers.
    """
    if header and digits is None and (text := policy.rule_text):
        stated = {line.as_one_line() for line in Source(text, "The rules").statements()}
        required = [line for line in format_requirements(policy) if line not in stated]
        named = _joined([format_header(policy), required, _mask(policy.schema), [text]])
        with suppress(InputError):  # Its requirements may give one of those names another value.
            parameters_of(named)
            return named
    constants = [_constant_leaves(graph) for graph in policy.graphs]
    merged = all(len(set(own.values())) == len(own) for own in constants) and any(
        graph.n_parents[node] > 1
        for graph, own in zip(policy.graphs, constants, strict=True)
        for node in own
    )
    paragraphs = []
    if header:
        warning = [f"# Rounded to {digits} digits, so these rules may act differently."]
        lines = warning * (digits is not None) + format_header(policy) + ["leaves shared"] * merged
        paragraphs += [lines, format_requirements(policy)]
    paragraphs += [format_signals(policy.schema.signals), _mask(policy.schema)]
    names = _block_names()
    for own, leaves in zip(policy.subpolicies, constants, strict=True):
        # Without a header to keep the sharing, naming an action again is plainer than a block.
        repeated = leaves if merged or not header else ()
        printer = _Printer(NodeFormatter(own, digits, quoted=True), repeated, names)
        paragraphs.append(list(printer.lines(is_one_of_several=policy.is_separate)))
    return _joined(paragraphs)


def _joined(paragraphs: list[list[str]]) -> str:
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"


def _constant_leaves(graph: Graph) -> dict[int, object]:
    """The content of each leaf that reads nothing, by its node."""
    return {
        graph.n_splits + leaf: graph.leaf_content(leaf)
        for leaf, equations in enumerate(graph.leaves.equations)
        if not any(terms for terms, _ in equations)
    }


def _mask(schema: Schema) -> list[str]:
    if not schema.masked:
        return []
    rule = "A rule takes the first of its actions that is allowed, and failing those the first of:"
    names = with_commas([format_name(name) for name in schema.actions.names])
    return [*wrap([rule, *names], WIDTH, first="# ", later="# "), "mask required"]


class _Printer:
    """Of one graph."""

    def __init__(
        self, formatter: NodeFormatter, repeated: Container[int], block_names: Iterator[str]
    ) -> None:
        self._formatter, self._actions = formatter, formatter.policy.schema.actions
        self._graph, self._notes = formatter.policy.graph, formatter.policy.notes
        at_least = set(filter(formatter.is_below_an_integer, range(self._graph.n_splits)))
        self._decisions, shared = lay_out(
            self._graph, self._notes, repeated=repeated, reversed_splits=at_least
        )
        self._blocks = dict(zip(shared, block_names, strict=False))
        target = target_name(self._actions.outputs[0], self._actions)
        self._leaf_prefix = "" if self._actions.is_regression else f"{target} = "

    def lines(self, *, is_one_of_several: bool) -> Iterator[str]:
        if is_one_of_several:
            *names, last = with_commas([format_name(name) for name in self._actions.output_names])
            yield from wrap([*names, f"{last}:"], WIDTH, first="decide ", later=2 * INDENT)
        yield from self._node(0, INDENT * is_one_of_several)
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
