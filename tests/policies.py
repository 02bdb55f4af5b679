"""Policies that many tests share."""

from dataclasses import replace

import numpy as np

from treepolicy.policy import (
    ActionPart,
    ClassLeaves,
    ContinuousActions,
    DiscreteActions,
    Feature,
    Graph,
    LinearLeaves,
    MultiActions,
    ProductGraph,
    Provenance,
    Schema,
    Signal,
    TreePolicy,
)
from treepolicy.policy.arrays import terms_of
from treepolicy.policy.graph import Node, graph_of

AWKWARD_NAMES = (
    "a<b & c", "<x>", "a&amp;b", "end\\", "C:\\new\\Name", 'say "hi"', "*/", "</script>", "角度 θ",
)  # fmt: skip


class GraphBuilder:
    """Builds a graph of classes from dense weights, and keeps even a split with equal sides."""

    def __init__(self, n_columns):
        self._n_columns = n_columns

    def split(self, weights, threshold, *, yes, no):
        terms = terms_of(np.array(weights, float))
        return Node(terms=terms, threshold=threshold, children=(no, yes))

    def class_leaf(self, index):
        return Node(classes=[index])

    def build(self, root):
        return graph_of(root, self._n_columns)[0]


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


# Every operation, on the features x0 to x3 and the action's first number.
EVERY_SIGNAL = (
    Signal("gap", "x0 - 0.5 * x1 / 3"),
    Signal("size", "abs(gap) + min(x2, x3) * max(x0, -x1)"),
    Signal("angle", "atan2(x1, clip(x0, -1, 1))"),
    Signal("inside", "x0 > 0 and not x1 <= -0.5 or x2 >= 1 or x3 < -1"),
    Signal("before", "previous(x2)"),
    Signal("slope", "change(gap + x3)"),
    Signal("mean", "smooth(x3, 4) - smooth(x2, 1.5)"),
    Signal("total", "integral(0.3 * x0, -1, 2)"),
    Signal("steady", "steps_since_change(inside)"),
    Signal("last", "previous({action}) != 0"),
    Signal("turn", "change({action}) + smooth({action}, 3) + integral({action} - 0.5, 1, 3)"),
    Signal("dwell", "min(steps_since_change({action} > 0), 5)"),
)

SWITCH = DiscreteActions.named(["off", "on"], name="heater")
FAN = DiscreteActions(("back", "stop", "ahead"), (-1, 0, 1), name="fan")
VALVES = ContinuousActions(("inlet", "outlet"), "clip", (0, -1), (1, 1), dtype="float32")
SEVERAL_HEADS = {
    "multi_discrete": MultiActions((SWITCH, FAN), "array", (ActionPart("multi_discrete", (2,)),)),
    "multi_binary": MultiActions(
        (SWITCH, replace(SWITCH, name="cooler")), "array", (ActionPart("multi_binary", (2,)),)
    ),
    "tuple": MultiActions((FAN, VALVES), "tuple", (ActionPart("discrete"), ActionPart("box"))),
    "dict": MultiActions(
        (SWITCH, FAN, VALVES.with_rule("tanh")),
        "dict",
        (ActionPart("multi_discrete", (2,), "switches"), ActionPart("box", key="valves")),
    ),
}


def random_policy_for(rng, actions, n_splits=5, *, signals=(), separate=False, masked=False):
    """On the features x0 to x3, for any head. `{action}` in a signal is the first output."""
    name = actions.output_names[0]
    signals = tuple(replace(s, expression=s.expression.format(action=name)) for s in signals)
    schema = Schema.of_numbers(["x0", "x1", "x2", "x3"], actions)
    schema = replace(schema, signals=signals, masked=masked)

    def graph_for(head):
        size, width = len(head.names), len(schema.columns)
        graph = random_graph(rng, n_splits, width, size, linear=head.is_regression, shared=True)
        if masked:
            orders = [
                rng.permutation(size)[: rng.integers(size) + 1] for _ in range(graph.n_leaves)
            ]
            return graph.replace(leaves=ClassLeaves.ranked(orders))
        if not isinstance(head, MultiActions):
            return graph
        weights, biases = np.array(graph.leaves.weights), np.array(graph.leaves.biases)
        for own, at in zip(head.heads, head.slices, strict=True):
            if not own.is_regression:
                weights[:, at] = 0
                biases[:, at.start] = rng.integers(len(own.names), size=graph.n_leaves)
        return graph.replace(leaves=LinearLeaves(weights, biases))

    if separate:
        return TreePolicy(ProductGraph(map(graph_for, actions.heads), actions), schema)
    return TreePolicy(graph_for(actions), schema)
