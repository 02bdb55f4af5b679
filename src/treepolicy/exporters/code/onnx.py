"""A policy as an ONNX model with a batch axis. Its memory goes in and out as a tensor."""

import itertools
import json
import math
from collections.abc import Collection, Sequence
from typing import Unpack

import numpy as np

from treepolicy.errors import InputError
from treepolicy.exporters.captions import printable
from treepolicy.exporters.code.deployment import Deployment, ProgramOptions, observed_type
from treepolicy.exporters.code.header_comment import header_comment
from treepolicy.exporters.code.onnx_model import OnnxBuilder, compute, holds, route, sum_of
from treepolicy.exporters.code.self_test import SelfTest
from treepolicy.exporters.code.syntax import Namespace
from treepolicy.language.expression import Expression, number
from treepolicy.policy import Floats, Output, Schema, TreePolicy
from treepolicy.policy.faults import HealthyRange, Status
from treepolicy.policy.leaves import Answer, full_order
from treepolicy.policy.printing import format_rules

_BY_THE_RULES = Status.OK, Status.OUT_OF_BOUNDS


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
    if input_type not in ("float32", "float64"):
        raise InputError(f"The input type is float32 or float64, not '{input_type}'.")
    if deployment.is_single and input_type != "float32":
        raise InputError("A model that computes in float32 takes float32. Leave out --input-type.")
    model = _Step(deployment, input_type).build()
    test = None if self_test is None else SelfTest(deployment, self_test, input_type=input_type)
    lines = header_comment(deployment)
    if policy.notes:  # A model has no lines to put them on.
        lines += ["", *map(printable, format_rules(policy, header=False).splitlines())]
    return model.serialise("\n".join(lines), _metadata(deployment, test))


