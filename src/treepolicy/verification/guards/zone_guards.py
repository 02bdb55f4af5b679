"""The guards of one graph, for claims with fixed bounds on the action.

Where the claims leave one action, a guard on top takes it. Where they leave several, the policy
chooses, and a guard just before a leaf turns a forbidden action into the nearest allowed one. Such
a zone can be given a constant action instead, which takes fewer terms.

Under a mask any action may be forced, so there a guard only reorders a leaf's preferences.
"""

import itertools
from bisect import bisect_left
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treepolicy.language.conditions import scaled
from treepolicy.policy import Floats, TreePolicy
from treepolicy.policy.graph import Node, split_node
from treepolicy.policy.notes import carried
from treepolicy.policy.preferences import shorten_preferences
from treepolicy.verification.guards.action_cells import Repair
from treepolicy.verification.guards.diagrams import Diagram, Leaf, RuleBuilder
from treepolicy.verification.guards.partition import UNREACHED, Partition, Zone
from treepolicy.verification.proofs.cleaning import (
    act_alike,
    clean_within,
    every_input,
    regions_at_leaves,
)
from treepolicy.verification.proofs.regions import Region


class ZoneGuards:
    """`Guards` describes the methods. Each policy here decides just the partition's heads.

    `chosen` has the constant of each zone that was given one.
    """

    def __init__(self, partition: Partition, chosen: Mapping[Zone, Any]) -> None:
        self.partition, self._cells, self._schema = partition, partition.cells, partition.schema
        self.chosen = {zone: values for zone, values in chosen.items() if values is not None}
        only = {zone: self._cells.only(zone.allowed) for zone in partition.zones}
        self._constants = {zone: only[zone] for zone in only if zone.is_forced} | self.chosen
        limited = (zone for zone in only if zone.allowed != self._cells.everything)
        self._open = [zone for zone in limited if not only[zone] and not self._schema.masked]
        self._leaf_guards: dict[tuple[int, ...], Diagram] = {}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ZoneGuards) and self.chosen == other.chosen

    def __hash__(self) -> int:
        return hash(frozenset(self.chosen.items()))

    def apply(self, policy: TreePolicy) -> TreePolicy:
        builder, top = RuleBuilder(policy), self._top

        def onward(values: Any) -> Node:
            if values is None:
                guard = self._reordered if self._schema.masked else self._repaired
                return builder.own_rules(partial(guard, builder))
            # A lone leaf has no split to name its claims.
            note = "" if top.graph.n_splits else top.notes.get(0, "")
            return builder.leaf(tuple(((), value + 0.0) for value in values), note)

        guarded = builder.policy(top.copy(onward))
        if self._schema.masked:
            return replace(guarded, graph=shorten_preferences(guarded.graph))
        return guarded

    def is_free(self, x: Floats) -> NDArray[np.bool_]:
        graph, free = self._top.graph, np.zeros(len(x), dtype=np.bool_)
        at_leaves = graph.rows_at_nodes(x)[graph.n_splits :]
        for rows, label in zip(at_leaves, self._top.labels, strict=True):
            free[rows] = label is None
        return free

    def variants(self) -> list["ZoneGuards"]:
        others = (
            self._choosing(zone, values)
            for zone in self._open
            for values in (None, *self._cells.constants(zone.allowed))
            if values != self.chosen.get(zone)
        )
        return [guards for guards in others if len(guards._constants) < len(self.partition.zones)]

    def closest_to(self, policy: TreePolicy) -> "ZoneGuards":
        best = ZoneGuards(self.partition, {})
        guarded, zones = best.apply(policy), self.partition.diagram(lambda zone: zone)
        for zone in best._open:
            regions = self._regions(zones, zone)
            if regions and not (there := clean_within(guarded, regions).graph).n_terms:
                other = best._choosing(zone, tuple(there.leaf_biases[0].tolist()))
                best = min(other, best, key=lambda one: one.apply(one.strip(policy)).n_terms)
        return best

    def on(self, partition: Partition) -> "ZoneGuards":
        """For the same claims on another schema, with those constants that are allowed there."""
        new, chosen = ZoneGuards(partition, {}), {}
        for zone in self.chosen.keys() & new._open:
            axes = list(zip(new._cells.axes, self._cells.axes, self.chosen[zone], strict=True))
            values = tuple(axis.value_for(old.action(value)) for axis, old, value in axes)
            intervals = map(bisect_left, (axis.cuts for axis in new._cells.axes), values)
            if zone.allowed >> new._cells.number_of[tuple(intervals)] & 1:
                chosen[zone] = values
        return ZoneGuards(partition, chosen)

    def strip(self, policy: TreePolicy) -> TreePolicy:
        free = self._regions(self._top, None)
        return self.without_needless(clean_within(policy, free), self.apply) if free else policy

    def without_needless(
        self, policy: TreePolicy, as_played: Callable[[TreePolicy], TreePolicy] = lambda same: same
    ) -> TreePolicy:
        """Bypass splits like those of guards for as long as no action changes."""
        if not self.partition.is_one_block:
            return policy  # Each trial would follow every path through all the guards.
        acts_as_before = act_alike(as_played(policy).graph, every_input(self._schema))
        sums = {terms for equations in policy.graph.leaves.equations for terms, _ in equations}
        sums |= {scaled(terms, -1) for terms in sums}
        tests = set(self.partition.tests.values())
        # From the leaves up, so that of two equal guards the one on top stays.
        waiting = list(range(policy.graph.n_splits))
        while waiting:
            terms, threshold, *children = policy.graph.splits[split := waiting.pop()]
            for child in children if terms in sums or (terms, threshold) in tests else ():
                graph = policy.graph.redirect({split: child})
                smaller = replace(policy, graph=graph, notes=carried(policy.notes, graph))
                if acts_as_before(as_played(smaller).graph):
                    renumbered = {old: new for new, old in enumerate(graph.origins.tolist())}
                    policy, waiting = smaller, [renumbered[n] for n in waiting if n in renumbered]
                    break
        return policy

    @cached_property
    def _top(self) -> Diagram:
        return self.partition.diagram(self._constants.get)

    def _choosing(self, zone: Zone, values: Repair | None) -> "ZoneGuards":
        return ZoneGuards(self.partition, self.chosen | {zone: values})

    def _regions(self, diagram: Diagram, label: Hashable) -> list[Region]:
        at_leaves = regions_at_leaves(diagram.graph, every_input(self._schema))
        return dict(zip(diagram.labels, at_leaves, strict=True)).get(label, [])

    def _before_leaf(self, cells: tuple[int, ...]) -> Diagram:
        """For a leaf whose actions fall in these cells, or under a mask come in this order.

        Its labels hold a repair for each cell, or another order.
        """

        def label(zone: Zone) -> Hashable:
            if self._schema.masked:
                order = tuple(sorted(cells, key=zone.rank))
                return None if order == cells else order
            if zone in self._constants:
                return UNREACHED
            repairs = tuple(self._cells.repair(cell, zone.allowed) for cell in cells)
            return repairs if any(repairs) else None

        if cells not in self._leaf_guards:
            self._leaf_guards[cells] = self.partition.diagram(label)
        return self._leaf_guards[cells]

    def _reordered(self, builder: RuleBuilder, leaf: Leaf) -> Node:
        def onward(order: Any) -> Node:
            return builder.leaf(tuple(((), k) for k in order), "") if order else builder.leaf(leaf)

        return self._before_leaf(tuple(int(k) for _, k in leaf)).copy(onward)

    def _repaired(self, builder: RuleBuilder, leaf: Leaf) -> Node:
        axes = self._cells.axes
        reached = [
            range(len(axis.edges)) if terms else [bisect_left(axis.cuts, bias)]
            for axis, (terms, bias) in zip(axes, leaf, strict=True)
        ]
        cells = tuple(self._cells.number_of[one] for one in itertools.product(*reached))
        guard = self._before_leaf(cells)

        def bounded(repairs: Sequence[Any], note: str, output: int = 0) -> Node:
            """Splits on the leaf's own sums, one output after another, that lead to its repairs."""
            if output == len(axes):
                if repairs[0] is None:
                    return builder.leaf(leaf)
                pairs = zip(leaf, repairs[0], strict=True)
                return builder.leaf(tuple(own if y is None else ((), y) for own, y in pairs), "")
            (terms, bias), size = leaf[output], len(repairs) // len(reached[output])
            slices = [repairs[start : start + size] for start in range(0, len(repairs), size)]
            runs = [next(run) for _, run in itertools.groupby(enumerate(slices), lambda at: at[1])]
            node = bounded(runs[-1][1], note, output + 1)
            for (_, below), (interval, above) in reversed(list(itertools.pairwise(runs))):
                lower = bounded(below, note, output + 1)
                moves = (all(r and r[output] is not None for r in side) for side in (below, above))
                sign, threshold = axes[output].boundary(interval, bias, *moves)
                no, yes = (lower, node) if sign > 0 else (node, lower)
                node = split_node(scaled(terms, sign), threshold, no, yes, note)
            return node

        def onward(repairs: Any) -> Node:
            note = guard.notes.get(guard.graph.n_splits + guard.labels.index(repairs), "")
            return bounded(repairs, note) if repairs else builder.leaf(leaf)

        return guard.copy(onward)
