"""Plays the same steps through every kind of program, and through treepolicy's own controller.

Each player gives (status, action) for each step. The action is a flat list, or None if refused.
With `named`, a list, it also appends there the place of each step's faulty input, or -1.
"""

import re
from typing import NamedTuple

import numpy as np
import pytest

from tests.exporters import machines
from tests.exporters.plc import FunctionBlock
from tests.exporters.programs import import_source, onnx_session
from treepolicy.exporters.code import to_c, to_onnx, to_python, to_structured_text
from treepolicy.policy.single_precision import SinglePrecisionController

OK, REFUSED, FALLBACK, OUTSIDE, MANUAL = "ok", "refused", "fallback", "out_of_bounds", "manual"


class Step(NamedTuple):
    """`manual` is the operator's action, and `settings` has a value for each."""

    entries: list[float]
    mask: list[bool] | None = None
    is_first: bool = False
    manual: list[float] | None = None
    settings: dict[str, float] = {}


def steps_for(policy, inputs, episode_length=25):
    rng, size = np.random.default_rng(4), len(policy.schema.actions.names)
    draws = rng.random((len(inputs), size))
    masks = (draws >= np.minimum(0.6, draws.max(axis=1, keepdims=True))).tolist()
    return [
        Step(entries, masks[index] if policy.schema.masked else None, index % episode_length == 0)
        for index, entries in enumerate(policy.schema.to_entries(inputs).tolist())
    ]


def _result(code, action):
    status = {0: OK, 4: FALLBACK, 6: OUTSIDE, 7: MANUAL}.get(int(code), REFUSED)
    return status, None if status == REFUSED else action


def _through(controller, policy, steps, named):
    results, whole = [], policy.schema.undecoded
    places = {None: -1} | {feature.name: place for place, feature in enumerate(whole.features)}
    for entries, mask, is_first, manual, settings in steps:
        if is_first:
            controller.reset()
        if manual:
            given = whole.actions.from_row(manual) if whole.actions.container == "dict" else manual
            settings = settings | {"manual": True, "manual_action": given}
        try:
            observation = whole.unflatten(np.array(entries))
            action = controller.act(observation, *filter(None, [mask]), **settings)
            results.append((controller.status, np.ravel(whole.actions.as_rows(action)).tolist()))
            named.append(places[controller.faulty_input])
        except ValueError as error:
            results.append((REFUSED, None))
            named.append(next((k for name, k in places.items() if f"'{name}'" in str(error)), -1))
    return results


def reference(policy, steps, numbers, named=None):
    controller = SinglePrecisionController(policy) if numbers == "float32" else policy.controller()
    return _through(controller, policy, steps, [] if named is None else named)


def python(policy, steps, named=None, **options):
    controller = import_source(to_python(policy, **options)).Controller()
    return _through(controller, policy, steps, [] if named is None else named)


def onnx(policy, steps, numbers, named=None, **options):
    """Two copies side by side, so that the batch axis is tested too."""
    pytest.importorskip("onnx")
    session = onnx_session(to_onnx(policy, numbers=numbers, input_type=numbers, **options))
    names, results = [output.name for output in session.get_outputs()], []
    n_state = session.get_outputs()[-1].shape[1] if "next_state" in names else 0
    for entries, mask, is_first, manual, settings in steps:
        if is_first:
            state = np.zeros((2, n_state), numbers)
        feed = {name: np.array(value, numbers) for name, value in settings.items()}
        rest = np.array([entries] * 2, numbers)
        for declared in session.get_inputs()[: len(policy.schema.parts)]:
            part, rest = np.hsplit(rest, [int(np.prod(declared.shape[1:]))])
            feed[declared.name] = part.reshape(2, *declared.shape[1:])
        feed |= {"mask": np.array([mask] * 2)} if mask else {}
        feed |= {"state": state} if state.size else {}
        if options.get("manual"):
            feed["manual"] = np.array([bool(manual)] * 2)
            feed["manual_action"] = np.array(
                [manual or [0] * policy.schema.actions.size] * 2, numbers
            )
        found = dict(zip(names, session.run(None, feed), strict=True))
        state = found.get("next_state", state)
        action = [
            x.item() for name in names[: names.index("valid")] for x in found[name][1].ravel()
        ]
        if "status" in found:
            code = found["status"][1]
            assert found["valid"][1] == (code in (0, 7))
        elif np.isnan(action[0]) or action[0] == -(2**63):
            code = 1
        else:
            code = 0 if found["valid"][1] else 6 if np.isfinite(entries).all() else 4
        results.append(_result(code, action))
        if named is not None:
            named.append(found["faulty_input"][1])
    return results


def structured_text(policy, steps, numbers, named=None, **options):
    block, results = FunctionBlock(to_structured_text(policy, numbers=numbers, **options)), []
    *outputs, status, faulty_input = block.outputs
    held = [0] * len(outputs)
    for entries, mask, is_first, manual, settings in steps:
        if mask:  # The block has an input for each class, and a mask is in the order of values.
            mask = _by_class(policy, mask)
        values = [*entries, *([] if mask is None else mask), is_first, *settings.values()]
        values += [bool(manual), *(manual or held)] * options.get("manual", False)
        block(**dict(zip(block.inputs, values, strict=True)))
        action = [block[name].item() for name in outputs]
        results.append(_result(block[status], action))
        assert results[-1][0] != REFUSED or action == held
        held = action
        if named is not None:
            named.append(block[faulty_input])
    return results


