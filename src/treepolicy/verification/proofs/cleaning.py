"""Exact simplification: what can go without changing the action for any input."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import reduce

from treepolicy.policy import NO, YES, Graph, Schema, TreePolicy
from treepolicy.policy.arithmetic import EVERYTHING
from treepolicy.policy.editing import merge_duplicates
from treepolicy.policy.notes import carried
from treepolicy.verification.proofs.forms import from_heads
from treepolicy.verification.proofs.linear_programs import Solver
from treepolicy.verification.proofs.regions import Region

# Past this many steps, two graphs count as different.
_MAX_STEPS = 2_000
# Paths multiply in a graph with shared nodes. Past this many at a node, their hull stands in.
_MAX_PATHS = 16


def clean(policy: TreePolicy) -> TreePolicy:
    """Remove unreachable branches, redundant splits and duplicate subgraphs.

    Declared bounds are not relied on, since nothing enforces them; clamps and categories are.
    A signal is taken to be any number.
    A branch that only rounding can reach stays. Only a sum that overflows can tell the difference.
    """
    everywhere = [every_input(policy.schema, flags=False)]
    return from_heads([clean_within(part, everywhere) for part in policy.subpolicies], policy)


def every_input(schema: Schema, *, flags: bool = True) -> Region:
    """All that the rules can be given, whatever the declared bounds. If `flags`, each is 0 or 1."""
    features = [column.feature for column in schema.columns]
    plain = [i for i, f in enumerate(features) if f.clamp or f.kind == "integer" or not flags]
    return Region.of(schema.columns, (f.clamp or EVERYTHING for f in features), set(plain))


def clean_within(policy: TreePolicy, regions: list[Region]) -> TreePolicy:
    """The same for one graph, where only these regions matter. Notes stay on their nodes."""
    graph, notes, solver = policy.graph, policy.notes, Solver()
    while True:
        pruned = graph.redirect(_bypasses(graph, regions, solver))
        cleaned = merge_duplicates(pruned)
        # A note on one of several equal leaves does not describe the leaf that they become.
        is_merged = cleaned.n_parents > pruned.n_parents[cleaned.origins]
        notes = carried(carried(notes, pruned), cleaned)
        notes = {n: note for n, note in notes.items() if n < cleaned.n_splits or not is_merged[n]}
        if cleaned.n_nodes == graph.n_nodes:
            return replace(policy, graph=cleaned, notes=notes)
        graph = cleaned


def _bypasses(graph: Graph, start: list[Region], solver: Solver) -> dict[int, int]:
    """For each needless split, the child that serves. The walk carries the regions down."""

    def sides_of(split: int, regions: list[Region]) -> list[list[Region]]:
        test = graph.splits[split][:2]
        parts = ([one.where(*test, holds) for one in regions] for holds in (False, True))
        return [list(filter(None, map(solver.narrow, side))) for side in parts]

    def all_lead(regions: list[Region], node: int, goal: int) -> bool:
        """Whether the regions would arrive at `goal` anyway, if they were sent to `node`."""
        while graph.n_parents[goal] > 1 and node < min(goal, graph.n_splits):
            no, yes = sides_of(node, regions)
            if no and yes:
                return False
            node = int(graph.children[node, YES if yes else NO])
        return node == goal

    arriving, bypasses = {0: start}, {}
    for split, pair in enumerate(graph.children.tolist()):
        regions = _few(arriving.pop(split, []), _MAX_PATHS * len(start))
        sides = sides_of(split, regions)
        for kept, other in ((NO, YES), (YES, NO)):
            if not sides[other] or all_lead(sides[other], pair[kept], pair[other]):
                bypasses[split] = pair[kept]
                sides[kept], sides[other] = regions, []
                break
        for child, onward in zip(pair, sides, strict=True):
            arriving.setdefault(child, []).extend(onward)
    return bypasses


def regions_at_leaves(graph: Graph, start: Region) -> list[list[Region]]:
    """For each leaf, regions that hold every input of `start` which reaches it."""
    arriving: list[list[Region]] = [[start], *([] for _ in range(graph.n_nodes - 1))]
    for regions, (terms, threshold, no, yes) in zip(arriving, graph.splits, strict=False):
        for region in _few(regions, _MAX_PATHS):
            arriving[no] += filter(None, [region.where(terms, threshold, False)])
            arriving[yes] += filter(None, [region.where(terms, threshold, True)])
    return arriving[graph.n_splits :]


def _few(regions: list[Region], most: int) -> list[Region]:
    return regions if len(regions) <= most else [reduce(Region.hull, regions)]


def act_alike(first: Graph, start: Region) -> Callable[[Graph], bool]:
    """A test that another graph passes only if all of `start` is proved to reach equal leaves."""
    contents: dict[Hashable, int] = {}
    ours, solver = _numbered_by_content(first, contents), Solver()

    def is_alike(second: Graph) -> bool:
        theirs, stack = _numbered_by_content(second, contents), [(0, 0, start)]
        for _ in range(_MAX_STEPS):
            if not stack:
                return True
            one, other, region = stack.pop()
            if ours[one] == theirs[other]:
                continue
            asks = [*first.splits[one : one + 1], *second.splits[other : other + 1]]
            if not asks and solver.narrow(region):
                return False
            for side in (NO, YES) if asks else ():
                if part := region.where(*(test := asks[0][:2]), side == YES):
                    nodes = _past(first, one, test, side), _past(second, other, test, side)
                    stack.append((*nodes, part))
        return False

    return is_alike


def _past(graph: Graph, node: int, test: Hashable, side: int) -> int:
    """Its child on that side if the node asks this test, and else the node itself."""
    asks_it = node < graph.n_splits and graph.splits[node][:2] == test
    return graph.children.item(node, side) if asks_it else node


def _numbered_by_content(graph: Graph, contents: dict[Hashable, int]) -> list[int]:
    """Equal subgraphs get equal numbers."""
    leaves = map(graph.leaf_content, range(graph.n_leaves))
    numbers = [0] * graph.n_splits + [contents.setdefault(leaf, len(contents)) for leaf in leaves]
    for split, (*test, no, yes) in reversed(list(enumerate(graph.splits))):
        numbers[split] = contents.setdefault((*test, numbers[no], numbers[yes]), len(contents))
    return numbers
