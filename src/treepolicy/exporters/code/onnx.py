"""A policy as an ONNX model with a batch axis.

The graph is a set of tables. Every row of the batch takes one step through them for each level of
depth, and a leaf leads to itself. All arithmetic is in float64 and in the order of `act`.
"""

import json
import math
from collections.abc import Callable, Sequence

import numpy as np

from treepolicy.errors import InputError
from treepolicy.exporters.code.header_comment import header_comment
from treepolicy.exporters.code.identifiers import Namespace
from treepolicy.exporters.code.onnx_builder import ModelBuilder
from treepolicy.exporters.code.self_test import expected_actions
from treepolicy.graph import (
    ContinuousActions,
    DiscreteActions,
    Floats,
    Graph,
    Leaves,
    Schema,
    TreePolicy,
)
from treepolicy.graph.arrays import Terms

INPUT_TYPES = ("float32", "float64")
NO_ACTION = np.iinfo(np.int64).min


def to_onnx(
    policy: TreePolicy, *, self_test: Floats | None = None, input_type: str = "float32"
) -> bytes:
    """The outputs are `action` and `valid`. A row that `act` would refuse is not valid, and its
    action is NaN, or `NO_ACTION` if it is discrete.
    """
    if input_type not in INPUT_TYPES:
        raise InputError(f"The input type is float32 or float64, not '{input_type}'.")
    model, schema, graph = ModelBuilder(), policy.schema, policy.graph
    leaves, actions = graph.leaves, schema.actions
    entries = _read_inputs(model, schema, input_type)
    valid = _are_valid(model, schema.undecoded, entries)
    x = _encode(model, schema, _decode(model, schema, entries, valid))
    leaf = _route(model, graph, x, model.cast(valid, np.int64))
    if isinstance(actions, DiscreteActions):
        choices = actions.decode([leaves.output(index, ()) for index in range(len(leaves))])
        action = model.apply("Gather", model.integers(choices), leaf)
        action = model.apply("Where", valid, action, model.integers(NO_ACTION))
        model.output("action", model.reshape(action, ()), np.int64, ())
    else:
        action = _apply_rule(model, actions, _leaf_outputs(model, leaves, x, leaf))
        valid = model.apply("And", valid, _all(model, _is_finite(model, action)))
        action = model.apply("Where", valid, action, model.constant(np.nan, actions.dtype))
        shape = (actions.size,) if actions.shape is None else actions.shape
        model.output("action", model.reshape(action, shape), actions.dtype, shape)
    model.output("valid", model.reshape(valid, ()), np.bool_, ())
    return model.serialise(
        "\n".join(header_comment(policy)), _metadata(policy, self_test, input_type)
    )


def _read_inputs(model: ModelBuilder, schema: Schema, input_type: str) -> str:
    """One input for each part of the observation, joined to (batch, inputs)."""
    names, parts = Namespace(["action", "valid"]), []
    for index, part in enumerate(schema.parts):
        wanted = {"array": "observation", "tuple": f"observation_{index}", "dict": str(part.key)}
        name = names.add(wanted[schema.container], "observation")
        parts.append(
            model.reshape(model.input(name, input_type, part.shape), (math.prod(part.shape),))
        )
    return model.cast(model.apply("Concat", *parts, axis=1), np.float64)


def _are_valid(model: ModelBuilder, schema: Schema, inputs: str) -> str:
    valid = _all(model, _is_finite(model, inputs))
    if not schema.categories:
        return valid
    sources = model.integers([source for source, _ in schema.categories])
    values = model.apply("Gather", inputs, sources, axis=1)
    within = model.clamp(values, *np.transpose([f.bounds for _, f in schema.categories]))
    nearest = model.cast(model.cast(within, np.int64), np.float64)
    return model.apply("And", valid, _all(model, model.apply("Equal", values, nearest)))


def _decode(model: ModelBuilder, schema: Schema, entries: str, valid: str) -> str:
    if not schema.digits:
        return entries
    inputs = model.apply("Gather", entries, model.integers(schema.entry_of), axis=1)
    is_digit = np.isin(np.arange(len(schema.features)), list(schema.digits))
    table = np.tile([0, 1, 1, 0], (len(is_digit), 1))
    table[is_digit] = list(schema.digits.values())
    _, place, size, low = table.T
    # Only what is known to be a small whole number is cast to one.
    is_state = model.apply("And", valid, model.constant(is_digit, np.bool_))
    states = model.cast(model.apply("Where", is_state, inputs, model.constant(0)), np.int64)
    quotients = model.apply("Div", states, model.integers(place))
    digits = model.apply("Mod", quotients, model.integers(size))
    digits = model.cast(model.apply("Add", digits, model.integers(low)), np.float64)
    return model.apply("Where", is_state, digits, inputs)


