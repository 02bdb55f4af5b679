"""Guards: rules around a learned policy that make claims hold, whatever it has learned.

Where the claims leave one action, a guard on top takes it. Where they leave several, the policy
chooses, and a guard just before a leaf turns a forbidden action into the nearest allowed one. Such
a zone can be given a constant action instead, which takes fewer terms.
"""

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treepolicy.analysis.claims import Claim
from treepolicy.analysis.cleaning import clean, clean_within
from treepolicy.analysis.equivalence import act_alike, every_input, leaves_reached
from treepolicy.analysis.linear_programs import Solver
from treepolicy.analysis.proving import prove
from treepolicy.analysis.verdicts import Verdict
from treepolicy.errors import PolicyError
from treepolicy.graph import Floats, Schema, TreePolicy
from treepolicy.graph.rules.notes import carried
from treepolicy.requirements.action_cells import Repair
from treepolicy.requirements.assembly import Assembly
from treepolicy.requirements.diagrams import UNREACHED, Diagram, separate
from treepolicy.requirements.partition import Partition, Zone


class Guards:
    """False if there is no claim. Each `x` is an observation as `guards.schema` encodes it.

    That schema, like a guarded policy's, lacks any clamp that would hide what a claim reads. A
    policy may have other clamps, or another output rule, than the schema that was given.
    """

    def __init__(self, partition: Partition, chosen: Mapping[Zone, Repair]) -> None:
        self._partition, self._chosen = partition, dict(chosen)
        self.claims, self.schema = partition.claims, partition.schema
        only = {zone: partition.cells.only(zone.allowed) for zone in partition.zones}
        self._open = [zone for zone in partition.zones if zone.claims and only[zone] is None]
        self._constants = only | self._chosen
        self._leaf_guards: dict[tuple[int, ...], Diagram] = {}
        self._adapted: dict[Schema, Guards] = {}

    @classmethod
    def of(cls, claims: Sequence[Claim], schema: Schema) -> "Guards":
        """Refuses claims that leave no action for some observation within the bounds."""
        return cls(Partition(claims, schema), {})

    def __bool__(self) -> bool:
        return bool(self.claims)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Guards) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def apply(self, policy: TreePolicy) -> TreePolicy:
        """The policy behind the guards, with each guard's claim in its notes."""
        if not self:
            return policy
        guards = self._for(policy.schema)
        assembly = Assembly(policy, guards._partition.cells, guards._before_leaf)
        graph, notes = assembly.behind(guards._top)
        return TreePolicy(graph, guards.schema, policy.provenance, notes)

    def override(self, x: Sequence[float], action: Any) -> Any:
        """What the guarded policy does where the policy alone takes this environment's action."""
        partition, zones = self._partition, self._zones
        zone: Any = zones.labels[zones.graph.leaf_of(x)]
        if zone is None:
            return action
        repair = self._constants[zone]
        if repair is None:
            repair = partition.repair(partition.cells.cell_of(action), zone)
        return action if repair is None else partition.cells.repaired(action, repair)

    def is_free(self, x: Floats) -> NDArray[np.bool_]:
        """For each row, whether the policy's own choice matters."""
        graph, free = self._top.graph, np.zeros(len(x), dtype=np.bool_)
        at_leaves = graph.rows_at_nodes(x)[graph.n_splits :]
        for rows, label in zip(at_leaves, self._top.labels, strict=True):
            free[rows] = label is None
        return free

    def variants(self) -> list["Guards"]:
        """The guards that differ in one zone with several actions: a constant, or the policy."""
        others = (
            self._choosing(zone, choice)
            for zone in self._open
            for choice in (None, *self._partition.cells.constants(zone.allowed))
            if choice != self._chosen.get(zone)
        )
        return [guards for guards in others if None in guards._constants.values()]

    def closest_to(self, policy: TreePolicy) -> "Guards":
        """With a constant in each zone where the policy has one, and its own choice elsewhere."""
        partition = self._for(policy.schema)._partition
        best, solver = Guards(partition, {}), Solver()
        graph = best.apply(policy).graph
        for zone in best._open:
            regions = [piece.region for piece in partition.pieces if piece.zone == zone]
            leaves = list(itertools.islice(leaves_reached(graph, regions, solver), 2))
            if len(leaves) == 1 and not graph.magnitudes[graph.n_splits + leaves[0]].any():
                output = graph.leaves.output(leaves[0], ())
                other = best._choosing(zone, output if isinstance(output, int) else tuple(output))
                if other._n_terms(policy) <= best._n_terms(policy):
                    best = other
        return best

    def strip(self, policy: TreePolicy) -> TreePolicy:
        """The policy without the rules that the guards make needless; guarded, it acts the same."""
        guards = self._for(policy.schema)
        pieces = guards._partition.pieces
        free = [piece.region for piece in pieces if guards._constants[piece.zone] is None]
        if not self or not free:
            return policy
        policy = clean_within(replace(policy, schema=guards.schema), free)
        return guards._without_needless(policy, guards.apply)

    def finish(self, policy: TreePolicy) -> TreePolicy:
        """The guarded policy as it is saved, with every claim proved.

        A guard goes only if no action changes and every claim stays proved without it.
        """
        if not self:
            return policy
        guards = self._for(policy.schema)
        guarded = guards.apply(guards.strip(policy))
        lean = guards._without_needless(guarded, lambda same: same)
        for candidate in (clean(lean), lean, guarded):
            if (verdict := self._unproved(candidate)) is None:
                return candidate
        raise PolicyError(f"A claim is not proved for the guarded policy:\n{verdict}")

    @property
    def _identity(self) -> Hashable:
        return self.claims, self.schema, frozenset(self._chosen.items())

    @cached_property
    def _top(self) -> Diagram:
        return separate(self._partition, self._partition.labelled(self._constants.get))

    @cached_property
    def _zones(self) -> Diagram:
        labels = self._partition.labelled(lambda zone: zone if zone.claims else None)
        return separate(self._partition, labels)

    def _before_leaf(self, cells: tuple[int, ...]) -> Diagram:
        def label(zone: Zone) -> Hashable:
            if self._constants[zone] is not None:
                return UNREACHED
            repairs = tuple(self._partition.repair(cell, zone) for cell in cells)
            return None if all(repair is None for repair in repairs) else repairs

        if cells not in self._leaf_guards:
            self._leaf_guards[cells] = separate(self._partition, self._partition.labelled(label))
        return self._leaf_guards[cells]

    def _choosing(self, zone: Zone, choice: Repair | None) -> "Guards":
        chosen = self._chosen | {zone: choice}
        return Guards(self._partition, {z: c for z, c in chosen.items() if c is not None})

    def _for(self, schema: Schema) -> "Guards":
        """These guards for a policy with other clamps, or another output rule."""
        if schema is self.schema or schema == self.schema:
            return self
        if schema not in self._adapted:
            partition, chosen = Partition(self.claims, schema), {}
            for zone in self._chosen.keys() & partition.zones:
                output = partition.cells.output_for(self.schema.actions.decode(self._chosen[zone]))
                if zone.allowed >> partition.cells.cell_of(schema.actions.decode(output)) & 1:
                    chosen[zone] = output
            self._adapted[schema] = Guards(partition, chosen)
        return self._adapted[schema]

    def _n_terms(self, policy: TreePolicy) -> int:
        return self.apply(self.strip(policy)).n_terms

    def _unproved(self, policy: TreePolicy) -> Verdict | None:
        verdicts = (prove(policy, claim) for claim in self.claims)
        return next((v for v in verdicts if not v.is_kept), None)

    def _without_needless(
        self, policy: TreePolicy, as_played: Callable[[TreePolicy], TreePolicy]
    ) -> TreePolicy:
        """Bypass splits like those of guards for as long as no action changes."""
        played, region, solver = as_played(policy).graph, every_input(self.schema), Solver()
        while True:
            for smaller in self._bypasses(policy):
                if act_alike(played, as_played(smaller).graph, region, solver):
                    policy = smaller
                    break
            else:
                return policy

    def _bypasses(self, policy: TreePolicy) -> Iterator[TreePolicy]:
        """From the leaves up, so that of two equal guards the one on top stays."""
        graph = policy.graph
        sums = {terms for equations in graph.leaves.equations for terms, _ in equations}
        sums |= {tuple((column, -weight) for column, weight in terms) for terms in sums}
        for split in reversed(range(graph.n_splits)):
            terms, threshold, no, yes = graph.splits[split]
            if terms in sums or (terms, threshold) in self._partition.tests:
                for child in (no, yes):
                    smaller = graph.redirect({split: child})
                    yield replace(policy, graph=smaller, notes=carried(policy.notes, smaller))
