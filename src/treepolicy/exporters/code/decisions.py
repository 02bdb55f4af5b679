"""Writes a graph as nested conditions, laid out as its rules are."""

from __future__ import annotations

import heapq
from typing import TYPE_CHECKING

from treepolicy.exporters.code.syntax import Branch
from treepolicy.language.layout import Decision, lay_out
from treepolicy.policy import ClassLeaves, TreePolicy

if TYPE_CHECKING:
    from treepolicy.exporters.code.generator import CodeGenerator

# Compilers count each `else if` as a level. Python refuses 100 levels, and C99 promises 127.
MAX_LEVELS = 40


class DecisionWriter:
    """Writes one of a policy's graphs, whose leaves set the outputs from `first_output` on.

    Each node is written once. One that is shared or too deep starts a block, which branches jump
    to. Parents come before their children, so every jump is forwards.
    """

    def __init__(
        self, code: CodeGenerator, policy: TreePolicy, first_output: int, first_node: int
    ) -> None:
        self._code, self._graph, self._notes = code, policy.graph, policy.notes
        self._first_output, self._first_node = first_output, first_node
        graph = policy.graph
        # Such a leaf is one line, no longer than a jump to it.
        is_one_line = isinstance(graph.leaves, ClassLeaves) and not code.schema.masked
        repeated = range(graph.n_splits, graph.n_nodes) if is_one_line else ()
        self._decisions, self._unwritten = lay_out(graph, self._notes, repeated=repeated)
        self._block_starts = set(self._unwritten)

    def lines(self) -> list[str]:
        opening, blocks = self._node(0, 0), {}
        while self._unwritten:
            start = heapq.heappop(self._unwritten)
            blocks[self._first_node + start] = self._node(start, 0)
        return self._code.with_blocks(opening, blocks) if blocks else opening

    def _node(self, node: int, level: int) -> list[str]:
        if node not in self._decisions:
            return self._code.comment(self._notes.get(node, "")) + self._leaf(node)
        branches = []
        while True:
            decision, level = self._decisions[node], level + 1
            body = self._child(decision.then, level)
            branches.append(Branch(self._condition(decision), body, self._notes.get(node, "")))
            node = decision.otherwise
            if node not in self._decisions or self._starts_block(node, level):
                return self._code.choose(*branches, Branch(None, self._child(node, level)))

    def _child(self, node: int, level: int) -> list[str]:
        if self._starts_block(node, level):
            return self._code.jump(self._first_node + node)
        return self._node(node, level)

    def _starts_block(self, node: int, level: int) -> bool:
        if level >= MAX_LEVELS and node in self._decisions and node not in self._block_starts:
            self._block_starts.add(node)
            heapq.heappush(self._unwritten, node)
        return node in self._block_starts

    def _condition(self, decision: Decision) -> str:
        return self._code.join(decision.joiner, [self._question(*q) for q in decision.questions])

    def _question(self, split: int, holds: bool) -> str:
        code, (terms, threshold, _, _) = self._code, self._graph.splits[split]
        sign = 1 if terms[0][1] > 0 else -1  # `-x > -3` reads `x < 3`, which changes no rounding.
        total = code.sum(tuple((column, sign * weight) for column, weight in terms))
        relation, opposite = (">", "<=") if sign > 0 else ("<", ">=")
        limit = code.literal(sign * threshold)
        if holds:
            return code.compare(total, relation, limit)
        if len(terms) == 1:
            return code.compare(total, opposite, limit)
        return code.negate(code.compare(total, relation, limit))  # A sum can overflow to NaN.

    def _leaf(self, node: int) -> list[str]:
        code, leaves, leaf = self._code, self._graph.leaves, node - self._graph.n_splits
        if isinstance(leaves, ClassLeaves):
            return code.take_first_allowed(self._first_output, leaves.preferences[leaf])
        lines = []
        for output, (terms, bias) in enumerate(leaves.equations[leaf], self._first_output):
            choices = code.choices[output]
            value = choices[int(bias)] if choices else code.equation(terms, bias)
            lines += code.assign(code.results[output], value)
        return lines
