"""A policy as an ONNX model with a batch axis. Its memory goes in and out as a tensor."""

import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from treepolicy.errors import InputError
from treepolicy.exporters.code.deployment import Deployment, Output, Status
from treepolicy.exporters.code.header_comment import header_comment, rule_comments
from treepolicy.exporters.code.identifiers import Namespace
from treepolicy.exporters.code.onnx_builder import ModelBuilder
from treepolicy.exporters.code.onnx_graphs import evaluate, route
from treepolicy.exporters.code.onnx_signals import compute
from treepolicy.exporters.code.self_test import SelfTest
from treepolicy.policy import ClassLeaves, ContinuousActions, Floats, Schema, TreePolicy
from treepolicy.policy.leaves import full_order

INPUT_TYPES = ("float32", "float64")
NO_ACTION = np.iinfo(np.int64).min


def to_onnx(
    policy: TreePolicy,
    *,
    self_test: Floats | None = None,
    input_type: str = "float32",
    numbers: str = "float64",
    fallback: Any = None,
) -> bytes:
    """The outputs are the action and `valid`. A row that `act` would refuse is not valid, and its
    action is the fallback, or else NaN, or `NO_ACTION` if it is discrete.
    """
    if input_type not in INPUT_TYPES:
        raise InputError(f"The input type is float32 or float64, not '{input_type}'.")
    deployment = Deployment(policy, numbers, fallback)
    if deployment.is_single and input_type != "float32":
        raise InputError("A model that computes in float32 takes float32. Leave out --input-type.")
    model = _Step(deployment, input_type).build()
    test = None if self_test is None else SelfTest(deployment, self_test, input_type=input_type)
    description = "\n".join(header_comment(deployment) + rule_comments(policy))
    return model.serialise(description, _metadata(deployment, test))