class _Step:
    """The step of `CodeGenerator`, on whole rows at once and without branches.

    Every row is computed whole. Its status then decides which results leave the model.
    """

    def __init__(self, deployment: Deployment, input_type: str) -> None:
        self._deployment, self._checks = deployment, deployment.checks
        self._op, self._schema = op, schema = OnnxBuilder(deployment.numbers), deployment.schema
        self._has_status = deployment.policy.fallback is not None or deployment.manual
        self._names = Namespace(
            ["valid", *["action"] * (not schema.actions.is_composite)]
            + ["state", "next_state"] * schema.has_memory
            + ["mask"] * schema.masked
            + ["status", "faulty_input"] * self._has_status
            + ["manual", "manual_action"] * deployment.manual
        )
        self._entries = self._read_observation(input_type)
        self._zeros = op.Expand(0, op.Shape(op.columns(self._entries, [0])))
        if schema.has_memory:
            op.input("state", op.real, (schema.program.n_state,))
        if schema.masked:
            self._mask = op.cast(op.input("mask", "bool", (len(schema.actions.names),)), "int32")
        if deployment.manual:
            self._manual = op.reshape(op.input("manual", "bool", ()), (1,))
        self._inputs, self._healthy = self._read_inputs()
        self._values: list[str] = []
        self._action: list[str] = []  # A choice is a whole number, and all else is real.
        self._places = {
            "input": lambda index: op.columns(self._inputs, [index]),
            "state": lambda index: op.columns("state", [index]),
            "value": lambda index: self._values[index],
            "action": lambda index: op.cast(self._action[index]),
            "healthy": lambda index: op.cast(op.columns(self._healthy, [index])),
            "manual": lambda _: op.cast(self._manual),
        }

    def build(self) -> OnnxBuilder:
        op, schema, deployment = self._op, self._schema, self._deployment
        for _, tree in schema.program.values:
            self._values.append(self._compute(tree))
        self._healthy = op.join(self._healthy, *map(op.is_finite, self._values))
        columns = [_encode(op, schema, self._inputs)] if schema.n_feature_columns else []
        x = op.join(*columns, *(self._values[place] for place in schema.program.signals))
        self._action = self._decide(deployment.policy, x)

        self._status, self._faulty_input = self._check_inputs()
        are_finite = op.all(op.is_finite(op.join(*map(op.cast, self._action))))
        overflows = op.Not(op.And(self._all_healthy(self._checks.of_rules), are_finite))
        self._set_status(op.And(self._status_is(*_BY_THE_RULES), overflows), Status.OVERFLOW)
        self._fall_back()
        if deployment.manual:
            self._let_operator_act()
        if schema.masked:
            is_empty = op.Not(op.cast(op.ReduceMax(self._mask, axes=[1]), "bool"))
            self._set_status(is_empty, Status.EMPTY_MASK)
        self._write()
        return op

    def _compute(self, tree: Expression) -> str:
        return self._for_each_row(compute(self._op, self._places, tree))

    def _for_each_row(self, value: str) -> str:
        """A constant has no batch axis yet."""
        return self._op.Expand(value, self._op.Shape(self._zeros))

    def _status_is(self, *statuses: Status) -> str:
        return self._op.Gather(np.isin(list(Status), statuses), self._status)

    def _set_status(self, where: str, status: Status) -> None:
        self._status = self._op.Where(where, status, self._status)

    def _set_action(self, where: str, action: list[str]) -> None:
        self._action = [self._op.Where(where, *p) for p in zip(action, self._action, strict=True)]

    def _all_healthy(self, checks: Collection[int]) -> str:
        op = self._op
        return (
            op.all(op.columns(self._healthy, sorted(checks)))
            if checks
            else op.Equal(self._zeros, 0)
        )

    # Inputs

    def _read_observation(self, input_type: str) -> str:
        """One input for each part of the observation, joined to (batch, entries)."""
        op, observed, parts = self._op, self._deployment.observed, []
        for index, part in enumerate(observed.parts):
            names = {"array": "observation", "tuple": f"observation_{index}", "dict": str(part.key)}
            name = self._names.add(names[observed.container], "observation")
            parts.append(
                op.reshape(op.input(name, input_type, part.shape), (math.prod(part.shape),))
            )
        return op.cast(op.join(*parts))

    def _read_inputs(self) -> tuple[str, str]:
        """The inputs, with a stand-in for each that is faulty, and which entries are healthy."""
        op, ranges = self._op, self._checks.healthy
        for name, default, *_ in self._deployment.settings:
            given = op.optional_input(self._names.add(name, "setting"), default)
            setting = op.Where(op.is_finite(given), given, float(default))
            self._entries = op.join(self._entries, self._for_each_row(setting))
        healthy = self._are_in(ranges)
        entries = op.Where(healthy, self._entries, [each.stand_in for each in ranges])
        return _decode(op, self._schema, entries), healthy

    def _are_in(self, ranges: Sequence[HealthyRange]) -> str:
        """A column for each."""
        op, (entries, low, high, is_whole) = self._op, zip(*ranges, strict=True)
        values = op.columns(self._entries, entries)
        if not np.isfinite([low, high]).any():
            return op.is_finite(values)
        nearest = op.clamp(values, low, high)
        if any(is_whole):
            nearest = op.Where(is_whole, op.Round(nearest), nearest)
        return op.And(op.is_finite(values), op.Equal(values, nearest))

    def _check_inputs(self) -> tuple[str, str]:
        """The status and the entry of the first test that fails. A last one always does."""
        op, tests = self._op, self._checks.statuses
        passed = [self._are_in([each for each, _ in tests])] if tests else []
        first = op.ArgMin(op.join(*(op.cast(p, "int32") for p in [*passed, self._zeros])), axis=1)
        statuses, entries = zip(*((s, r.entry) for r, s in tests), (Status.OK, -1), strict=True)
        return op.Gather(statuses, first), op.Gather(entries, first)

    # Who acts

    def _fall_back(self) -> None:
        if (rules := self._deployment.fault_rules) is None:
            return
        op, read = self._op, rules.policy.read_columns
        # A sum is padded with the first column, so that must be finite.
        x = op.join(*map(self._compute, [number(0), *itertools.compress(rules.columns, read)]))
        applies = holds(op, self._places, rules.applies or number(1))
        acts = op.And(op.Not(self._status_is(*_BY_THE_RULES)), applies)
        self._set_action(acts, self._decide(rules.policy, op.columns(x, read.cumsum() * read)))
        self._set_status(acts, Status.FALLBACK)

    def _let_operator_act(self) -> None:
        op, outputs, action = self._op, self._deployment.outputs, list[str]()
        given = op.input("manual_action", op.real, (len(outputs),))
        self._set_status(self._manual, Status.MANUAL)
        for output in reversed(outputs):  # The first that is wrong gives the status.
            value = op.columns(given, [output.index])
            if choices := list(output.choices.values()):
                matches = op.Equal(value, np.array(choices, float))
                is_wrong, status = op.all(op.Not(matches)), Status.BAD_CATEGORY
                action.insert(0, op.Gather(choices, op.ArgMax(op.cast(matches, "int32"), axis=1)))
            else:
                is_wrong, status = op.Not(op.is_finite(value)), Status.NOT_FINITE
                action.insert(0, self._fit(output, value, is_limited=True))
            self._set_status(is_refused := op.And(self._manual, is_wrong), status)
            self._faulty_input = op.Where(is_refused, -1, self._faulty_input)
        self._set_action(self._manual, action)

    # The rules

    def _decide(self, policy: TreePolicy, x: str) -> list[str]:
        """The environment's value of each output."""
        outputs, action = iter(policy.schema.actions.outputs), []
        for actions, graph in policy.heads:
            leaf = route(self._op, graph, x, self._zeros)
            answers = [graph.answers(each, actions) for each in range(graph.n_leaves)]
            for said, output in zip(zip(*answers, strict=True), outputs, strict=False):
                if output.choices:
                    action.append(self._choice(output, said, leaf))
                else:
                    action.append(self._sum(output, said, x, leaf))
        return action

    def _choice(self, output: Output, answers: Sequence[Answer], leaf: str) -> str:
        op, names, values = self._op, list(output.choices), list(output.choices.values())
        if not self._schema.masked:
            return op.Gather([output.choices[answer.choices[0]] for answer in answers], leaf)
        orders = [full_order(list(map(names.index, one.choices)), len(names)) for one in answers]
        order = op.Gather(orders, op.reshape(leaf))
        allowed = op.GatherElements(
            self._mask, op.Gather(self._deployment.mask_places, order), axis=1
        )
        return op.Gather(values, op.GatherElements(order, op.ArgMax(allowed, axis=1), axis=1))

    def _sum(self, output: Output, answers: Sequence[Answer], x: str, leaf: str) -> str:
        op, (low, high) = self._op, map(self._deployment.number, (output.low, output.high))
        bias = op.Gather([float(answer.bias) for answer in answers], leaf)
        value = op.Add(sum_of(op, [answer.terms for answer in answers], x)(leaf), bias)
        if output.curve:
            curved = output.curve.between(Expression("action"), low, high)
            value = compute(op, {"action": [value].__getitem__}, curved)
        return self._fit(output, value, is_limited=output.rule != "identity")

    def _fit(self, output: Output, value: str, *, is_limited: bool) -> str:
        """Makes a number one that the environment takes."""
        op, dtype = self._op, self._deployment.dtype_of(output.index)
        value = op.clamp(value, output.low, output.high) if is_limited else value
        return op.Round(value) if output.is_whole else op.cast(op.cast(value, dtype))

    def _write(self) -> None:
        op, deployment, actions = self._op, self._deployment, self._schema.actions
        acts, written = self._status_is(*_BY_THE_RULES, Status.FALLBACK, Status.MANUAL), []
        for output, value in zip(deployment.outputs, self._action, strict=True):
            dtype, none = deployment.dtype_of(output.index), np.nan
            if output.choices or output.is_whole:
                lowest = np.iinfo(dtype.replace("bool", "uint8")).min
                none = lowest if output.choices else float(lowest)
            written.append(op.cast(op.Where(acts, value, none), dtype))
            if actions.is_composite:
                op.output(self._names.add(output.name, "output"), written[-1], dtype)
        if not actions.is_composite:
            shape = np.shape(actions.from_row(np.zeros(actions.size)))
            op.output("action", op.join(*written), dtype, shape)
        op.output("valid", self._status_is(Status.OK, Status.MANUAL), "bool")
        if self._has_status:
            op.output("status", self._status, "int64")
            op.output("faulty_input", self._faulty_input, "int64")
        if deployment.updates:
            updated = op.join(*map(self._compute, deployment.updates))
            healthy = op.join(*map(self._all_healthy, self._checks.of_slots))
            kept = op.Where(op.And(op.And(healthy, op.is_finite(updated)), acts), updated, "state")
            op.output("next_state", kept, op.real, (len(deployment.updates),))


