"""A policy as an ONNX model with a batch axis. Its memory goes in and out as a tensor."""

import itertools
import json
import math
from collections.abc import Collection, Sequence
from typing import Unpack

import numpy as np

from treepolicy.errors import InputError
from treepolicy.exporters.code.deployment import Deployment, ProgramOptions, observed_type
from treepolicy.exporters.code.header_comment import header_comment, rule_comments
from treepolicy.exporters.code.onnx_builder import ModelBuilder
from treepolicy.exporters.code.onnx_rules import compute, evaluate, route
from treepolicy.exporters.code.self_test import SelfTest
from treepolicy.exporters.code.syntax import Namespace
from treepolicy.language.expression import Expression, number
from treepolicy.policy import Floats, Output, Schema, TreePolicy
from treepolicy.policy.faults import Range, Status
from treepolicy.policy.leaves import full_order

INPUT_TYPES = ("float32", "float64")
NO_ACTION = np.iinfo(np.int64).min


def to_onnx(
    policy: TreePolicy,
    *,
    self_test: Floats | None = None,
    input_type: str | None = None,
    **options: Unpack[ProgramOptions],
) -> bytes:
    """The outputs are the action and `valid`. Where a program has no action it is NaN, or the
    lowest value of its type if that is whole.
    """
    deployment = Deployment(policy, **options)
    input_type = input_type or ("float32" if deployment.is_single else observed_type(policy))
    if input_type not in INPUT_TYPES:
        raise InputError(f"The input type is float32 or float64, not '{input_type}'.")
    if deployment.is_single and input_type != "float32":
        raise InputError("A model that computes in float32 takes float32. Leave out --input-type.")
    model = _Step(deployment, input_type).build()
    test = None if self_test is None else SelfTest(deployment, self_test, input_type=input_type)
    description = "\n".join(header_comment(deployment) + rule_comments(policy))
    return model.serialise(description, _metadata(deployment, test))


