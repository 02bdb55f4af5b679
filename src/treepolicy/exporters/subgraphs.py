"""A policy's graphs as pictures and pages number them: one graph after another."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from treepolicy.policy import ClassLeaves, ContinuousActions, Floats, Graph, TreePolicy
from treepolicy.policy.arrays import Terms
from treepolicy.policy.effects import recorded_spreads


class LeafOutput(NamedTuple):
    """What a leaf does with one actuator: a `choice` in words, or else a sum under an output rule.

    `constant` is the action if the sum has no terms.
    """

    name: str
    choice: str = ""
    unit: str = ""
    terms: Terms = ()
    bias: float = 0.0
    constant: float = 0.0
    rule: str = "identity"
    bounds: tuple[float, float] = (-np.inf, np.inf)
    is_whole: bool = False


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

    def preferences(self, leaf: int) -> list[str]:
        """The actions that a leaf lists, best first. A leaf of several outputs lists none."""
        leaves, names = self.graph.leaves, self.policy.schema.actions.names
        return (
            [names[k] for k in leaves.preferences[leaf]] if isinstance(leaves, ClassLeaves) else []
        )

    def outputs(self, leaf: int) -> list[LeafOutput]:
        leaves, actions = self.graph.leaves, self.policy.schema.actions
        if isinstance(leaves, ClassLeaves):
            return [LeafOutput(actions.output_names[0], ", else ".join(self.preferences(leaf)))]
        found = []
        for head, own in zip(actions.heads, actions.slices, strict=True):
            biases = leaves.biases[leaf, own]
            if not isinstance(head, ContinuousActions):
                found.append(LeafOutput(head.name, head.names[int(biases[0])]))
                continue
            for place, (terms, bias) in enumerate(leaves.equations[leaf][own]):
                name, unit = head.names[place], head.units[place] if head.units else ""
                bounds = head.bounds[0].item(place), head.bounds[1].item(place)
                constant = head.apply_rule(biases).item(place)
                found.append(LeafOutput(name, "", unit, terms, bias, constant, head.rule, bounds))
        return found

    def choices(self, leaf: int) -> list[str]:
        """What a leaf chooses. Where there are several actuators, each stands under its name."""
        outputs = self.outputs(leaf)
        is_alone = len(outputs) == 1 and not self.title
        return [f"{one.name} = " * (not is_alone) + one.choice for one in outputs if one.choice]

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


def subgraphs(policy: TreePolicy) -> list[Subgraph]:
    found, n_splits, n_leaves, spreads = [], 0, 0, recorded_spreads(policy)
    for part in policy.subpolicies:
        title = "" if part is policy else ", ".join(part.schema.actions.output_names)
        own = None if spreads is None else spreads[n_splits + n_leaves :]
        found.append(Subgraph(part, title, n_splits, n_leaves, own))
        n_splits, n_leaves = n_splits + part.n_splits, n_leaves + part.graph.n_leaves
    return found
