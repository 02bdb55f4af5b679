"""From parsed rules to a graph: a split for each question, and one subgraph for each block."""

import graphlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from treepolicy.errors import PolicyError
from treepolicy.language.conditions import Condition, Inequality
from treepolicy.language.linear import Sum
from treepolicy.language.tokens import Statement, Token
from treepolicy.phrasing import did_you_mean
from treepolicy.policy.arrays import Floats, Terms
from treepolicy.policy.builder import GraphBuilder
from treepolicy.policy.graph import MAX_WEIGHTS, Graph
from treepolicy.policy.notes import joined, notes_by_node


class Branches(NamedTuple):
    """Each case has a condition, what follows if it holds, and a note."""

    cases: list[tuple[Condition, "Body", str]]
    otherwise: "Body"


class Noted(NamedTuple):
    body: "Body"
    note: str


class Follow(NamedTuple):
    statement: Statement
    token: Token
    name: str


class Choice(NamedTuple):
    """The classes that a leaf lists, in order of preference."""

    classes: tuple[int, ...]


# A leaf is a choice, or a sum for each output.
Body = Branches | Noted | Follow | Choice | list[Sum]


class Block(NamedTuple):
    body: Body
    statement: Statement
    token: Token


def build_graph(
    main: Body, blocks: dict[str, Block], n_columns: int, *, shares_leaves: bool
) -> tuple[Graph, dict[int, str]]:
    """The graph, and its notes."""
    compiler = _GraphCompiler(n_columns, shares_leaves=shares_leaves)
    for name in _followed_first(main, blocks):
        compiler.blocks[name] = compiler.add(blocks[name].body)
    graph = compiler.builder.build(compiler.add(main))
    return graph, notes_by_node(graph, compiler.notes, n_splits=compiler.n_splits)


def _followed_first(main: Body, blocks: dict[str, Block]) -> list[str]:
    def followed(body: Body) -> Iterator[str]:
        if isinstance(body, Follow):
            if body.name not in blocks:
                problem = f"there is no block '{body.name}'.{did_you_mean(body.name, blocks)}"
                raise body.statement.error(problem, body.token)
            yield body.name
        elif isinstance(body, Noted):
            yield from followed(body.body)
        elif isinstance(body, Branches):
            for branch in [*(branch for _, branch, _ in body.cases), body.otherwise]:
                yield from followed(branch)

    needs = {name: list(followed(block.body)) for name, block in blocks.items()}
    used = set(followed(main)).union(*needs.values())
    for name, (_, statement, token) in blocks.items():
        if name not in used:
            raise statement.error("no rule follows this block. Use it, or delete it.", token)
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        _, statement, token = blocks[cycle[0]]
        problem = f"this block leads back to itself: {' -> '.join(cycle)}."
        raise statement.error(problem, token) from None


class _GraphCompiler:
    def __init__(self, n_columns: int, *, shares_leaves: bool) -> None:
        self.builder = GraphBuilder(n_columns)
        self.blocks: dict[str, int] = {}
        self.notes: dict[int, str] = {}
        self.n_splits = self._first_asked = 0
        self._n_columns, self._n_weights = n_columns, 0
        self._shares_leaves = shares_leaves
        self._leaves: dict[Choice | tuple[float, ...], int] = {}

    def add(self, body: Body) -> int:
        if isinstance(body, Follow):
            return self.blocks[body.name]
        if isinstance(body, Noted):
            node = self.add(body.body)
            # All the splits of a first condition share its note.
            first = (
                range(self._first_asked, node + 1) if isinstance(body.body, Branches) else [node]
            )
            self.notes |= {n: joined(body.note, self.notes.get(n, "")) for n in first}
            return node
        if isinstance(body, Branches):
            node = self.add(body.otherwise)
            for condition, branch, note in reversed(body.cases):
                yes = self.add(branch)
                self._first_asked = self.n_splits
                node = self._ask(condition, yes=yes, no=node)
                self.notes |= dict.fromkeys(range(self._first_asked, self.n_splits), note)
            return node
        if isinstance(body, list):
            rows = [self._row(equation.terms) for equation in body]
            biases = tuple(equation.constant for equation in body)
            if any(equation.terms for equation in body):
                return self.builder.linear_leaf(rows, biases)
            if biases not in self._leaves or not self._shares_leaves:
                self._leaves[biases] = self.builder.linear_leaf(rows, biases)
            return self._leaves[biases]
        if body not in self._leaves or not self._shares_leaves:
            self._leaves[body] = self.builder.class_leaf(body.classes)
        return self._leaves[body]

    def _ask(self, condition: Condition, *, yes: int, no: int) -> int:
        if isinstance(condition, Inequality):
            yes, no = (yes, no) if condition.holds else (no, yes)
            self.n_splits += 1
            return self.builder.split(
                self._row(condition.terms), condition.threshold, yes=yes, no=no
            )
        for part in reversed(condition.parts):
            node = self._ask(part, yes=yes, no=no)
            yes, no = (node, no) if condition.joiner == "and" else (yes, node)
        return yes if condition.joiner == "and" else no

    def _row(self, terms: Terms) -> Floats:
        self._n_weights += self._n_columns
        if self._n_weights > MAX_WEIGHTS:
            raise PolicyError(f"Its rules times its features exceed the limit of {MAX_WEIGHTS:,}.")
        row = np.zeros(self._n_columns)
        for column, weight in terms:
            row[column] = weight
        return row
