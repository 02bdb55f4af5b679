"""What a learner accepts: limits on size, and a graph to continue from."""

from numbers import Integral

from treepolicy.errors import InputError
from treepolicy.learners.samples import Samples
from treepolicy.policy import Graph
from treepolicy.policy.editing import unfold
from treepolicy.policy.graph import MAX_DEPTH, MAX_SPLITS


def size_limits(
    max_splits: int | None, depth: int | None, start: Graph | None, *, default_depth: int
) -> tuple[int, int]:
    """The most splits and the greatest depth. With neither given, `start` keeps its size."""
    for name, value in (("max_splits", max_splits), ("depth", depth)):
        if value is not None and not (isinstance(value, Integral) and int(value) >= 0):
            raise InputError(f"{name} must be a whole number, 0 or more, not {value!r}.")
    if max_splits is None and depth is None:
        if start is None:
            depth = default_depth
        else:
            max_splits = unfold(start, max_splits=MAX_SPLITS).n_splits
    depth = MAX_DEPTH if depth is None else min(int(depth), MAX_DEPTH)
    return min(2**depth - 1, MAX_SPLITS if max_splits is None else int(max_splits)), depth


def check_start(start: Graph, samples: Samples, depth: int) -> None:
    n_columns, n_targets = samples.x.shape[1], samples.targets.shape[1]
    n_outputs, chooses = start.leaf_biases.shape[1], bool(start.leaves.preferences[0])
    fits = start.leaf_biases.max() < n_targets if chooses else n_outputs == n_targets
    if not fits or chooses == samples.is_regression or start.n_columns != n_columns:
        kind = "outputs" if samples.is_regression else "classes"
        raise InputError(
            f"The graph to start from was not made for data with {n_columns} columns and "
            f"{n_targets} {kind}. Give it the same kind of data, or start afresh."
        )
    if start.depth > depth:
        raise InputError(
            f"The graph to start from has depth {start.depth}, more than the limit of {depth}. "
            "Raise depth, simplify the graph, or start afresh."
        )


def starting_tree(start: Graph, samples: Samples, max_splits: int, depth: int) -> Graph:
    """`start` as a tree, unless it was made for other data or exceeds the limits."""
    check_start(start, samples, depth)
    tree = unfold(start, max_splits=MAX_SPLITS)
    if tree.n_splits > max_splits:
        raise InputError(
            f"The tree to start from has {tree.n_splits} splits, more than the limit of "
            f"{max_splits}. Raise max_splits, simplify the tree, or start afresh."
        )
    return tree
