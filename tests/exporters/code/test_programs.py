"""What each program offers beyond the right action."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.exporters.programs import build, cc, import_source, load_c, onnx_session, run_onnx
from tests.exporters.specimens import NAMES, SPECIMENS, act_on, ordinary_inputs
from tests.policies import AWKWARD_NAMES, cartpole_policy
from treepolicy.errors import InputError, MissingExtraError
from treepolicy.exporters.code import to_c, to_onnx, to_python

onnx = pytest.importorskip("onnx")


def onnx_description(policy):
    return onnx.load_from_string(to_onnx(policy)).doc_string


def with_self_test(write, policy):
    return write(policy, self_test=ordinary_inputs(policy))


@pytest.mark.parametrize("write", [to_python, to_c, onnx_description])
def test_lists_the_inputs_in_order_with_their_units_and_names_verbatim(write):
    text = write(SPECIMENS["dict"]())
    assert "0  speed [m/s], clamped to [-0.5, 0.75], from observation['z'][0]\n" in text
    assert "2  gear, a whole number from -1 to 1 (-1 is back, 0 is idle, 1 is ahead)" in text
    assert "5  heat [K], from observation['a b'][0][2]\n" in text
    text = write(SPECIMENS["awkward choices"]())
    assert all(f"{index}  {name}" in text for index, name in enumerate(AWKWARD_NAMES))


def test_python_keeps_every_name_and_imports_only_the_standard_library():
    source = to_python(SPECIMENS["awkward outputs"]())
    module = import_source(source)
    assert module.INPUTS == module.ACTIONS == NAMES
    imports = [n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.Import | ast.ImportFrom)]
    assert {node.module for node in imports} <= sys.stdlib_module_names


def test_python_reads_like_the_rules_and_takes_any_sequence():
    source = to_python(cartpole_policy((0, 0, -1, -0.5)))
    assert (
        "if pole_angle + 0.5 * pole_angular_velocity < 0.0:\n        action = PUSH_RIGHT" in source
    )
    act = import_source(source).act
    for observation in ([0, 0, -1, 0], (0, 0, -1, 0), np.array([0, 0, -1, 0])):
        assert act(observation) == 1
    with pytest.raises(ValueError, match="has 3 values, but needs 4"):
        act(np.zeros(3))


def test_python_names_the_missing_part_of_an_observation():
    with pytest.raises(ValueError, match="Part 'action'"):
        import_source(to_python(SPECIMENS["dict"]())).act({"z": [0, 0]})


@pytest.mark.parametrize("name", ["dict", "clip tuple", "one category"])
@pytest.mark.slow
def test_self_tests_pass_as_programs(name):
    policy = SPECIMENS[name]()
    Path("policy.py").write_text(with_self_test(to_python, policy), encoding="utf-8")
    program = build(with_self_test(to_c, policy), "program", "-DPOLICY_MAIN")
    for command in ([sys.executable, "-I", "-S", "policy.py"], [program]):
        finished = subprocess.run(command, capture_output=True, text=True, check=True)
        assert finished.stdout.startswith("Self-test: 0 of ")


@pytest.mark.parametrize("name", ["tree", "identity"])
@pytest.mark.slow
def test_self_tests_notice_a_target_that_keeps_inputs_in_float32(name):
    policy = SPECIMENS[name]()
    narrowed = with_self_test(to_c, policy).replace("= inputs[", "= (float)inputs[")
    assert load_c(narrowed).policy_self_test() > 0
    module = import_source(with_self_test(to_python, policy))
    module._read = lambda observation: np.float32(observation).tolist()
    assert module.self_test() > 0


@pytest.mark.slow
def test_two_c_policies_link_into_one_program_each_as_its_own_header():
    Path("up.c").write_text(to_c(cartpole_policy((0, 0, 1, 0)), prefix="up"))
    Path("down.c").write_text(to_c(cartpole_policy((0, 0, -1, 0)), prefix="down"))
    main = """
        #define UP_DECLARATIONS_ONLY
        #define DOWN_DECLARATIONS_ONLY
        #include "up.c"
        #include "down.c"
        int main(void) {
            const double inputs[UP_N_INPUTS] = {0, 0, 1, 0};
            int up = -1, down = -1;
            return up_act(inputs, &up) != UP_OK || down_act(inputs, &down) != DOWN_OK
                || up != UP_PUSH_RIGHT || down != DOWN_PUSH_LEFT;
        }
    """
    assert subprocess.run([build(main, "program", "up.c", "down.c")]).returncode == 0


@pytest.mark.slow
def test_c_needs_no_library_and_refuses_fast_math():
    Path("policy.c").write_text(to_c(SPECIMENS["dict"]()))
    assert cc("-ffreestanding", "-c", "policy.c").returncode == 0
    assert "without -ffast-math" in cc("-ffast-math", "-c", "policy.c").stderr


def test_c_refuses_a_prefix_that_is_no_identifier():
    with pytest.raises(InputError, match="cannot begin a C name"):
        to_c(cartpole_policy(), prefix="my policy")


def test_onnx_is_valid_and_has_an_input_for_each_part():
    for name in ("tanh", "one leaf", "dict"):
        model = to_onnx(SPECIMENS[name]())
        onnx.checker.check_model(model, full_check=True)
    declared = [(i.name, i.type, i.shape) for i in onnx_session(model).get_inputs()]
    assert declared == [
        ("z", "tensor(float)", ["batch", 2]),
        ("action_2", "tensor(float)", ["batch"]),
        ("a_b", "tensor(float)", ["batch", 1, 3]),
    ]


def test_onnx_holds_its_self_test_and_every_name_as_metadata():
    policy = SPECIMENS["awkward choices"]()
    stored = onnx_session(with_self_test(to_onnx, policy)).get_modelmeta().custom_metadata_map
    assert tuple(entry["name"] for entry in json.loads(stored["inputs"])) == NAMES
    cases = json.loads(stored["self_test"])
    inputs = np.float32(cases["inputs"])
    assert run_onnx(policy, inputs)[0].tolist() == cases["actions"]
    assert act_on(policy, inputs).tolist() == cases["actions"]


def test_onnx_takes_an_empty_batch():
    actions, valid = run_onnx(SPECIMENS["identity"](), np.zeros((0, 6)))
    assert (actions.shape, valid.shape) == ((0, 2), (0,))


def test_onnx_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(MissingExtraError, match="'onnx' extra"):
        to_onnx(cartpole_policy())
