"""Policies of every kind of observation and action, and inputs that strain their arithmetic."""

import dataclasses

import numpy as np

from tests.policies import AWKWARD_NAMES, random_graph
from treepolicy.policy import (
    ClassLeaves,
    ContinuousActions,
    DiscreteActions,
    Feature,
    Graph,
    Part,
    Schema,
    TreePolicy,
)

COLLIDING_NAMES = (
    "if", "lambda", "None", "int", "goto", "class", "unix", "NAN", "min", "float", "node", "inputs",
    "outputs", "times", "clamp", "observation", "action", "valid", "OK", "a b", "a_b", "A-B",
    "a_b_2", "2x", "θ", "φ", "??/", "/*", '"""', "{{ x }}", "two\nlines", "\u202eback", "\0",
    "x" * 70, "x" * 71,
)  # fmt: skip
NAMES = AWKWARD_NAMES + COLLIDING_NAMES

NUMBERS = tuple(Feature(f"x{index}") for index in range(6))
MIXED = (
    Feature("speed", "m/s", clamp=(-0.5, 0.75)),
    Feature("secret", excluded=True),
    Feature("gear", kind="category", categories=("back", "idle", "ahead"), start=-1),
    Feature("is_wet", kind="flag"),
    Feature("load", "kg", clamp=(-2, 1)),
    Feature("heat", "K"),
)
DICT = {"container": "dict", "parts": (Part((2,), "z"), Part((), "action"), Part((1, 3), "a b"))}
TUPLE = {"container": "tuple", "parts": (Part((2,)), Part(()), Part((3,)))}


def discrete(features=NUMBERS, n_splits=20, *, start=0, names=None, shared=True, seed=0, **layout):
    """Each leaf has an action of its own, so equal actions mean equal leaves."""
    schema = Schema(features, DiscreteActions.named(["any"]), **layout)
    graph = random_graph(np.random.default_rng(seed), n_splits, len(schema.columns), shared=shared)
    names = names or [f"leaf {leaf}" for leaf in range(graph.n_leaves)]
    return TreePolicy(
        graph.replace(leaves=ClassLeaves(range(graph.n_leaves))),
        dataclasses.replace(schema, actions=DiscreteActions.named(names, start)),
    )


def continuous(rule, features=NUMBERS, n_splits=12, *, names=("u", "v"), layout=None, **settings):
    low, high = np.resize([0.0, -3.0], len(names)), np.resize([5.0, 1.0], len(names))
    actions = ContinuousActions(names, rule, tuple(low), tuple(high), **settings)
    schema = Schema(features, actions, **(layout or {}))
    sizes = n_splits, len(schema.columns), len(names)
    graph = random_graph(np.random.default_rng(1), *sizes, linear=True, shared=True)
    return TreePolicy(graph, schema)


def chain(length, *, shared):
    """As deep as it is long. Shared, it has more than 2**(length / 2) paths."""
    rng = np.random.default_rng(length)
    skip = 2 if shared else length + 1
    children = [(split + skip, split + 1) for split in range(length)]
    weights = np.column_stack([np.ones(length), rng.normal(size=length) / 100])
    graph = Graph(weights, np.linspace(-2, 2, length), children, ClassLeaves(range(length + 1)))
    actions = DiscreteActions.named(f"leaf {leaf}" for leaf in range(length + 1))
    return TreePolicy(graph, Schema(NUMBERS[:2], actions))


def awkward_features():
    return tuple(Feature(name, unit=name if index % 2 else "") for index, name in enumerate(NAMES))


SPECIMENS = {
    "tree": lambda: discrete(shared=False),
    "dict": lambda: discrete(MIXED, start=-2, **DICT),
    "matrix": lambda: discrete(start=2**40, seed=2, parts=(Part((2, 3)),)),
    "one category": lambda: discrete(MIXED[2:3], 3, parts=(Part(()),)),
    "one leaf": lambda: discrete(n_splits=0),
    "deep": lambda: chain(120, shared=False),
    "ladder": lambda: chain(120, shared=True),
    "identity": lambda: continuous("identity"),
    "one linear leaf": lambda: continuous("identity", n_splits=0, names=("u",), shape=()),
    "clip tuple": lambda: continuous("clip", MIXED, layout=TUPLE, dtype="float32", shape=(2, 1)),
    "tanh": lambda: continuous("tanh", MIXED),
    "awkward choices": lambda: discrete(awkward_features(), names=NAMES, shared=False),
    "awkward outputs": lambda: continuous("clip", awkward_features(), 0, names=NAMES),
}


def ordinary_inputs(policy, rows=150):
    rng = np.random.default_rng(3)
    inputs = rng.normal(size=(rows, len(policy.schema.features)))
    for index, feature in enumerate(policy.schema.features):
        if feature.kind != "number":
            inputs[:, index] = rng.integers(*feature.bounds, size=rows, endpoint=True)
    return inputs


def boundary_inputs(policy, inputs, per_split=4, dtype=np.float64):
    """Rows moved onto each split that they reach, and up to two floats to either side."""
    graph, columns = policy.graph, policy.schema.columns
    x, moved = policy.schema.encode_inputs(inputs), []
    for (terms, threshold, _, _), rows in zip(graph.splits, graph.rows_at_nodes(x), strict=False):
        free = [(c, w) for c, w in terms if not columns[c].is_binary]
        for turn, row in enumerate(rows[:per_split] if free else []):
            column, weight = free[turn % len(free)]
            value = (threshold - sum(w * x[row, c] for c, w in terms if c != column)) / weight
            for step in range(-2, 3):
                moved.append(inputs[row].copy())
                moved[-1][columns[column].source] = dtype(value) + step * np.spacing(dtype(value))
    return np.reshape(moved, (-1, inputs.shape[1]))


def hard_inputs(policy):
    inputs = ordinary_inputs(policy)
    return np.vstack([inputs, boundary_inputs(policy, inputs)])


def act_on(policy, inputs):
    return np.array([policy.act(policy.schema.unflatten(row)) for row in inputs])
