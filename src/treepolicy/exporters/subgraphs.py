"""A policy's graphs as pictures and pages number them: one graph after another."""

import re
from dataclasses import dataclass

import numpy as np

from treepolicy.policy import Floats, Graph, TreePolicy
from treepolicy.policy.arrays import Terms
from treepolicy.policy.effects import recorded_spreads
from treepolicy.policy.leaves import Answer


@dataclass(frozen=True)
class Subgraph:
    """`title` names the actuators that it decides, and is empty if it is the only graph.

    `spreads` has those of each node and column, if the policy records them.
    """

    policy: TreePolicy
    title: str = ""
    first_split: int = 0
    first_leaf: int = 0
    spreads: Floats | None = None

    @property
    def graph(self) -> Graph:
        return self.policy.graph

    @property
    def first_node(self) -> int:
        return self.first_split + self.first_leaf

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

    def effect(self, node: int, column: int, weight: float) -> float:
        """Or the size of the weight, if no spread is known."""
        return abs(weight) * (1.0 if self.spreads is None else self.spreads.item(node, column))

    def by_effect(self, node: int, terms: Terms) -> Terms:
        """The largest first. If no spread is known, they keep their order."""
        if self.spreads is None:
            return terms
        return tuple(sorted(terms, key=lambda term: -self.effect(node, *term)))

    def is_guard(self, node: int) -> bool:
        """Whether the node's note is the title or the text of a claim that the policy records."""
        return any(
            line == name or re.match(rf"""["'“‘]?{re.escape(name)}["'”’]?\s*:""", line)
            for name in self.policy.notes.get(node, "").splitlines()
            for line in self.policy.provenance.requirements
        )


def constant_of(answer: Answer) -> float:
    """The action that an equation without terms gives, after its output rule."""
    head = answer.output.head
    return head.apply_rule(np.full(head.size, answer.bias)).item(answer.output.place)


def subgraphs(policy: TreePolicy) -> list[Subgraph]:
    found, n_splits, n_leaves, spreads = [], 0, 0, recorded_spreads(policy)
    for part in policy.subpolicies:
        title = "" if part is policy else ", ".join(part.schema.actions.output_names)
        own = None if spreads is None else spreads[n_splits + n_leaves :]
        found.append(Subgraph(part, title, n_splits, n_leaves, own))
        n_splits, n_leaves = n_splits + part.n_splits, n_leaves + part.graph.n_leaves
    return found