class _Step:
    """Every row is computed whole. Its status then decides which results leave the model."""

    def __init__(self, deployment: Deployment, input_type: str) -> None:
        self._deployment, self._schema = deployment, deployment.schema
        self._model = model = ModelBuilder(deployment.numbers)
        schema, n_state = self._schema, self._schema.program.n_state
        self._has_status = deployment.policy.fallback is not None or deployment.manual
        self._names = Namespace(
            ["valid", *["action"] * (not schema.actions.is_composite)]
            + ["state", "next_state"] * schema.has_memory
            + ["mask"] * schema.masked
            + ["status", "faulty_input"] * self._has_status
            + ["manual", "manual_action"] * deployment.manual
        )
        self._entries = self._read_observation(input_type)
        self._state = model.input("state", model.real, (n_state,)) if n_state else ""
        self._mask = self._manual = ""
        if schema.masked:
            mask = model.input("mask", np.bool_, (len(schema.actions.names),))
            self._mask = model.cast(mask, np.int32)
        if deployment.manual:
            self._manual = model.reshape(model.input("manual", np.bool_, ()), (1,))
        first = model.cast(model.is_finite(model.columns(self._entries, [0])), np.int64)
        self._zeros = model.apply("Mul", first, model.integers(0))
        self._inputs, self._healthy = self._read_inputs()
        self._values: list[str] = []
        self._action: list[str] = []  # A choice is a whole number, and all else is real.

    def build(self) -> ModelBuilder:
        model, schema, deployment = self._model, self._schema, self._deployment
        for _, tree in schema.program.values:
            self._values.append(self._compute(tree))
        self._healthy = model.join(self._healthy, *map(model.is_finite, self._values))
        columns = [_encode(model, schema, self._inputs)] if schema.n_feature_columns else []
        x = model.join(*columns, *(self._values[k] for k in schema.program.signals))
        self._action = self._decide(deployment.policy, x)

        self._status, faulty_input = self._check_inputs()
        row = model.join(*(model.cast(value, model.real) for value in self._action))
        is_finite = model.all(model.is_finite(row))
        self._has_action = model.both(self._all_healthy(deployment.checks.of_rules), is_finite)
        is_sensed = self._all_healthy({each.entry for each, _ in deployment.checks.statuses})
        is_explained = model.either(self._has_action, model.negate(is_sensed))
        self._status = self._where(is_explained, self._status, Status.OVERFLOW)
        if deployment.fault_rules is not None:
            self._fall_back()
        if deployment.manual:
            self._let_operator_act()
        if self._mask:
            is_possible = model.cast(model.apply("ReduceMax", self._mask, axes=[1]), np.bool_)
            self._has_action = model.both(self._has_action, is_possible)
            self._status = self._where(is_possible, self._status, Status.EMPTY_MASK)
        self._write(faulty_input)
        return model

    def _read_observation(self, input_type: str) -> str:
        """One input for each part of the observation, joined to (batch, entries)."""
        model, observed, parts = self._model, self._deployment.observed, []
        for index, part in enumerate(observed.parts):
            wanted = {
                "array": "observation",
                "tuple": f"observation_{index}",
                "dict": str(part.key),
            }
            name = self._names.add(wanted[observed.container], "observation")
            value = model.input(name, input_type, part.shape)
            parts.append(model.reshape(value, (math.prod(part.shape),)))
        return model.cast(model.join(*parts), model.real)

    def _read_inputs(self) -> tuple[str, str]:
        """The inputs, with a stand-in for each that is faulty, and which entries are healthy."""
        model, ranges = self._model, self._deployment.checks.healthy
        for name, default, *_ in self._deployment.settings:
            given = model.optional_input(self._names.add(name, "setting"), default)
            setting = model.where(model.is_finite(given), given, model.constant(default))
            self._entries = model.join(self._entries, self._for_each_row(setting))
        healthy, stand_ins = self._are_in(ranges), model.constant([r.stand_in for r in ranges])
        return _decode(model, self._schema, model.where(healthy, self._entries, stand_ins)), healthy

    def _are_in(self, ranges: Sequence[Range]) -> str:
        """A column for each."""
        model, (entries, low, high, is_whole) = self._model, zip(*ranges, strict=True)
        values = model.columns(self._entries, entries)
        nearest = model.clamp(values, low, high)
        if any(is_whole):
            whole = model.constant(is_whole, np.bool_)
            nearest = model.where(whole, model.apply("Round", nearest), nearest)
        return model.both(model.is_finite(values), model.apply("Equal", values, nearest))

    def _check_inputs(self) -> tuple[str, str]:
        """The status and the entry of the first test that fails. A last one always does."""
        model, tests = self._model, self._deployment.checks.statuses
        passed = [model.cast(self._are_in([each for each, _ in tests]), np.int32)] if tests else []
        passed.append(model.cast(self._zeros, np.int32))
        first = model.apply("ArgMin", model.join(*passed), axis=1)
        statuses = model.integers([*(status for _, status in tests), Status.OK])
        entries = model.integers([*(each.entry for each, _ in tests), -1])
        return model.apply("Gather", statuses, first), model.apply("Gather", entries, first)

    def _fall_back(self) -> None:
        model, rules, can_act = self._model, self._deployment.fault_rules, self._has_action
        assert rules is not None
        # A sum is padded with the first column, so that must be finite.
        read = rules.policy.read_columns
        zero = self._compute(number(0))
        columns = [self._compute(tree) for tree in itertools.compress(rules.columns, read)]
        x = model.join(zero, *columns)
        guarded = self._decide(rules.policy, model.columns(x, read.cumsum() * read))
        self._action = [model.where(can_act, *p) for p in zip(self._action, guarded, strict=True)]
        applies = model.cast(self._compute(rules.applies or number(1)), np.bool_)
        self._has_action = model.either(can_act, applies)
        is_unchanged = model.either(can_act, model.negate(applies))
        self._status = self._where(is_unchanged, self._status, Status.FALLBACK)

    def _let_operator_act(self) -> None:
        model, outputs, manual = self._model, self._deployment.outputs, self._manual
        given, action = model.input("manual_action", model.real, (len(outputs),)), []
        is_action = model.all(model.is_finite(given))
        for output in outputs:
            value = model.columns(given, [output.index])
            if output.choices:
                matches = model.apply("Equal", value, model.constant(list(output.choices.values())))
                is_none = model.all(model.negate(matches))
                is_action = model.both(is_action, model.negate(is_none))
                action.append(model.cast(self._where(is_action, value, 0.0), np.int64))
            else:
                action.append(self._fit(output, model.clamp(value, output.low, output.high)))
        self._action = [model.where(manual, *p) for p in zip(action, self._action, strict=True)]
        is_automatic = model.negate(manual)
        acts = model.both(manual, is_action), model.both(is_automatic, self._has_action)
        self._has_action = model.either(*acts)
        status = self._where(is_action, model.integers(Status.MANUAL), Status.NOT_FINITE)
        self._status = model.where(manual, status, self._status)

    def _compute(self, tree: Expression) -> str:
        model = self._model
        places = {
            "input": lambda index: model.columns(self._inputs, [index]),
            "state": lambda index: model.columns(self._state, [index]),
            "value": self._values.__getitem__,
            "action": lambda index: model.cast(self._action[index], model.real),
            "healthy": lambda index: model.cast(model.columns(self._healthy, [index]), model.real),
            "manual": lambda _: model.cast(self._manual, model.real),
        }
        return self._for_each_row(compute(model, tree, places))

    def _for_each_row(self, value: str) -> str:
        """A constant has no batch axis yet."""
        return self._model.apply("Expand", value, self._model.apply("Shape", self._zeros))

    def _where(self, holds: str, value: str, otherwise: float) -> str:
        constant = self._model.constant(otherwise, np.int64 if isinstance(otherwise, int) else None)
        return self._model.where(holds, value, constant)

    def _all_healthy(self, checks: Collection[int]) -> str:
        if not checks:
            return self._model.apply("Equal", self._zeros, self._zeros)
        return self._model.all(self._model.columns(self._healthy, sorted(checks)))

    def _decide(self, policy: TreePolicy, x: str) -> list[str]:
        """The environment's value of each output."""
        model, outputs, action = self._model, iter(policy.schema.actions.outputs), []
        for actions, graph in policy.heads:
            leaf = route(model, graph, x, self._zeros)
            answers = [graph.answers(each, actions) for each in range(graph.n_leaves)]
            for said, output in zip(zip(*answers, strict=True), outputs, strict=False):
                if names := list(output.choices):
                    classes = [list(map(names.index, answer.choices)) for answer in said]
                    action.append(self._choose(output, classes, leaf))
                else:
                    value = evaluate(model, [(a.terms, a.bias) for a in said], x, leaf)
                    action.append(self._fit(output, self._apply_rule(output, value)))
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

    def _apply_rule(self, output: Output, value: str) -> str:
        model, (low, high) = self._model, map(self._deployment.number, (output.low, output.high))
        if output.rule == "tanh":
            value = model.apply("Add", model.apply("Tanh", value), model.constant(1))
            value = model.apply("Mul", value, model.constant((high - low) / 2))
            value = model.apply("Add", value, model.constant(low))
        return value if output.rule == "identity" else model.clamp(value, low, high)

    def _fit(self, output: Output, value: str) -> str:
        """Makes a number one that the environment takes."""
        model = self._model
        if output.is_whole:
            return model.apply("Round", value)
        return model.cast(model.cast(value, self._deployment.dtype_of(output.index)), model.real)

    def _write(self, faulty_input: str) -> None:
        model, deployment, actions = self._model, self._deployment, self._schema.actions
        written = []
        for output, value in zip(deployment.outputs, self._action, strict=True):
            dtype = deployment.dtype_of(output.index)
            none = (
                float(np.iinfo(dtype.replace("bool", "uint8")).min) if output.is_whole else np.nan
            )
            value = self._where(self._has_action, value, NO_ACTION if output.choices else none)
            written.append(model.cast(value, dtype))
            if actions.is_composite:
                self._output(self._names.add(output.name, "output"), written[-1], dtype)
        if not actions.is_composite:
            shape = np.shape(actions.from_row(np.zeros(actions.size)))
            self._output("action", model.join(*written), dtype, shape)

        is_valid = np.isin(list(Status), [Status.OK, Status.MANUAL])
        valid = model.apply("Gather", model.constant(is_valid, np.bool_), self._status)
        self._output("valid", valid, "bool")
        if self._has_status:
            self._output("status", self._status, "int64")
            self._output("faulty_input", faulty_input, "int64")
        if self._state:
            updated = model.join(*map(self._compute, deployment.updates))
            healthy = model.join(*map(self._all_healthy, deployment.checks.of_slots))
            is_stored = model.both(model.both(healthy, model.is_finite(updated)), self._has_action)
            kept = model.where(is_stored, updated, self._state)
            self._output("next_state", kept, model.real, (self._schema.program.n_state,))

    def _output(self, name: str, value: str, dtype: str, shape: tuple[int, ...] = ()) -> None:
        self._model.output(name, self._model.reshape(value, shape), dtype, shape)


