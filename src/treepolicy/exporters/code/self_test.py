"""Chooses the inputs that an export's self-test replays on its target."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from treepolicy.graph import Floats, Ints, Schema, TreePolicy

MAX_RECORDED = 32
MAX_BOUNDARIES = 16

# Continuous actions may differ by this, times 1 + their size: libraries round tanh differently.
TOLERANCE = 1e-6

_HALVINGS = 64
_DRAWS = 1_000


def choose_inputs(policy: TreePolicy, recorded: Floats) -> Floats:
    """Recorded rows that reach as many leaves as they can, then pairs of rows on the two sides of
    a boundary. Those are a rounding error apart, so that other arithmetic shows.
    """
    leaves = _leaves(policy, recorded)
    _, first_at_each_leaf = np.unique(leaves, return_index=True)
    spread = np.linspace(0, len(recorded) - 1, MAX_RECORDED).astype(int)
    chosen = np.array(list(dict.fromkeys([*first_at_each_leaf, *spread]))[:MAX_RECORDED])
    starts, ends = recorded[chosen], recorded[np.roll(chosen, 1)]
    is_number = np.array([feature.kind == "number" for feature in policy.schema.features])
    ends = np.where(is_number, ends, starts)
    crossing = np.flatnonzero(_leaves(policy, ends) != leaves[chosen])[:MAX_BOUNDARIES]
    return np.vstack([starts, *_bisect(policy, starts[crossing], ends[crossing])])


def random_inputs(schema: Schema) -> Floats:
    """Rows within the features' bounds, for a policy that has no environment to record from."""
    rng, columns = np.random.default_rng(0), []
    for feature in schema.features:
        low, high = feature.bounds
        if not feature.is_numeric:
            columns.append(rng.integers(int(low), int(high), _DRAWS, endpoint=True) * 1.0)
        elif np.isfinite(high - low):
            columns.append(rng.uniform(low, high, _DRAWS))
        else:
            sizes = 10 ** rng.uniform(-2, 3, _DRAWS)
            columns.append(np.clip(rng.normal(size=_DRAWS) * sizes, low, high))
    inputs = np.column_stack(columns)
    return np.where([f.kind == "integer" for f in schema.features], inputs.round(), inputs)


def expected_actions(policy: TreePolicy, inputs: Floats) -> NDArray[Any]:
    """For each row a discrete action, or a flat row of continuous ones."""
    return policy.schema.actions.as_rows(policy.act_batch(inputs))


def _bisect(policy: TreePolicy, inside: Floats, outside: Floats) -> tuple[Floats, Floats]:
    home = _leaves(policy, inside)
    for _ in range(_HALVINGS):
        middle = inside + (outside - inside) / 2
        stays = (_leaves(policy, middle) == home)[:, None]
        inside, outside = np.where(stays, middle, inside), np.where(stays, outside, middle)
    return inside, outside


def _leaves(policy: TreePolicy, inputs: Floats) -> Ints:
    return policy.graph.route(policy.schema.encode_inputs(inputs))
