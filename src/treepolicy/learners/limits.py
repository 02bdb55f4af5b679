"""How large an oblique tree may be, and whether it can continue from an earlier one."""

from numbers import Integral

from treepolicy.errors import InputError
from treepolicy.graph import ClassLeaves, Graph
from treepolicy.graph.editing import unfold
from treepolicy.graph.structure import MAX_DEPTH, MAX_SPLITS
from treepolicy.learners.samples import Samples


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


def starting_tree(start: Graph, samples: Samples, max_splits: int, depth: int) -> Graph:
    """`start` as a tree, unless it was made for other data or exceeds the limits."""
    n_columns, n_targets = samples.x.shape[1], samples.targets.shape[1]
    if isinstance(start.leaves, ClassLeaves):
        fits = not samples.is_regression and start.leaves.classes.max() < n_targets
    else:
        fits = samples.is_regression and start.leaves.biases.shape[1] == n_targets
    if not fits or start.n_columns != n_columns:
        kind = "outputs" if samples.is_regression else "classes"
        raise InputError(
            f"The tree to start from was not made for data with {n_columns} columns and "
            f"{n_targets} {kind}. Give it the same kind of data, or start afresh."
        )
    tree = unfold(start, max_splits=MAX_SPLITS)
    if tree.n_splits > max_splits or tree.depth > depth:
        raise InputError(
            f"The tree to start from has {tree.n_splits} splits and depth {tree.depth}, more than "
            "was asked for. Raise max_splits or depth, simplify the tree, or start afresh."
        )
    return tree
