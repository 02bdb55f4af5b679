"""Writes a graph as nested conditions. Python and C differ only in their syntax."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

import jinja2
import numpy as np

from treepolicy.graph import ClassLeaves, TreePolicy
from treepolicy.graph.rules import NodeFormatter

# Python refuses 100 levels and C99 promises 127; a reader gives up long before.
MAX_NESTING = 10

LINE_WIDTH = 76
_INDENT = "    "


class CodeGenerator(NodeFormatter, ABC):
    """Each node is written once. One that is shared or too deep starts a block, which branches
    jump to. Parents come before their children, so every jump is forwards.
    """

    PRODUCT: ClassVar[str]
    RETURN: ClassVar[str]
    JUMP: ClassVar[str]
    QUOTIENT: ClassVar[str]

    def __init__(self, policy: TreePolicy) -> None:
        super().__init__(policy)
        self.graph, self.schema = policy.graph, policy.schema
        self.is_discrete = not policy.schema.actions.is_regression
        self.used_columns: list[int] = np.flatnonzero(self.graph.magnitudes.any(axis=0)).tolist()
        self.variables: dict[int, str] = {}  # The identifier of each used column.
        self.actions: list[str] = []
        self.has_products = False

    @abstractmethod
    def branch(self, condition: list[str], yes: list[str], no: list[str]) -> list[str]: ...

    @abstractmethod
    def equations(self, sums: list[list[str]]) -> list[str]: ...

    @abstractmethod
    def block(self, node: int, lines: list[str]) -> list[str]: ...

    def rules(self) -> str:
        lines = self._node(0)
        for start in sorted(self.block_starts):
            lines += ["", *self.block(start, self._node(start))]
        return "\n".join(lines)

    @cached_property
    def block_starts(self) -> set[int]:
        graph, starts = self.graph, set()
        nesting = [0] * graph.n_nodes
        # A class leaf is one line, no longer than a jump to it.
        for node in range(graph.n_splits if self.is_discrete else graph.n_nodes):
            if graph.n_parents[node] > 1 or nesting[node] == MAX_NESTING:
                starts.add(node)
                nesting[node] = 0
            if node < graph.n_splits:
                for child in graph.children[node]:
                    nesting[child] = nesting[node] + 1
        return starts

    def term(self, column: int, weight: float) -> str:
        if weight == 1:
            return self.variables[column]
        self.has_products = True
        return self.PRODUCT.format(weight=weight, variable=self.variables[column])

    def digit(self, state: str, source: int) -> str:
        """The input at `source` as a digit of `state`, which is a whole number."""
        _, place, size, low = self.schema.digits[source]
        value = self.QUOTIENT.format(state, place) if place > 1 else state
        return f"{value} % {size}" + (f" {'+' if low > 0 else '-'} {abs(low)}" if low else "")

    def number(self, value: float) -> str:
        return repr(value + 0.0)

    def _node(self, node: int) -> list[str]:
        graph, leaves = self.graph, self.graph.leaves
        if node < graph.n_splits:
            _, _, no, yes = graph.splits[node]
            return self.branch(self.comparison(node), self._child(yes), self._child(no))
        leaf = node - graph.n_splits
        if isinstance(leaves, ClassLeaves):
            return [self.RETURN.format(action=self.actions[leaves.classes.item(leaf)])]
        return self.equations([self.sum(*equation) for equation in leaves.equations[leaf]])

    def _child(self, node: int) -> list[str]:
        return [self.JUMP.format(node=node)] if node in self.block_starts else self._node(node)


def indented(lines: Sequence[str]) -> list[str]:
    return [_INDENT + line for line in lines]


def render(template: str, **values: Any) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["repr"] = repr
    return templates.get_template(template).render(values)
