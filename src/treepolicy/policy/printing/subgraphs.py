"""A policy's graphs as pictures, LaTeX, pages and explanations show them.

Nodes and leaves are numbered through all the graphs. Numbers are rounded, and terms stand in order
of effect.
"""

import re
from typing import NamedTuple

from treepolicy.policy.arrays import Terms
from treepolicy.policy.effects import recorded_spreads
from treepolicy.policy.leaves import Answer
from treepolicy.policy.printing.formatter import NodeFormatter
from treepolicy.policy.tree_policy import TreePolicy

DEFAULT_DIGITS = 4


class Addend(NamedTuple):
    """A term of a sum, or without a `name` its constant. `number` is written with its sign.

    `effect` is the size of the weight, if the policy records no spreads.
    """

    number: str
    name: str = ""
    unit: str = ""
    column: int = -1
    effect: float = 0.0


class Subgraph:
    """`title` names the actuators that it decides, and is empty if it is the only graph.

    `visits` counts the steps along each edge, if the policy records them. `has_rounded` says
    whether a number that it has written so far lost digits.
    """

    def __init__(
        self, whole: TreePolicy, part: TreePolicy, before: list["Subgraph"], digits: int
    ) -> None:
        self.policy, self.graph, self.formatter = part, part.graph, NodeFormatter(part, digits)
        self.title = "" if part is whole else ", ".join(part.schema.actions.output_names)
        first_split = sum(other.graph.n_splits for other in before)
        self.first_leaf = sum(other.graph.n_leaves for other in before)
        self.first_node = first_split + self.first_leaf
        result, self.spreads = whole.provenance.result, recorded_spreads(whole)
        visits = ((result and result.visits) or ())[first_split:][: self.graph.n_splits]
        self.visits = visits if visits and any(visits[0]) else ()
        self.has_rounded = False

    def answers(self, leaf: int) -> list[Answer]:
        return self.graph.answers(leaf, self.policy.schema.actions)

    def preferences(self, leaf: int) -> list[str]:
        """The actions that a leaf lists, best first. A leaf of several outputs lists none."""
        first, *others = self.answers(leaf)
        return [] if others else list(first.choices)

    def choices(self, leaf: int) -> list[str]:
        """What a leaf chooses. Where there are several actuators, each stands under its name."""
        answers = self.answers(leaf)
        is_named = len(answers) > 1 or bool(self.title)
        return [
            f"{one.output.name} = " * is_named + ", else ".join(one.choices)
            for one in answers
            if one.choices
        ]

    def is_guard(self, node: int) -> bool:
        """Whether the node's note is the title or the text of a claim that the policy records."""
        return any(
            line == name or re.match(rf"""["'“‘]?{re.escape(name)}["'”’]?\s*:""", line)
            for name in self.policy.notes.get(node, "").splitlines()
            for line in self.policy.provenance.requirements
        )

    def question(self, split: int) -> tuple[list[Addend], str, list[Addend]]:
        """Two sums and their relation. A question about a flag or a category is the first alone."""
        formatter = self.formatter
        if formatter.is_yes_or_no(split):
            return [Addend("1", formatter.question(split))], "", []
        terms, threshold = formatter.as_read(split)
        finer = formatter.for_sum(terms, threshold)
        relation = ">" if formatter.sign(split) > 0 else "<"
        if moment := formatter.moment(split):
            return [Addend("1", formatter.term(terms[0][0], 1))], relation, [Addend("1", moment)]
        return self._terms(split, terms, finer), relation, [Addend(self.number(threshold, finer))]

    def equation(self, node: int, answer: Answer) -> list[Addend]:
        """What the output rule is applied to."""
        finer = self.formatter.for_sum(answer.terms, answer.bias)
        constant = [Addend(self.number(answer.bias, finer))] if answer.bias else []
        return self._terms(node, answer.terms, finer) + constant

    def constant(self, answer: Answer) -> str:
        """The action that an equation without terms gives, after its output rule."""
        return self.number(answer.output.value_of(answer.bias))

    def number(self, value: float, finer: NodeFormatter | None = None) -> str:
        written = (finer or self.formatter).number(value)
        self.has_rounded |= float(written) != value
        return written

    def _terms(self, node: int, terms: Terms, finer: NodeFormatter) -> list[Addend]:
        """The largest effect first. If no spread is known, they keep their order."""
        addends, spreads = [], self.spreads
        for column, weight in terms:
            name, unit = finer.term(column, 1), self.policy.schema.columns[column].feature.unit
            spread = 1 if spreads is None else spreads.item(self.first_node + node, column)
            effect = abs(weight) * spread
            addends.append(Addend(self.number(weight, finer), name, unit, column, effect))
        return addends if spreads is None else sorted(addends, key=lambda one: -one.effect)


def subgraphs(policy: TreePolicy, digits: int = DEFAULT_DIGITS) -> list[Subgraph]:
    found: list[Subgraph] = []
    for part in policy.subpolicies:
        found.append(Subgraph(policy, part, found, digits))
    return found


def signed(number: str, name: str, times: str, minus: str = "-") -> str:
    """An addend with its sign apart, as in `- 2 × speed`. A factor of 1 is left out."""
    size = number.removeprefix(minus)
    product = name if size == "1" and name else size + (name and times + name)
    return f"{'+' if size == number else minus} {product}"