def _encode(model: ModelBuilder, schema: Schema, inputs: str) -> str:
    if schema.is_plain:
        return inputs
    sources, low, high, equals = schema.column_arrays
    x = model.clamp(model.apply("Gather", inputs, model.integers(sources), axis=1), low, high)
    matches = model.apply("Equal", x, model.constant(np.nan_to_num(equals)))
    is_category = model.constant(~np.isnan(equals), np.bool_)
    return model.apply("Where", is_category, model.cast(matches, np.float64), x)


def _route(model: ModelBuilder, graph: Graph, x: str, any_integers: str) -> str:
    """The leaf of each row, as (batch, 1), which is also the shape of `any_integers`."""
    node = model.apply("Mul", any_integers, model.integers(0))
    if not graph.n_splits:
        return node
    ends = np.arange(graph.n_splits, graph.n_nodes)
    sums = _sums(model, [terms for terms, *_ in graph.splits] + [()] * len(ends), x)
    thresholds = model.constant(np.pad(graph.thresholds, (0, len(ends))))
    no, yes = (model.integers(np.append(side, ends)) for side in graph.children.T)
    for _ in range(graph.depth):
        holds = model.apply("Greater", sums(node), model.apply("Gather", thresholds, node))
        children = (model.apply("Gather", side, node) for side in (yes, no))
        node = model.apply("Where", holds, *children)
    return model.apply("Sub", node, model.integers(graph.n_splits))


def _leaf_outputs(model: ModelBuilder, leaves: Leaves, x: str, leaf: str) -> str:
    outputs = []
    for equations in zip(*leaves.equations, strict=True):
        terms, biases = zip(*equations, strict=True)
        bias = model.apply("Gather", model.constant(biases), leaf)
        outputs.append(model.apply("Add", _sums(model, terms, x)(leaf), bias))
    return model.apply("Concat", *outputs, axis=1)


def _sums(model: ModelBuilder, table: Sequence[Terms], x: str) -> Callable[[str], str]:
    """A function from each row's place in `table` to its sum of those terms, both (batch, 1)."""
    width = max(1, *map(len, table))
    padded = np.array([[*terms, *[(0, 0.0)] * (width - len(terms))] for terms in table])
    columns, weights = model.integers(padded[..., 0]), model.constant(padded[..., 1])
    along_terms, last = model.integers(1), model.integers([width - 1])

    def add_up(places: str) -> str:
        places = model.reshape(places, ())
        values = model.apply("GatherElements", x, model.apply("Gather", columns, places), axis=1)
        products = model.apply("Mul", model.apply("Gather", weights, places), values)
        # A running sum goes from left to right, which MatMul and ReduceSum do not promise.
        return model.apply("Gather", model.apply("CumSum", products, along_terms), last, axis=1)

    return add_up


def _apply_rule(model: ModelBuilder, actions: ContinuousActions, outputs: str) -> str:
    low, high = actions.bounds
    if actions.rule == "tanh":
        outputs = model.apply("Add", model.apply("Tanh", outputs), model.constant(1))
        outputs = model.apply("Mul", outputs, model.constant((high - low) / 2))
        outputs = model.apply("Add", outputs, model.constant(low))
    if actions.rule != "identity":
        outputs = model.clamp(outputs, low, high)
    return model.cast(outputs, actions.dtype)


def _is_finite(model: ModelBuilder, values: str) -> str:
    difference = model.apply("Sub", values, values)  # NaN for infinity too.
    return model.apply("Equal", difference, difference)


def _all(model: ModelBuilder, holds: str) -> str:
    """For each row whether all its entries hold, as (batch, 1)."""
    least = model.apply("ReduceMin", model.cast(holds, np.int32), axes=[1])
    return model.cast(least, np.bool_)


def _metadata(policy: TreePolicy, self_test: Floats | None, input_type: str) -> dict[str, str]:
    schema = policy.schema.undecoded
    entries: dict[str, object] = {
        "inputs": [{"name": feature.name, "unit": feature.unit} for feature in schema.features],
        "actions": schema.actions.names,
    }
    if self_test is not None:
        rows = self_test.astype(input_type).astype(np.float64)
        actions = expected_actions(policy, rows)
        given = policy.schema.to_entries(rows)
        entries["self_test"] = {"inputs": given.tolist(), "actions": actions.tolist()}
    return {key: json.dumps(value) for key, value in entries.items()}
