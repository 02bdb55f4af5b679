"""Policies that many tests share."""

import numpy as np

from treepolicy.graph import (
    ClassLeaves,
    ContinuousActions,
    DiscreteActions,
    Feature,
    Graph,
    LinearLeaves,
    Provenance,
    Schema,
    TreePolicy,
)

AWKWARD_NAMES = (
    "a<b & c", "<x>", "a&amp;b", "end\\", "C:\\new\\Name", 'say "hi"', "*/", "</script>", "角度 θ",
)  # fmt: skip


def random_graph(rng, n_splits=7, n_columns=4, n_outputs=3, *, linear=False, shared=False):
    """A random topology with sparse splits. With `shared`, some nodes have several parents."""
    slots, children = [], np.zeros((n_splits, 2), dtype=int)
    for split in range(n_splits):
        if split:
            children[slots.pop(rng.integers(len(slots)))] = split
        slots += [(split, 0), (split, 1)]
    for leaf, slot in enumerate(slots):
        is_shared = shared and rng.random() < 0.5
        children[slot] = (
            rng.integers(slot[0] + 1, 2 * n_splits + 1) if is_shared else n_splits + leaf
        )
    weights = rng.normal(size=(n_splits, n_columns)) * (rng.random((n_splits, n_columns)) < 0.6)
    weights[np.arange(n_splits), rng.integers(n_columns, size=n_splits)] = rng.normal(size=n_splits)
    shape = (n_splits + 1, n_outputs, n_columns)
    leaves = (
        LinearLeaves(rng.normal(size=shape) * (rng.random(shape) < 0.7), rng.normal(size=shape[:2]))
        if linear
        else ClassLeaves(rng.integers(n_outputs, size=n_splits + 1))
    )
    return Graph(weights, rng.normal(size=n_splits) * 0.5, children, leaves)


def random_policy(rng, n_splits=7, n_columns=4, n_outputs=3, *, rule=None, shared=False):
    """Discrete, or continuous with the output `rule` and asymmetric bounds."""
    graph = random_graph(rng, n_splits, n_columns, n_outputs, linear=bool(rule), shared=shared)
    names = tuple(f"a{index}" for index in range(n_outputs))
    low = tuple(-1.0 - index for index in range(n_outputs))
    high = tuple(0.5 + 2 * index for index in range(n_outputs))
    actions = ContinuousActions(names, rule, low, high) if rule else DiscreteActions.named(names)
    return TreePolicy(graph, Schema.of_numbers((f"x{i}" for i in range(n_columns)), actions))


def cartpole_policy(weights=(0, 0.1, 1, 0.5)):
    """One split that balances the pole."""
    features = (
        Feature("cart_position", "m", low=-4.8, high=4.8),
        Feature("cart_velocity", "m/s"),
        Feature("pole_angle", "rad", low=-0.42, high=0.42),
        Feature("pole_angular_velocity", "rad/s"),
    )
    schema = Schema(features, DiscreteActions.named(["push_left", "push_right"]))
    graph = Graph([weights], [0], [[1, 2]], ClassLeaves([0, 1]))
    return TreePolicy(graph, schema, Provenance(env="CartPole-v1"))