def _by_class(policy, mask):
    values = policy.schema.actions.values
    return [mask[sorted(values).index(value)] for value in values]


# Numbers go in and out as their bytes, so that no library's printing or parsing rounds them.
MAIN = r"""
#include <stdio.h>
#include <string.h>
#ifdef __AVR__
#include <avr/pgmspace.h>
#else
#define PROGMEM
#define memcpy_P memcpy
#endif

static const unsigned char steps[][%(width)d] PROGMEM = {%(table)s};

static void show(const void *value, size_t size)
{
    printf(" ");
    for (size_t i = 0; i < size; i++) printf("%%02x", ((const unsigned char *)value)[i]);
}

int main(void)
{
    %(state)s
    for (size_t i = 0; i < sizeof steps / sizeof steps[0]; i++) {
        unsigned char step[sizeof steps[0]];
        %(real)s inputs[POLICY_N_INPUTS], given[%(n_given)d];
        %(action)s;
        memcpy_P(step, steps[i], sizeof step);
        memcpy(inputs, step + 2, sizeof inputs);
        memcpy(given, step + 2 + sizeof inputs, sizeof given);
        memset(action, 0, sizeof action);
        %(prepare)s
        printf("%%d ", policy_faulty_input(inputs));
        printf("%%d", policy_act(%(arguments)s));
        %(show)s
        printf("\n");
    }
    return 0;
}
"""


def c_on(machine):
    def play(policy, steps, numbers, named=None, **options):
        source, schema = to_c(policy, numbers=numbers, **options), policy.schema
        kind = re.search(r"policy_act\(.*, ([\w ]+) \*?action", source)[1]
        members = re.search(r"typedef struct {([^}]*)} policy_action;", source)
        places = [f"action[{index}]" for index in range(schema.actions.size)]
        if members:
            places = [f"action->{name}" for name in re.findall(r"(\w+);", members[1])]
        rows = [
            bytes([is_first, bool(manual)])
            + np.array(
                [*entries, *(manual or [0] * len(places)), *settings.values()], numbers
            ).tobytes()
            + bytes(mask or ())
            for entries, mask, is_first, manual, settings in steps
        ]
        arguments = ["&state"] * schema.has_memory + ["inputs"]
        arguments += ["step + 2 + sizeof inputs + sizeof given"] * schema.masked
        prepare = "if (step[0]) { policy_reset(&state); }" * schema.has_memory
        if settings := steps[0].settings:
            values = ", ".join(f"given[{len(places) + k}]" for k in range(len(settings)))
            prepare += f" const policy_settings settings = {{{values}}};"
            arguments.append("&settings")
        if options.get("manual"):
            kinds = re.findall(r"(\w[\w ]*) \w+;", members[1]) if members else [kind] * len(places)
            values = ", ".join(f"({each})given[{k}]" for k, each in enumerate(kinds))
            prepare += f" const {kind} manual[] = {{{'{' + values + '}' if members else values}}};"
            arguments += ["step[1]", "manual"]
        main = MAIN % {
            "width": len(rows[0]),
            "table": ",\n".join("{" + ",".join(map(str, row)) + "}" for row in rows),
            "real": "float" if numbers == "float32" else "double",
            "state": "policy_state state = {0};" * schema.has_memory,
            "prepare": prepare,
            "n_given": len(places) + len(settings),
            "action": f"{kind} action[{1 if members else len(places)}]",
            "arguments": ", ".join([*arguments, "action"]),
            "show": " ".join(f"show(&{place}, sizeof {place});" for place in places),
        }
        printed = machine(source + main, "-Wno-missing-field-initializers")
        lines = [line.split(maxsplit=1) for line in printed.splitlines()]
        if named is not None:
            named += [int(place) for place, _ in lines]
        is_whole = [bool(output.choices) or output.is_whole for output in schema.actions.outputs]
        return [_read_line(line, is_whole) for _, line in lines]

    return play


def _read_line(line, is_whole):
    code, *words = line.split()
    action = [
        np.frombuffer(bytes.fromhex(word), f"<{'i' if whole else 'f'}{len(word) // 2}").item()
        for word, whole in zip(words, is_whole, strict=True)
    ]
    assert _result(code, action)[0] != REFUSED or not any(action)
    return _result(code, action)


PLAYERS = {
    "python": python,
    "onnx": onnx,
    "st": structured_text,
    "c": c_on(machines.host),
    "atmega328p": c_on(machines.atmega328p),
    "cortex-m4": c_on(machines.cortex_m4),
}
# The microcontrollers are there for float32.
PROGRAMS = [(name, "float32") for name in PLAYERS] + [(name, "float64") for name in [*PLAYERS][:4]]
each_program = pytest.mark.parametrize(("program", "numbers"), PROGRAMS)


def assert_same(found, expected, tolerance=0):
    assert [status for status, _ in found] == [status for status, _ in expected]
    ours, theirs = (np.array([a for _, a in results if a], float) for results in (found, expected))
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)