def _decode(op: OnnxBuilder, schema: Schema, entries: str) -> str:
    if not schema.digits:
        return entries
    inputs, places = op.columns(entries, schema.entry_of), range(len(schema.features))
    is_digit = [place in schema.digits for place in places]
    _, unit, size, low = np.array(
        [schema.digits.get(place, (0, 1, 1, 0)) for place in places], int
    ).T
    # Only what is known to be a small whole number is cast to one.
    states = op.cast(op.Where(is_digit, inputs, 0.0), "int64")
    return op.Where(is_digit, op.cast(op.Add(op.Mod(op.Div(states, unit), size), low)), inputs)


def _encode(op: OnnxBuilder, schema: Schema, inputs: str) -> str:
    """The features' columns."""
    if schema.is_plain:
        return inputs
    sources, low, high, equals = schema.column_arrays
    x = op.clamp(op.columns(inputs, sources), low, high)
    return op.Where(np.isnan(equals), x, op.cast(op.Equal(x, np.nan_to_num(equals))))


def _metadata(deployment: Deployment, test: SelfTest | None) -> dict[str, str]:
    schema = deployment.schema
    entries: dict[str, object] = {
        "inputs": [{"name": f.name, "unit": f.unit} for f in deployment.observed.features],
        "actions": schema.actions.names,
        "step_seconds": schema.step_seconds,
        "settings": [setting._asdict() for setting in deployment.settings],
    }
    if test is not None:
        steps = [case.expected for case in test.cases]
        cases = {
            "inputs": test.entries,
            "actions": [s.action[0] if schema.actions.can_be_masked else s.action for s in steps],
            "margins": test.margins,
            "masks": schema.masked and [case.mask for case in test.cases],
            "states": schema.has_memory and [case.state for case in test.cases],
            "next_states": schema.has_memory and [step.state for step in steps],
        }
        entries["self_test"] = {key: value for key, value in cases.items() if value}
    return {key: json.dumps(value) for key, value in entries.items() if value}