class _Step:
    """Every row is computed whole. `valid` then decides which results leave the model."""

    def __init__(self, deployment: Deployment, input_type: str) -> None:
        self._deployment, self._schema = deployment, deployment.schema
        self._model = model = ModelBuilder(deployment.numbers)
        schema, n_state = self._schema, self._schema.program.n_state
        self._names = Namespace(
            ["valid", *["action"] * (schema.actions.kind != "multi")]
            + ["state", "next_state"] * schema.has_memory
            + ["mask"] * schema.masked
            + ["status"] * (deployment.fallback is not None)
        )
        self._entries = self._read_observation(input_type)
        self._state = model.input("state", model.real, (n_state,)) if n_state else ""
        self._mask = ""
        if schema.masked:
            mask = model.input("mask", np.bool_, (len(schema.actions.names),))
            self._mask = model.cast(mask, np.int32)
        self._valid = self._are_valid(self._entries)
        self._zeros = model.apply("Mul", model.cast(self._valid, np.int64), model.integers(0))

    def build(self) -> ModelBuilder:
        model, schema, program = self._model, self._schema, self._schema.program
        inputs = _decode(model, schema, self._entries, self._valid)
        values, action = list[str](), list[str]()
        places = {
            "input": lambda index: model.columns(inputs, [index]),
            "state": lambda index: model.columns(self._state, [index]),
            "value": values.__getitem__,
            "action": lambda index: model.cast(action[index], model.real),
        }
        for _, tree in program.values:
            values.append(self._finite(self._for_each_row(compute(model, tree, places))))
        columns = [_encode(model, schema, inputs)] if schema.n_feature_columns else []
        x = model.apply("Concat", *columns, *(values[k] for k in program.signals), axis=1)
        action += self._decide(x)
        updates = [self._for_each_row(compute(model, tree, places)) for _, tree in program.updates]
        updated = self._finite(model.apply("Concat", *updates, axis=1)) if updates else ""
        self._write(action, updated)
        return model

    def _read_observation(self, input_type: str) -> str:
        """One input for each part of the observation, joined to (batch, entries)."""
        model, parts = self._model, []
        for index, part in enumerate(self._schema.parts):
            wanted = {
                "array": "observation",
                "tuple": f"observation_{index}",
                "dict": str(part.key),
            }
            name = self._names.add(wanted[self._schema.container], "observation")
            value = model.input(name, input_type, part.shape)
            parts.append(model.reshape(value, (math.prod(part.shape),)))
        return model.cast(model.apply("Concat", *parts, axis=1), model.real)

    def _are_valid(self, entries: str) -> str:
        model, schema = self._model, self._schema.undecoded
        valid = model.all_finite(entries)
        if self._deployment.fallback is not None:
            within = model.clamp(entries, *np.transpose([f.bounds for f in schema.features]))
            valid = model.apply("And", valid, model.all(model.apply("Equal", entries, within)))
        if not schema.categories:
            return valid
        values = model.columns(entries, [source for source, _ in schema.categories])
        within = model.clamp(values, *np.transpose([f.bounds for _, f in schema.categories]))
        nearest = model.cast(model.cast(within, np.int64), model.real)
        return model.apply("And", valid, model.all(model.apply("Equal", values, nearest)))

    def _for_each_row(self, value: str) -> str:
        """A constant has no batch axis yet."""
        return self._model.apply("Expand", value, self._model.apply("Shape", self._zeros))

    def _finite(self, value: str) -> str:
        self._valid = self._model.apply("And", self._valid, self._model.all_finite(value))
        return value

    def _decide(self, x: str) -> list[str]:
        """The environment's value of each output."""
        model, outputs, action = self._model, iter(self._deployment.outputs), []
        for graph in self._deployment.policy.graphs:
            leaf, leaves = route(model, graph, x, self._zeros), graph.leaves
            if isinstance(leaves, ClassLeaves):
                action.append(self._choose(next(outputs), leaves.preferences, leaf))
                continue
            for equations, output in zip(
                zip(*leaves.equations, strict=True), outputs, strict=False
            ):
                if isinstance(output.head, ContinuousActions):
                    value = evaluate(model, equations, x, leaf)
                    action.append(self._finite(self._apply_rule(output.head, output.place, value)))
                else:
                    action.append(self._choose(output, [[int(b)] for _, b in equations], leaf))
        return action

    def _choose(self, output: Output, preferences: Sequence[Sequence[int]], leaf: str) -> str:
        model, values = self._model, np.array(list(output.choices.values()))
        if not self._mask:
            return model.apply("Gather", model.integers(values[[p[0] for p in preferences]]), leaf)
        orders = model.integers([full_order(listed, len(values)) for listed in preferences])
        order = model.apply("Gather", orders, model.reshape(leaf, ()))
        places = model.apply("Gather", model.integers(self._deployment.mask_places), order)
        allowed = model.apply("GatherElements", self._mask, places, axis=1)
        first = model.apply("GatherElements", order, model.apply("ArgMax", allowed, axis=1), axis=1)
        return model.apply("Gather", model.integers(values), first)

    def _apply_rule(self, head: ContinuousActions, place: int, value: str) -> str:
        model = self._model
        low, high = (self._deployment.number(bound[place]) for bound in head.bounds)
        if head.rule == "tanh":
            value = model.apply("Add", model.apply("Tanh", value), model.constant(1))
            value = model.apply("Mul", value, model.constant((high - low) / 2))
            value = model.apply("Add", value, model.constant(low))
        if head.rule != "identity":
            value = model.clamp(value, low, high)
        return model.cast(value, self._type_of(head))

    def _type_of(self, head: Any) -> str:
        if not isinstance(head, ContinuousActions):
            return "int64"
        return "float32" if self._deployment.is_single else head.dtype

    def _write(self, action: list[str], updated: str) -> None:
        model, actions, outputs = self._model, self._schema.actions, self._deployment.outputs
        if self._mask:
            is_possible = model.cast(model.apply("ReduceMax", self._mask, axes=[1]), np.bool_)
            self._valid = model.apply("And", self._valid, is_possible)
        action = [
            model.apply("Where", self._valid, v, self._otherwise(k)) for k, v in enumerate(action)
        ]
        if self._mask:
            action = [model.apply("Where", is_possible, action[0], model.integers(NO_ACTION))]

        if actions.kind == "multi":
            for output, value in zip(outputs, action, strict=True):
                self._output(
                    self._names.add(output.name, "output"), value, self._type_of(output.head)
                )
        elif isinstance(actions, ContinuousActions):
            shape = (actions.size,) if actions.shape is None else actions.shape
            self._output(
                "action", model.apply("Concat", *action, axis=1), self._type_of(actions), shape
            )
        else:
            self._output("action", action[0], "int64")
        self._output("valid", self._valid, "bool")
        if self._deployment.fallback is not None:
            status = model.integers(Status.FALLBACK)
            if self._mask:
                status = model.apply(
                    "Where", is_possible, status, model.integers(Status.EMPTY_MASK)
                )
            status = model.apply("Where", self._valid, model.integers(Status.OK), status)
            self._output("status", status, "int64")
        if updated:
            kept = model.apply("Where", self._valid, updated, self._state)
            self._output("next_state", kept, model.real, (self._schema.program.n_state,))

    def _otherwise(self, index: int) -> str:
        """What an output is in a row that is not valid."""
        output, fallback = self._deployment.outputs[index], self._deployment.fallback
        if fallback is not None and self._mask:
            wanted = list(output.choices.values()).index(int(fallback[index]))
            return self._choose(output, [[wanted]], self._zeros)
        value = (NO_ACTION if output.choices else np.nan) if fallback is None else fallback[index]
        return self._model.constant(value, self._type_of(output.head))

    def _output(self, name: str, value: str, dtype: str, shape: tuple[int, ...] = ()) -> None:
        self._model.output(name, self._model.reshape(value, shape), dtype, shape)


