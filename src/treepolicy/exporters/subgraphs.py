"""A policy's graphs as pictures and pages number them: one graph after another."""

import re
from dataclasses import dataclass

from treepolicy.policy import ClassLeaves, DiscreteActions, Graph, TreePolicy


@dataclass(frozen=True)
class Subgraph:
    """`title` names the actuators that it decides, and is empty if it is the only graph."""

    policy: TreePolicy
    title: str = ""
    first_split: int = 0
    first_leaf: int = 0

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

    def choices(self, leaf: int) -> list[str]:
        """What a leaf chooses. Where there are several actuators, each stands under its name."""
        leaves, actions = self.graph.leaves, self.policy.schema.actions
        if isinstance(leaves, ClassLeaves):
            listed = ", else ".join(self.preferences(leaf))
            return [f"{self.title} = {listed}" if self.title else listed]
        return [
            f"{head.name} = {head.names[int(leaves.biases[leaf, own.start])]}"
            for head, own in zip(actions.heads, actions.slices, strict=True)
            if isinstance(head, DiscreteActions)
        ]

    def is_guard(self, node: int) -> bool:
        """Whether the node's note is the title or the text of a claim that the policy records."""
        return any(
            line == name or re.match(rf"""["'“‘]?{re.escape(name)}["'”’]?\s*:""", line)
            for name in self.policy.notes.get(node, "").splitlines()
            for line in self.policy.provenance.requirements
        )


def subgraphs(policy: TreePolicy) -> list[Subgraph]:
    found, n_splits, n_leaves = [], 0, 0
    for part in policy.subpolicies:
        title = "" if part is policy else ", ".join(part.schema.actions.output_names)
        found.append(Subgraph(part, title, n_splits, n_leaves))
        n_splits, n_leaves = n_splits + part.n_splits, n_leaves + part.graph.n_leaves
    return found
