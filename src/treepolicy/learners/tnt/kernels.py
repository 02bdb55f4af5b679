"""The loops over rows, compiled.

A *key* holds a row's number in its low half and the rank of the row's value in its high half.
Sorting keys sorts rows, and a tie shows without a look at the data. `keys` is (columns, rows).
"""

import numpy as np
from numpy.typing import NDArray

from treepolicy.policy import Floats, Ints
from treepolicy.policy.jit import jit

RANK_SHIFT = 32
ROW_MASK = 2**RANK_SHIFT - 1

LEAF, OBLIQUE = -1, -2

# Scores this close count as equal, so that the first wins whatever the order of the sums.
TOLERANCE = 1e-10


@jit()
def keep_rows(keys: Ints, rows: Ints, marks: NDArray[np.uint8]) -> Ints:
    """The keys of `rows`, in their present order. `marks` is scratch space, all zero."""
    for row in rows:
        marks[row] = 1
    kept = np.empty(len(keys) * len(rows) + 1, np.int64)
    count = np.uint64(0)
    for key in keys.ravel():
        kept[count] = key  # Writing always and advancing sometimes spares a branch.
        count += marks[key & ROW_MASK]
    for row in rows:
        marks[row] = 0
    return kept[:-1].reshape(len(keys), len(rows))


@jit(error_model="numpy")
def moments(rows: Ints, weights: Floats, targets: Floats) -> tuple[Floats, float]:
    """The mean target, and the squared error around it: for classes, the Gini impurity."""
    sums = np.zeros(targets.shape[1])
    total = squares = 0.0
    for row in rows:
        total += weights[row]
        for output in range(len(sums)):
            sums[output] += weights[row] * targets[row, output]
            squares += weights[row] * targets[row, output] ** 2
    for output in range(len(sums)):
        sums[output] /= total
        squares -= total * sums[output] ** 2
    return sums, squares


@jit(error_model="numpy")
def least_squares_cut(
    keys: Ints, weights: Floats, targets: Floats, min_rows: int
) -> tuple[float, int, int]:
    """The best cut's score, its column, and how many rows lie below it: 0 if there is no cut."""
    n_rows, n_outputs = keys.shape[1], targets.shape[1]
    sums, sums_below = np.zeros(n_outputs), np.zeros(n_outputs)
    total = 0.0
    for key in keys[0]:
        row = key & ROW_MASK
        total += weights[row]
        for output in range(n_outputs):
            sums[output] += weights[row] * targets[row, output]
    best = (-1.0, 0, 0)
    for column in range(len(keys)):
        below = sums_below[:] = 0.0
        for count in range(1, n_rows - min_rows + 1):
            key = keys[column, count - 1]
            row = key & ROW_MASK
            below += weights[row]
            for output in range(n_outputs):
                sums_below[output] += weights[row] * targets[row, output]
            if (key ^ keys[column, count]) <= ROW_MASK or count < min_rows:
                continue
            low = high = 0.0
            for output in range(n_outputs):
                low += sums_below[output] ** 2
                high += (sums[output] - sums_below[output]) ** 2
            score = low / below + high / max(total - below, TOLERANCE * total)
            if score > best[0] * (1 + TOLERANCE):
                best = (score, column, count)
    return best


@jit()
def side_totals(rows: Ints, advantages: Floats) -> tuple[float, float]:
    """What is lost by sending all of `rows` to `no`, and by sending them all to `yes`."""
    on_no = on_yes = 0.0
    for row in rows:
        on_no += max(advantages[row], 0.0)
        on_yes += max(-advantages[row], 0.0)
    return on_no, on_yes


@jit(error_model="numpy")
def side_cut(keys: Ints, advantages: Floats, by_error: bool) -> tuple[float, int, int]:
    """As `least_squares_cut`, for rows whose sign is their class and whose size their weight."""
    total = net = 0.0
    for key in keys[0]:
        net += advantages[key & ROW_MASK]
        total += abs(advantages[key & ROW_MASK])
    best = (-1.0, 0, 0)
    for column in range(len(keys)):
        below = net_below = 0.0
        for count in range(1, keys.shape[1]):
            key = keys[column, count - 1]
            net_below += advantages[key & ROW_MASK]
            below += abs(advantages[key & ROW_MASK])
            if by_error:
                score = abs(net_below) + abs(net - net_below)
            else:
                above = max(total - below, TOLERANCE * total)
                score = (net_below**2 * above + (net - net_below) ** 2 * below) / (below * above)
            if score > best[0] * (1 + TOLERANCE) and (key ^ keys[column, count]) > ROW_MASK:
                best = (score, column, count)
    return best


@jit()
def project(weights: Floats, x: Floats, rows: Ints) -> Floats:
    """Adds left to right, as `walk` and `Graph` do, so that a row takes one path in all three."""
    values = np.zeros(len(rows))
    for index, row in enumerate(rows):
        for column in range(len(weights)):
            values[index] += weights[column] * x[row, column]
    return values


@jit()
def walk(
    columns: Ints,
    weights: Floats,
    thresholds: Floats,
    children: Ints,
    x: Floats,
    rows: Ints,
    start: int,
    stops: tuple[int, int],
) -> Ints:
    """For each row, the first leaf or stop on its way from `start`.

    All rows take a step before any takes the next, so the processor can overlap their steps.
    Unsigned indices spare numba its check for negative ones.
    """
    reached = np.full(len(rows), start)
    moving = np.arange(len(rows)).astype(np.uint64)
    n_moving = 0 if columns[start] == LEAF or start in stops else len(rows)
    while n_moving:
        still_moving = 0
        for place in range(n_moving):
            index = moving[np.uint64(place)]
            node, row = np.uint64(reached[index]), np.uint64(rows[index])
            if columns[node] == OBLIQUE:
                value = 0.0
                for column in range(x.shape[1]):
                    value += weights[node, column] * x[row, column]
            else:
                value = x[row, np.uint64(columns[node])]
            child = reached[index] = children[node, np.uint64(value > thresholds[node])]
            moving[np.uint64(still_moving)] = index
            is_split = columns[np.uint64(child)] != LEAF
            still_moving += is_split & (child != stops[0]) & (child != stops[1])
        n_moving = still_moving
    return reached


@jit()
def squared_errors(maps: Floats, leaves: Ints, x: Floats, targets: Floats, rows: Ints) -> Floats:
    """The error of each row under its leaf's map, which is (outputs, columns and the bias)."""
    errors = np.zeros(len(rows))
    for index, row in enumerate(rows):
        for output in range(targets.shape[1]):
            error = maps[leaves[index], output, -1] - targets[row, output]
            for column in range(x.shape[1]):
                error += maps[leaves[index], output, column] * x[row, column]
            errors[index] += error**2
    return errors
