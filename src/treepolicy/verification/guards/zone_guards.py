"""The guards of one graph.

Where the claims leave one action, a guard on top takes it. Where they leave several, the policy
chooses, and a guard just before a leaf turns a forbidden action into the nearest allowed one. Such
a zone can be given a constant action instead, which takes fewer terms.

Under a mask any action may be forced, so there a guard only reorders a leaf's preferences.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treepolicy.policy import Floats, TreePolicy
from treepolicy.policy.notes import carried
from treepolicy.policy.preferences import shorten_preferences
from treepolicy.verification.guards.action_cells import Repair
from treepolicy.verification.guards.assembly import Assembly
from treepolicy.verification.guards.diagrams import UNREACHED, Diagram
from treepolicy.verification.guards.partition import Partition, Zone
from treepolicy.verification.proofs.cleaning import clean_within
from treepolicy.verification.proofs.equivalence import (
    act_alike,
    every_input,
    regions_at_leaves,
)
from treepolicy.verification.proofs.linear_programs import Solver
from treepolicy.verification.proofs.regions import Region


class ZoneGuards:
    """`Guards` describes the methods. Each policy here has the partition's schema.

    `chosen` has the constant of each zone that was given one.
    """

    def __init__(self, partition: Partition, chosen: Mapping[Zone, Repair]) -> None:
        self._partition, self.chosen, self._schema = partition, dict(chosen), partition.schema
        cells, zones = partition.cells, partition.zones
        forced = {zone: cells.only(zone.allowed) if zone.is_forced else None for zone in zones}
        self._constants = forced | self.chosen
        limited = (zone for zone in zones if zone.allowed != cells.everything)
        self._open = [z for z in limited if not self._schema.masked and not cells.only(z.allowed)]
        self._leaf_guards: dict[tuple[int, ...], Diagram] = {}

    def apply(self, policy: TreePolicy) -> TreePolicy:
        graph, notes = Assembly(policy, self._partition.cells, self._before_leaf).behind(self._top)
        graph = shorten_preferences(graph) if self._schema.masked else graph
        return TreePolicy(graph, self._schema, notes=notes)

    def override(self, x: Sequence[float], row: Floats, mask: Any = None) -> Floats:
        cells, zones = self._partition.cells, self._zones
        zone: Any = zones.labels[zones.graph.leaf_of(x)]
        if zone is None:
            return row
        if self._schema.masked:
            # Of the allowed actions that break the fewest claims, the nearest.
            own, classes = cells.cell_of(row), list(range(cells.shape[0]))
            if mask is not None:
                classes = np.flatnonzero(self._schema.actions.allowed(mask)).tolist()
            return cells.repaired(row, (min(classes, key=lambda k: (zone.rank(k), abs(k - own))),))
        repair = self._constants[zone] or cells.repair(cells.cell_of(row), zone.allowed)
        return row if repair is None else cells.repaired(row, repair)

    def is_free(self, x: Floats) -> NDArray[np.bool_]:
        graph, free = self._top.graph, np.zeros(len(x), dtype=np.bool_)
        at_leaves = graph.rows_at_nodes(x)[graph.n_splits :]
        for rows, label in zip(at_leaves, self._top.labels, strict=True):
            free[rows] = label is None
        return free

    def variants(self) -> list["ZoneGuards"]:
        others = (
            self._choosing(zone, choice)
            for zone in self._open
            for choice in (None, *self._partition.cells.constants(zone.allowed))
            if choice != self.chosen.get(zone)
        )
        return [guards for guards in others if None in guards._constants.values()]

    def closest_to(self, policy: TreePolicy) -> "ZoneGuards":
        best, solver = ZoneGuards(self._partition, {}), Solver()
        graph = best.apply(policy).graph
        for zone in best._open:
            arriving = enumerate(regions_at_leaves(graph, self._regions(self._zones, zone)))
            leaves = [leaf for leaf, regions in arriving if any(map(solver.narrow, regions))]
            if len(leaves) == 1 and not graph.magnitudes[graph.n_splits + leaves[0]].any():
                other = best._choosing(zone, tuple(graph.leaf_biases[leaves[0]].tolist()))
                if other._n_terms(policy) <= best._n_terms(policy):
                    best = other
        return best

    def choosing_as(self, other: "ZoneGuards") -> "ZoneGuards":
        """With the constants of guards for another schema, where they are allowed here."""
        cells, chosen = self._partition.cells, {}
        for zone in other.chosen.keys() & self._open:
            row = other._partition.cells.repaired(np.zeros(len(cells.shape)), other.chosen[zone])
            values = cells.values_for(row)
            if zone.allowed >> cells.cell_of(cells.repaired(row, values)) & 1:
                chosen[zone] = values
        return ZoneGuards(self._partition, chosen)

    def strip(self, policy: TreePolicy) -> TreePolicy:
        free = self._regions(self._top, None)
        return self._without_needless(clean_within(policy, free), self.apply) if free else policy

    def without_needless_guards(self, guarded: TreePolicy) -> TreePolicy:
        return self._without_needless(guarded, lambda same: same)

    @cached_property
    def _top(self) -> Diagram:
        return self._partition.diagram(self._constants.get)

    @cached_property
    def _zones(self) -> Diagram:
        everything = self._partition.cells.everything
        return self._partition.diagram(lambda zone: None if zone.allowed == everything else zone)

    def _regions(self, diagram: Diagram, label: Hashable) -> list[Region]:
        at_leaves = regions_at_leaves(diagram.graph, [every_input(self._schema)])
        return dict(zip(diagram.labels, at_leaves, strict=True)).get(label, [])

    def _before_leaf(self, cells: tuple[int, ...]) -> Diagram:
        """For a leaf whose actions fall in these cells, or under a mask come in this order."""

        def label(zone: Zone) -> Hashable:
            if self._schema.masked:
                order = tuple(sorted(cells, key=zone.rank))
                return None if order == cells else order
            if self._constants[zone] is not None:
                return UNREACHED
            repairs = tuple(self._partition.cells.repair(cell, zone.allowed) for cell in cells)
            return None if all(repair is None for repair in repairs) else repairs

        if cells not in self._leaf_guards:
            self._leaf_guards[cells] = self._partition.diagram(label)
        return self._leaf_guards[cells]

    def _choosing(self, zone: Zone, choice: Repair | None) -> "ZoneGuards":
        chosen = self.chosen | {zone: choice}
        return ZoneGuards(self._partition, {z: c for z, c in chosen.items() if c is not None})

    def _n_terms(self, policy: TreePolicy) -> int:
        return self.apply(self.strip(policy)).n_terms

    def _without_needless(
        self, policy: TreePolicy, as_played: Callable[[TreePolicy], TreePolicy]
    ) -> TreePolicy:
        """Bypass splits like those of guards for as long as no action changes."""
        if not self._partition.is_one_block:
            return policy  # Each trial would follow every path through all the guards.
        played, region, solver = as_played(policy).graph, every_input(self._schema), Solver()
        sums = {terms for equations in policy.graph.leaves.equations for terms, _ in equations}
        sums |= {tuple((column, -weight) for column, weight in terms) for terms in sums}
        tests = set(self._partition.tests.values())
        # From the leaves up, so that of two equal guards the one on top stays.
        waiting = list(range(policy.graph.n_splits))
        while waiting:
            terms, threshold, *children = policy.graph.splits[split := waiting.pop()]
            for child in children if terms in sums or (terms, threshold) in tests else ():
                graph = policy.graph.redirect({split: child})
                smaller = replace(policy, graph=graph, notes=carried(policy.notes, graph))
                if act_alike(played, as_played(smaller).graph, region, solver):
                    renumbered = {old: new for new, old in enumerate(graph.origins.tolist())}
                    policy, waiting = smaller, [renumbered[n] for n in waiting if n in renumbered]
                    break
        return policy
