"""Exact simplification: what can go without changing the action for any input."""

from dataclasses import replace
from functools import reduce

from treepolicy.policy import NO, YES, Graph, TreePolicy
from treepolicy.policy.editing import merge_duplicates
from treepolicy.policy.notes import carried
from treepolicy.verification.proofs.arithmetic import EVERYTHING
from treepolicy.verification.proofs.equivalence import MAX_PATHS
from treepolicy.verification.proofs.forms import from_heads
from treepolicy.verification.proofs.linear_programs import Solver
from treepolicy.verification.proofs.regions import Region


def clean(policy: TreePolicy) -> TreePolicy:
    """Remove unreachable branches, redundant splits and duplicate subgraphs.

    Declared bounds are not relied on, since nothing enforces them; clamps and categories are.
    A signal is taken to be any number.
    A branch that only rounding can reach stays. Only a sum that overflows can tell the difference.
    """
    columns = policy.schema.columns
    everywhere = Region.of(columns, (c.feature.clamp or EVERYTHING for c in columns), flags=False)
    parts = [clean_within(part, [everywhere]) for part in policy.subpolicies]
    return from_heads(parts, policy)


def clean_within(policy: TreePolicy, regions: list[Region]) -> TreePolicy:
    """The same for one graph, where only these regions matter. Notes stay on their nodes."""
    graph, notes, solver = policy.graph, policy.notes, Solver()
    while True:
        pruned = _PruningPass(graph, solver).bypass_needless(regions)
        cleaned = merge_duplicates(pruned)
        # A note on one of several equal leaves does not describe the leaf that they become.
        is_merged = cleaned.n_parents > pruned.n_parents[cleaned.origins]
        notes = carried(carried(notes, pruned), cleaned)
        notes = {n: note for n, note in notes.items() if n < cleaned.n_splits or not is_merged[n]}
        if cleaned.n_nodes == graph.n_nodes:
            return replace(policy, graph=cleaned, notes=notes)
        graph = cleaned


class _PruningPass:
    """One walk from the root down, which carries to each split the regions that reach it."""

    def __init__(self, graph: Graph, solver: Solver) -> None:
        self._graph, self._solver = graph, solver

    def bypass_needless(self, start: list[Region]) -> Graph:
        graph = self._graph
        arriving, bypasses = {0: start}, {}
        for split, pair in enumerate(graph.children.tolist()):
            regions = arriving.pop(split, [])
            if len(regions) > MAX_PATHS * len(start):
                regions = [reduce(Region.hull, regions)]
            sides = [self._side(split, regions, side) for side in (NO, YES)]
            for kept, other in ((NO, YES), (YES, NO)):
                if not sides[other] or self._all_lead(sides[other], pair[kept], pair[other]):
                    bypasses[split] = pair[kept]
                    sides[kept], sides[other] = regions, []
                    break
            for child, onward in zip(pair, sides, strict=True):
                arriving.setdefault(child, []).extend(onward)
        return graph.redirect(bypasses)

    def _side(self, split: int, regions: list[Region], side: int) -> list[Region]:
        terms, threshold, _, _ = self._graph.splits[split]
        parts = (self._solver.narrow(r.where(terms, threshold, side == YES)) for r in regions)
        return [part for part in parts if part is not None]

    def _all_lead(self, regions: list[Region], start: int, goal: int) -> bool:
        """Whether the regions would arrive at `goal` anyway, if they were sent to `start`."""
        if start != goal and self._graph.n_parents[goal] < 2:
            return False
        node = start
        while node < min(goal, self._graph.n_splits):
            no, yes = (self._side(node, regions, side) for side in (NO, YES))
            if no and yes:
                return False
            node = int(self._graph.children[node, YES if yes else NO])
        return node == goal
