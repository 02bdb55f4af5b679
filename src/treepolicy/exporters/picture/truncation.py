"""Chooses the part of a big graph that a picture has room for."""

import heapq
from collections.abc import Sequence

from treepolicy.policy import Graph

_FEWEST_SPLITS, _MOST_SPLITS = 7, 31
_MOST_SPLITS_IF_CUT = 15  # Cut branches all end side by side, so the picture is wide.
_TERMS_ON_A_PAGE = 700


def split_limits(graphs: Sequence[Graph], max_splits: int | None) -> list[int]:
    """How many splits of each graph to show. The largest are cut first, and none to nothing."""
    if max_splits is None:
        wanted, max_splits = (
            [min(g.n_splits, _readable_splits(g)) for g in graphs],
            2 * _MOST_SPLITS,
        )
    else:
        wanted = [graph.n_splits for graph in graphs]
    fitting = (
        most for most in range(max_splits, 0, -1) if sum(min(n, most) for n in wanted) <= max_splits
    )
    most = next(fitting, 1)
    return [min(n, most) for n in wanted]


def _readable_splits(graph: Graph) -> int:
    """How many splits fit on a page: fewer, the more terms they and their leaves hold."""
    fitting = _TERMS_ON_A_PAGE * graph.n_splits // max(graph.n_terms, 1)
    room = min(max(fitting, _FEWEST_SPLITS), _MOST_SPLITS)
    return room if graph.n_splits <= room else min(room, _MOST_SPLITS_IF_CUT)


def splits_to_show(graph: Graph, visits: Sequence[int] | None, limit: int) -> list[int]:
    """Up to `limit` splits joined to the root: the most visited, or else the nearest to it."""
    shown: set[int] = set()
    frontier = [(0, 0, 0)] if graph.n_splits else []
    while frontier and len(shown) < limit:
        _, depth, split = heapq.heappop(frontier)
        if split not in shown:
            shown.add(split)
            for child in graph.children[split].tolist():
                if child < graph.n_splits:
                    heapq.heappush(frontier, (-visits[child] if visits else 0, depth + 1, child))
    return sorted(shown)


def count_hidden(graph: Graph, start: int, shown: Sequence[int]) -> int:
    """The splits that a box drawn in place of `start` stands for."""
    seen, waiting = set(shown), [start]
    while waiting:
        node = waiting.pop()
        if node < graph.n_splits and node not in seen:
            seen.add(node)
            waiting += graph.children[node].tolist()
    return len(seen) - len(shown)
