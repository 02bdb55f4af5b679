"""Writes a policy's graphs as nested conditions, laid out as its rules are."""

import heapq
from collections.abc import Mapping

from treepolicy.exporters.code.syntax import Branch, Syntax
from treepolicy.language.conditions import scaled
from treepolicy.language.printer import with_signs
from treepolicy.policy import TreePolicy
from treepolicy.policy.arrays import Terms
from treepolicy.policy.printing.layout import lay_out

# Compilers count each `else if` as a level. Python refuses 100 levels, and C99 promises 127.
MAX_LEVELS = 40


class DecisionWriter:
    """Writes a policy with one graph, whose leaves set the results from `first_output` on.

    Each node is written once. One that is shared or too deep starts a block, which branches jump
    to. Parents come before their children, so every jump is forwards.
    """

    def __init__(
        self,
        code: Syntax,
        policy: TreePolicy,
        columns: Mapping[int, str],
        first_output: int,
        first_node: int,
    ) -> None:
        self._code, self._columns, self._actions = code, columns, policy.schema.actions
        self._graph, self._notes = graph, notes = policy.graph, policy.notes
        self._first_output, self._first_node = first_output, first_node
        # Such a leaf is one line, no longer than a jump to it.
        is_one_line = self._actions.can_be_masked and not policy.schema.masked
        repeated = range(graph.n_splits, graph.n_nodes) if is_one_line else ()
        self._decisions, self._unwritten = lay_out(graph, notes, repeated=repeated)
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
            questions = [self._question(*question) for question in decision.questions]
            condition = self._code.join(decision.joiner, questions)
            body = self._child(decision.then, level)
            branches.append(Branch(condition, body, self._notes.get(node, "")))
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

    def _question(self, split: int, holds: bool) -> str:
        code, (terms, threshold, _, _) = self._code, self._graph.splits[split]
        flag = code.flags.get(self._columns[terms[0][0]])
        if flag and len(terms) == 1 and 0 <= threshold < terms[0][1]:
            return code.grouped(flag) if holds else code.negate(flag)
        sign = 1 if terms[0][1] > 0 else -1  # `-x > -3` reads `x < 3`, which changes no rounding.
        total = self._sum(scaled(terms, sign))
        relation, opposite = (">", "<=") if sign > 0 else ("<", ">=")
        limit = code.literal(sign * threshold)
        if holds:
            return code.compare(total, relation, limit)
        if len(terms) == 1:
            return code.compare(total, opposite, limit)
        return code.negate(code.compare(total, relation, limit))  # A sum can overflow to NaN.

    def _leaf(self, node: int) -> list[str]:
        code, lines = self._code, []
        answers = self._graph.answers(node - self._graph.n_splits, self._actions)
        for index, (output, choices, terms, bias) in enumerate(answers, self._first_output):
            if choices:
                classes = [list(output.choices).index(name) for name in choices]
                lines += code.take_first_allowed(index, classes)
            else:
                # Adding 0.0 turns -0.0 into 0.0, which matters only where every bit must match.
                is_added = bias or not terms or code.is_single
                lines += code.assign(
                    code.results[index], self._sum(terms, bias if is_added else None)
                )
        return lines

    def _sum(self, terms: Terms, bias: float | None = None) -> str:
        """In the order in which `act` adds."""
        parts = [(weight, self._term(column, abs(weight))) for column, weight in terms]
        if bias is not None:
            parts.append((bias, self._code.literal(abs(bias))))
        return self._code.add_up(with_signs(parts))

    def _term(self, column: int, weight: float) -> str:
        code, variable = self._code, self._columns[column]
        return variable if weight == 1 else code.call("*", [code.literal(weight), variable])