def _decode(model: ModelBuilder, schema: Schema, entries: str, valid: str) -> str:
    if not schema.digits:
        return entries
    inputs = model.columns(entries, schema.entry_of)
    is_digit = np.isin(np.arange(len(schema.features)), list(schema.digits))
    table = np.tile([0, 1, 1, 0], (len(is_digit), 1))
    table[is_digit] = list(schema.digits.values())
    _, place, size, low = table.T
    # Only what is known to be a small whole number is cast to one.
    is_state = model.apply("And", valid, model.constant(is_digit, np.bool_))
    states = model.cast(model.apply("Where", is_state, inputs, model.constant(0)), np.int64)
    quotients = model.apply("Div", states, model.integers(place))
    digits = model.apply("Mod", quotients, model.integers(size))
    digits = model.cast(model.apply("Add", digits, model.integers(low)), model.real)
    return model.apply("Where", is_state, digits, inputs)


def _encode(model: ModelBuilder, schema: Schema, inputs: str) -> str:
    """The features' columns."""
    if schema.is_plain:
        return inputs
    sources, low, high, equals = schema.column_arrays
    x = model.clamp(model.columns(inputs, sources), low, high)
    matches = model.apply("Equal", x, model.constant(np.nan_to_num(equals)))
    is_category = model.constant(~np.isnan(equals), np.bool_)
    return model.apply("Where", is_category, model.cast(matches, model.real), x)


def _metadata(deployment: Deployment, test: SelfTest | None) -> dict[str, str]:
    schema = deployment.schema
    entries: dict[str, object] = {
        "inputs": [{"name": f.name, "unit": f.unit} for f in schema.undecoded.features],
        "actions": schema.actions.names,
    }
    if test is not None:
        steps = [case.expected for case in test.cases]
        is_row = schema.actions.is_regression
        cases = {
            "inputs": test.entries,
            "actions": [step.action if is_row else step.action[0] for step in steps],
            "margins": test.margins,
        }
        if schema.masked:
            cases["masks"] = [case.mask for case in test.cases]
        if schema.has_memory:
            cases["states"] = [case.state for case in test.cases]
            cases["next_states"] = [step.state for step in steps]
        entries["self_test"] = cases
    return {key: json.dumps(value) for key, value in entries.items()}
