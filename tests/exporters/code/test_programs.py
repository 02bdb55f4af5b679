"""What each program offers beyond the right action."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import treepolicy as tp
from tests.exporters.programs import build, cc, import_source, load_c, onnx_session, run_onnx
from tests.exporters.specimens import NAMES, SPECIMENS, act_on, ordinary_inputs
from tests.policies import (
    AWKWARD_NAMES,
    EVERY_SIGNAL,
    SEVERAL_HEADS,
    cartpole_policy,
    random_policy_for,
)
from treepolicy.errors import InputError, MissingExtraError
from treepolicy.exporters.code import to_c, to_onnx, to_python, to_structured_text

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


def test_python_takes_none_for_a_lost_value_as_the_library_does():
    rules = 'input x\ninput y\noutput u\noutputs dict "u" box (1)\nfallback u = 7\nu = x + y'
    policy = tp.from_rules(rules)
    controller = import_source(to_python(policy, manual=True)).Controller()
    assert controller.act([1, None])["u"] == policy.act([1, None])["u"].tolist() == [7]
    assert (controller.status, controller.faulty_input) == ("fallback", "y")
    for incomplete in (None, {}, {"v": 1}):
        with pytest.raises(ValueError, match="manual_action"):
            controller.act([1, 2], manual=True, manual_action=incomplete)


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
            const double inputs[UP_N_INPUTS] = {0, 0, 0.1, 0};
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


@pytest.mark.slow
def test_c_in_float64_refuses_single_precision_constants():
    Path("policy.c").write_text(to_c(cartpole_policy()))
    printed = cc("-fsingle-precision-constant", "-c", "policy.c").stderr
    if "not supported" in printed:
        pytest.skip("This compiler has no such flag.")
    assert "refuses_fsingle_precision_constant" in printed


COMMENTED = """
input tank in "degC" from 0 to 100
input price
# The rate of heating.
signal rise = change(tank)
actions off, low
# Never run into the trip.
if tank > 58 or rise > 2:
    action = off
# Cheap energy: charge.
elif price < 0.2:
    # Gently.
    action = low
else:
    action = off
"""


@pytest.mark.parametrize("write", [to_python, to_c, to_structured_text, onnx_description])
def test_keeps_the_comments_in_their_order(write):
    text = write(tp.from_rules(COMMENTED))
    comments = [line.strip("# ") for line in COMMENTED.splitlines() if "#" in line]
    places = [text.index(comment) for comment in comments]
    assert places == sorted(places)


def test_structured_text_reads_like_the_rules():
    text = to_structured_text(tp.from_rules(COMMENTED), prefix="Boiler")
    assert (
        "FUNCTION_BLOCK Boiler\nVAR_INPUT\n    tank : REAL; (* tank [degC], from 0 to 100 *)\n"
        in text
    )
    assert (
        "(* Never run into the trip. *)\n"
        "IF tank > REAL#58.0 OR rise > REAL#2.0 THEN\n"
        "    next_action := OFF;\n"
        "(* Cheap energy: charge. *)\n"
        "ELSIF price < REAL#0.2 THEN\n"
    ) in text


@pytest.mark.parametrize("prefix", ["step", "a__b", "a_", "2"])
def test_structured_text_refuses_a_name_that_no_block_can_have(prefix):
    with pytest.raises(InputError, match="cannot name a function block"):
        to_structured_text(cartpole_policy(), prefix=prefix)


def test_python_with_memory_acts_only_through_a_controller():
    module = import_source(to_python(tp.from_rules(COMMENTED)))
    with pytest.raises(TypeError, match="Controller"):
        module.act([50, 0.1])
    controller = module.Controller()
    assert [controller.act([tank, 0.1]) for tank in (50, 53, 54)] == [1, 0, 1]


@pytest.mark.parametrize("space", SEVERAL_HEADS)
def test_python_gives_several_heads_as_the_environment_takes_them(space):
    policy = random_policy_for(np.random.default_rng(0), SEVERAL_HEADS[space])
    action, expected = import_source(to_python(policy)).act([1, 2, 3, 4]), policy.act([1, 2, 3, 4])
    assert isinstance(action, list if space.startswith("multi") else type(expected))
    np.testing.assert_equal(action, expected)


def test_onnx_in_float32_holds_no_float64_and_names_each_actuator():
    policy = random_policy_for(
        np.random.default_rng(0), SEVERAL_HEADS["dict"], signals=EVERY_SIGNAL
    )
    model = onnx.load_from_string(to_onnx(policy.with_fallback("off,stop,0,0"), numbers="float32"))
    onnx.checker.check_model(model, full_check=True)
    graph = onnx.shape_inference.infer_shapes(model).graph
    types = {value.type.tensor_type.elem_type for value in graph.value_info}
    types |= {tensor.data_type for tensor in graph.initializer}
    assert onnx.TensorProto.FLOAT in types and onnx.TensorProto.DOUBLE not in types
    names = ["heater", "fan", "inlet", "outlet", "valid", "status", "faulty_input", "next_state"]
    assert [output.name for output in graph.output] == names


def test_c_refuses_a_prefix_that_is_no_identifier():
    with pytest.raises(InputError, match="cannot begin a C name"):
        to_c(cartpole_policy(), prefix="my policy")


def test_onnx_is_valid_and_has_an_input_for_each_part():
    for name in ("tanh", "one leaf", "dict"):
        model = to_onnx(SPECIMENS[name]())
        onnx.checker.check_model(model, full_check=True)
        graph = onnx.load_from_string(model).graph  # onnxruntime warns of an unused constant.
        assert {c.name for c in graph.initializer} <= {i for node in graph.node for i in node.input}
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


@pytest.mark.slow
def test_c_divides_exactly_where_the_compiler_may_use_reciprocals():
    policy = tp.from_rules("input t\nactions a, b\nsignal s = t / 3\nif s > 1.1: a\nelse: b")
    source = to_c(policy, self_test=np.random.default_rng(0).uniform(0, 6, (64, 1)))
    program = build(source, "program", "-O2", "-freciprocal-math", "-DPOLICY_MAIN")
    assert subprocess.run([program], capture_output=True).returncode == 0