def _decode(model: ModelBuilder, schema: Schema, entries: str) -> str:
    if not schema.digits:
        return entries
    inputs = model.columns(entries, schema.entry_of)
    is_digit = np.isin(np.arange(len(schema.features)), list(schema.digits))
    table = np.tile([0, 1, 1, 0], (len(is_digit), 1))
    table[is_digit] = list(schema.digits.values())
    _, place, size, low = table.T
    # Only what is known to be a small whole number is cast to one.
    is_state = model.constant(is_digit, np.bool_)
    states = model.cast(model.where(is_state, inputs, model.constant(0)), np.int64)
    quotients = model.apply("Div", states, model.integers(place))
    digits = model.apply("Mod", quotients, model.integers(size))
    digits = model.cast(model.apply("Add", digits, model.integers(low)), model.real)
    return model.where(is_state, digits, inputs)


def _encode(model: ModelBuilder, schema: Schema, inputs: str) -> str:
    """The features' columns."""
    if schema.is_plain:
        return inputs
    sources, low, high, equals = schema.column_arrays
    x = model.clamp(model.columns(inputs, sources), low, high)
    matches = model.apply("Equal", x, model.constant(np.nan_to_num(equals)))
    is_category = model.constant(~np.isnan(equals), np.bool_)
    return model.where(is_category, model.cast(matches, model.real), x)


def _metadata(deployment: Deployment, test: SelfTest | None) -> dict[str, str]:
    schema = deployment.schema
    entries: dict[str, object] = {
        "inputs": [{"name": f.name, "unit": f.unit} for f in deployment.observed.features],
        "actions": schema.actions.names,
    }
    if schema.step_seconds:
        entries["step_seconds"] = schema.step_seconds
    if deployment.settings:
        entries["settings"] = [setting._asdict() for setting in deployment.settings]
    if test is not None:
        steps = [case.expected for case in test.cases]
        is_row = not schema.actions.can_be_masked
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
