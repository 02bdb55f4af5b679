"""Whether two graphs act alike, and which leaves a region reaches."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import reduce

from treepolicy.policy import Graph, Schema
from treepolicy.verification.proofs.arithmetic import EVERYTHING
from treepolicy.verification.proofs.linear_programs import Solver
from treepolicy.verification.proofs.regions import Region

# Past this many steps, a question gets its safe answer.
_MAX_STEPS = 2_000
# Paths multiply in a graph with shared nodes. Past this many at a node, their hull stands in.
MAX_PATHS = 16


def every_input(schema: Schema) -> Region:
    """All that the rules can be given, with flags at 0 or 1 but whatever the declared bounds."""
    columns = [
        c._replace(feature=replace(c.feature, kind="number"))
        if c.feature.clamp or c.feature.kind == "integer"
        else c
        for c in schema.columns
    ]
    return Region.of(columns, (c.feature.clamp or EVERYTHING for c in columns), flags=True)


def act_alike(first: Graph, second: Graph, region: Region, solver: Solver) -> bool:
    """True only if each input in the region is proved to reach equal leaves in both."""
    contents: dict[Hashable, int] = {}
    ours, theirs = _numbered_by_content(first, contents), _numbered_by_content(second, contents)
    stack = [(0, 0, region)]
    for _ in range(_MAX_STEPS):
        if not stack:
            return True
        one, other, region = stack.pop()
        if ours[one] == theirs[other]:
            continue
        asks = [g.splits[n] if n < g.n_splits else None for g, n in ((first, one), (second, other))]
        if (leading := asks[0] or asks[1]) is None:
            if solver.narrow(region):
                return False
            continue
        for holds in (False, True):
            if part := region.where(*leading[:2], holds):
                one_next, other_next = (
                    (ask[3] if holds else ask[2]) if ask and ask[:2] == leading[:2] else node
                    for ask, node in zip(asks, (one, other), strict=True)
                )
                stack.append((one_next, other_next, part))
    return False


def regions_at_leaves(graph: Graph, start: Iterable[Region]) -> list[list[Region]]:
    """For each leaf, regions that hold every input of `start` which reaches it."""
    arriving: list[list[Region]] = [list(start), *([] for _ in range(graph.n_nodes - 1))]
    for regions, (terms, threshold, no, yes) in zip(arriving, graph.splits, strict=False):
        for region in regions if len(regions) <= MAX_PATHS else [reduce(Region.hull, regions)]:
            arriving[no] += filter(None, [region.where(terms, threshold, False)])
            arriving[yes] += filter(None, [region.where(terms, threshold, True)])
    return arriving[graph.n_splits :]


def _numbered_by_content(graph: Graph, contents: dict[Hashable, int]) -> list[int]:
    """Equal subgraphs get equal numbers."""
    numbers = [0] * graph.n_nodes
    for node in reversed(range(graph.n_nodes)):
        content: Hashable
        if node < graph.n_splits:
            terms, threshold, no, yes = graph.splits[node]
            content = (terms, threshold, numbers[no], numbers[yes])
        else:
            content = tuple(a[node - graph.n_splits].tobytes() for a in graph.leaves.rule_arrays)
        numbers[node] = contents.setdefault(content, len(contents))
    return numbers
