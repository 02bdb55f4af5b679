"""Plays the same steps through every kind of program, and through treepolicy's own controller.

Each player gives (status, action) for each step. The action is a flat list, or None if refused.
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

OK, REFUSED, FALLBACK = "ok", "refused", "fallback"


class Step(NamedTuple):
    entries: list[float]
    mask: list[bool] | None = None
    is_first: bool = False


def steps_for(policy, inputs, episode_length=25):
    rng, size = np.random.default_rng(4), len(policy.schema.actions.names)
    draws = rng.random((len(inputs), size))
    masks = (draws >= np.minimum(0.6, draws.max(axis=1, keepdims=True))).tolist()
    return [
        Step(entries, masks[index] if policy.schema.masked else None, index % episode_length == 0)
        for index, entries in enumerate(policy.schema.to_entries(inputs).tolist())
    ]


def _result(code, action):
    status = {0: OK, 4: FALLBACK}.get(int(code), REFUSED)
    return status, None if status == REFUSED else action


def _through(controller, policy, steps, status_of):
    results, whole = [], policy.schema.undecoded
    for entries, mask, is_first in steps:
        if is_first:
            controller.reset()
        try:
            action = controller.act(whole.unflatten(np.array(entries)), *filter(None, [mask]))
            results.append(
                (status_of(controller), np.ravel(whole.actions.as_rows(action)).tolist())
            )
        except ValueError:
            results.append((REFUSED, None))
    return results


def reference(policy, steps, numbers):
    controller = SinglePrecisionController(policy) if numbers == "float32" else policy.controller()
    return _through(controller, policy, steps, lambda _: OK)


def python(policy, steps, **options):
    controller = import_source(to_python(policy, **options)).Controller()
    return _through(controller, policy, steps, lambda played: played.status)


def onnx(policy, steps, numbers, **options):
    """Two copies side by side, so that the batch axis is tested too."""
    pytest.importorskip("onnx")
    session = onnx_session(to_onnx(policy, numbers=numbers, input_type=numbers, **options))
    names, results = [output.name for output in session.get_outputs()], []
    n_state = session.get_outputs()[-1].shape[1] if "next_state" in names else 0
    for entries, mask, is_first in steps:
        if is_first:
            state = np.zeros((2, n_state), numbers)
        feed, rest = {}, np.array([entries] * 2, numbers)
        for declared in session.get_inputs()[: len(policy.schema.parts)]:
            part, rest = np.hsplit(rest, [int(np.prod(declared.shape[1:]))])
            feed[declared.name] = part.reshape(2, *declared.shape[1:])
        feed |= {"mask": np.array([mask] * 2)} if mask else {}
        feed |= {"state": state} if state.size else {}
        found = dict(zip(names, session.run(None, feed), strict=True))
        state = found.get("next_state", state)
        action = [x for name in names[: names.index("valid")] for x in found[name][1].ravel()]
        code = found["status"][1] if "fallback" in options else not found["valid"][1]
        results.append(_result(code, [value.item() for value in action]))
    return results


def structured_text(policy, steps, numbers, **options):
    source = to_structured_text(policy, numbers=numbers, **options)
    block, results = FunctionBlock(source, real="REAL" if numbers == "float32" else "LREAL"), []
    *outputs, status = block.outputs
    held = [0] * len(outputs)
    for entries, mask, is_first in steps:
        if mask:  # The block has an input for each class, and a mask is in the order of values.
            mask = _by_class(policy, mask)
        values = [*entries, *([] if mask is None else mask), is_first]
        block(**dict(zip(block.inputs, values, strict=True)))
        action = [block[name].item() for name in outputs]
        results.append(_result(block[status], action))
        assert results[-1][0] != REFUSED or action == held
        held = action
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
        %(real)s inputs[POLICY_N_INPUTS];
        %(action)s;
        memcpy_P(step, steps[i], sizeof step);
        memcpy(inputs, step + 1, sizeof inputs);
        memset(action, 0, sizeof action);
        %(reset)s
        printf("%%d", policy_act(%(arguments)s));
        %(show)s
        printf("\n");
    }
    return 0;
}
"""


def c_on(machine):
    def play(policy, steps, numbers, **options):
        source, schema = to_c(policy, numbers=numbers, **options), policy.schema
        kind = re.search(r"policy_act\(.*, ([\w ]+) \*?action", source)[1]
        members = re.search(r"typedef struct {([^}]*)} policy_action;", source)
        places = [f"action[{index}]" for index in range(schema.actions.size)]
        if members:
            places = [f"action->{name}" for name in re.findall(r"(\w+);", members[1])]
        rows = [
            bytes([is_first]) + np.array(entries, numbers).tobytes() + bytes(mask or ())
            for entries, mask, is_first in steps
        ]
        arguments = ["&state"] * schema.has_memory + ["inputs"]
        arguments += ["step + 1 + sizeof inputs"] * schema.masked + ["action"]
        main = MAIN % {
            "width": len(rows[0]),
            "table": ",\n".join("{" + ",".join(map(str, row)) + "}" for row in rows),
            "real": "float" if numbers == "float32" else "double",
            "state": "policy_state state = {0};" * schema.has_memory,
            "reset": "if (step[0]) policy_reset(&state);" * schema.has_memory,
            "action": f"{kind} action[{1 if members else len(places)}]",
            "arguments": ", ".join(arguments),
            "show": " ".join(f"show(&{place}, sizeof {place});" for place in places),
        }
        printed = machine(source + main, "-Wno-missing-field-initializers")
        return [_read_line(line, schema.actions.is_choice) for line in printed.splitlines()]

    return play


def _read_line(line, is_choice):
    code, *words = line.split()
    action = [
        np.frombuffer(bytes.fromhex(word), f"<{'i' if choice else 'f'}{len(word) // 2}").item()
        for word, choice in zip(words, is_choice, strict=True)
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
