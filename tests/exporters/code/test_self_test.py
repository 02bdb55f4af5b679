"""A self-test passes on a target that computes as it should, and only there."""

import json
import re

import numpy as np
import pytest

from tests.exporters import machines
from tests.exporters.plc import FunctionBlock
from tests.exporters.programs import import_source, onnx_session
from tests.exporters.specimens import NUMBERS, discrete, ordinary_inputs
from tests.policies import EVERY_SIGNAL, FAN, SEVERAL_HEADS, cartpole_policy, random_policy_for
from treepolicy.exporters.code import to_c, to_onnx, to_python, to_structured_text
from treepolicy.policy import Feature

pytestmark = pytest.mark.slow

SIGNALS = [signal for signal in EVERY_SIGNAL if signal.name in ("angle", "total", "last")]
POLICIES = {
    "fallback": lambda rng: cartpole_policy().with_fallback("push_left"),
    "heads": lambda rng: random_policy_for(rng, SEVERAL_HEADS["dict"], 2, signals=SIGNALS),
    "mask": lambda rng: random_policy_for(rng, FAN, 2, signals=SIGNALS[1:], masked=True),
}
each_policy = pytest.mark.parametrize("name", POLICIES)


def written(write, name, rows=40, **more):
    policy = POLICIES[name](np.random.default_rng(0))
    return write(policy, self_test=ordinary_inputs(policy, rows) / 5, **more)


def failures_on(machine, source, *flags):
    printed = machine(source, "-DPOLICY_MAIN", *flags)
    failed, cases = re.fullmatch(r"Self-test: (\d+) of (\d+) cases failed\.\n", printed).groups()
    assert int(cases) > 32
    return int(failed)


@each_policy
@pytest.mark.parametrize("machine", [machines.host, machines.atmega328p, machines.cortex_m4])
def test_c_in_float32_passes_on_every_machine(machine, name):
    source = written(to_c, name, numbers="float32")
    assert "double" not in source.lower()
    assert failures_on(machine, source, "-Wdouble-promotion") == 0


@each_policy
def test_c_in_float64_passes_on_a_cortex_m4(name):
    assert failures_on(machines.cortex_m4, written(to_c, name)) == 0


def wide_policy_with_test(**options):
    """Its table is larger than an ATmega328P's RAM."""
    policy = discrete((*NUMBERS, *(Feature(f"y{index}") for index in range(6))), shared=False)
    return to_c(policy, self_test=ordinary_inputs(policy), **options)


def test_float32_notices_a_compiler_that_fuses():
    source = wide_policy_with_test(numbers="float32")
    assert failures_on(machines.cortex_m4, source) == 0
    assert failures_on(
        machines.cortex_m4, source.replace("volatile float product", "float product")
    )


def test_the_table_stays_in_flash_and_inexact_doubles_skip_the_boundaries():
    assert failures_on(machines.atmega328p, wide_policy_with_test(numbers="float32")) == 0
    source = wide_policy_with_test()
    assert failures_on(machines.atmega328p, source, "-DPOLICY_INEXACT_DOUBLES") == 0
    with pytest.raises(AssertionError, match="Export with --numbers float32"):
        machines.atmega328p(source)


def test_c_notices_a_fault_in_the_memory():
    source = written(to_c, "mask", numbers="float32")
    assert failures_on(machines.host, source.replace("state->total = total;", "")) > 0


@each_policy
@pytest.mark.parametrize("numbers", ["float32", "float64"])
def test_python_passes_until_a_sign_is_turned(name, numbers):
    source = written(to_python, name, numbers=numbers)
    assert import_source(source).self_test() == 0
    turned = source.replace("= _read(observation)", "= [-x for x in _read(observation)]")
    assert import_source(turned).self_test() > 0


@each_policy
def test_structured_text_passes_until_an_input_is_miswired(name):
    def failures(source):
        test = FunctionBlock(source, "Policy_SelfTest")
        test()
        return test["failures"]

    source = written(to_structured_text, name, rows=6)
    assert failures(source) == 0
    assert failures(source.replace(":= input_3[i]", ":= -REAL#100.0 * input_2[i]")) > 0


@each_policy
@pytest.mark.parametrize("numbers", ["float32", "float64"])
def test_structured_text_passes_under_openplcs_compiler(name, numbers):
    source = written(to_structured_text, name, numbers=numbers)
    assert machines.openplc_failures(source) == 0
    assert machines.openplc_failures(source.replace(":= input_3[i]", ":= -input_3[i]")) > 0


def test_onnx_holds_each_case_with_its_mask_and_memory():
    pytest.importorskip("onnx")
    session = onnx_session(written(to_onnx, "mask", numbers="float32"))
    cases = json.loads(session.get_modelmeta().custom_metadata_map["self_test"])
    feed = {"observation": np.float32(cases["inputs"]), "state": np.float32(cases["states"])}
    action, state = session.run(["action", "next_state"], feed | {"mask": np.array(cases["masks"])})
    assert (action.tolist(), state.tolist()) == (cases["actions"], cases["next_states"])
