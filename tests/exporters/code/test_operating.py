"""What an operator needs of a program: the step's length, settings, manual operation and flags."""

import json
import math

import gymnasium as gym
import numpy as np
import pytest

import treepolicy as tp
from tests.exporters import machines
from tests.exporters.episodes import FALLBACK, MANUAL, OK, PLAYERS, REFUSED, Step, assert_same
from tests.exporters.plc import FunctionBlock
from tests.exporters.programs import import_source, onnx_session
from tests.exporters.specimens import ordinary_inputs
from tests.policies import SEVERAL_HEADS, random_policy_for
from treepolicy.errors import PolicyError, UnsupportedError
from treepolicy.exporters.code import to_c, to_onnx, to_python, to_structured_text

each_program = pytest.mark.parametrize(
    ("program", "numbers"),
    [
        ("python", "float64"),
        ("onnx", "float32"),
        pytest.param("st", "float32", marks=pytest.mark.slow),
        pytest.param("c", "float64", marks=pytest.mark.slow),
    ],
)

PI = """
input level from 0 to 10
output valve from 0 to 100
step 0.5 seconds
param target = 5 from 2 to 8
param kp = 4 from 0 to 10
param ki = 0.5 from 0 to 2
signal error = target - level
signal total = integral(error, -1000, 1000)
if level > 9:
    valve = 0
else:
    valve = kp * error + ki * total
"full": when level > 9 then valve <= 0
"""
DEFAULTS = {"target": 5, "kp": 4, "ki": 0.5}


def test_the_steps_length_is_stated_and_named():
    policy = tp.from_rules(PI)
    assert import_source(to_python(policy)).STEP_SECONDS == 0.5
    assert "#define POLICY_STEP_SECONDS 0.5\n" in to_c(policy)
    assert "STEP_SECONDS : REAL := REAL#0.5;" in to_structured_text(policy)
    model = onnx_session(to_onnx(policy)).get_modelmeta()
    assert json.loads(model.custom_metadata_map["step_seconds"]) == 0.5
    for text in (to_python(policy), to_c(policy), to_structured_text(policy), model.description):
        assert "Call it once every 0.5 seconds." in text


@each_program
def test_settings_are_inputs_that_are_held_to_their_ranges(program, numbers):
    given = [{}, {"kp": 2}, {"kp": 99}, {"target": -1, "ki": 2}, {"ki": math.nan}]
    held = [{}, {"kp": 2}, {"kp": 10}, {"target": 2, "ki": 2}, {}]
    expected, total = [], 0
    for target, kp, ki in ((DEFAULTS | each).values() for each in held):
        total += target - 1
        expected.append((OK, [kp * (target - 1) + ki * total]))
    steps = [Step([1], None, not each, None, DEFAULTS | each) for each in given]
    assert PLAYERS[program](tp.from_rules(PI), steps, numbers=numbers, settings=True) == expected


@pytest.mark.slow
def test_settings_have_their_defaults_and_the_self_tests_use_them():
    policy, options = tp.from_rules(PI).with_fallback("3"), {"settings": True, "manual": True}
    options["self_test"] = np.linspace(0, 10, 8)[:, None]
    module = import_source(to_python(policy, **options))
    assert (module.Controller().act([1]), module.self_test()) == ([18], 0)
    assert machines.host(to_c(policy, **options), "-DPOLICY_MAIN").startswith("Self-test: 0 of")
    test = FunctionBlock(to_structured_text(policy, **options), "Policy_SelfTest")
    test()
    assert test["failures"] == 0
    feed = {"observation": np.float32([[1]]), "state": np.zeros((1, 1))}
    assert onnx_session(to_onnx(policy, settings=True)).run(["action"], feed)[0].item() == 18


def test_claims_are_proved_over_the_ranges_of_the_settings():
    def tripping(high):
        rules = f"input tank from 0 to 100\nactions off, on\nparam trip = 55 from 50 to {high}\n"
        return tp.from_rules(
            rules + "if tank > trip: off\nelse: on\nwhen tank > 58 then action == off"
        )

    assert import_source(to_python(tripping(58), settings=True)).act([59], trip=70) == 0
    assert to_python(tripping(60))
    with pytest.raises(PolicyError, match="for all values of the settings"):
        to_python(tripping(60), settings=True)
    with pytest.raises(PolicyError, match="param"):
        to_python(tp.from_rules("input x\noutput u\nu = x"), settings=True)


def test_what_only_a_number_may_do_is_refused_as_a_setting():
    rules = "input x\noutput u\nparam lag = 2 from 1 to 5\nsignal old = delay(x, lag)\nu = old"
    with pytest.raises(tp.TreePolicyError, match=r"each param as an input.*must be a number"):
        to_python(tp.from_rules(rules), settings=True)


@each_program
@pytest.mark.parametrize("settings", [{}, {"target": 5, "kp": 3, "ki": 0.25}], ids=len)
def test_the_return_to_automatic_does_not_bump(program, numbers, settings):
    levels = [3, 3, 9.5, 4, 4, 4, math.nan, 4, 4, 4]
    operator = [None, [60], [500], [math.nan], [70], None, [30], None, [10], None]
    steps = [
        Step([level], None, step == 0, action, settings)
        for step, (level, action) in enumerate(zip(levels, operator, strict=True))
    ]
    options = {"manual": True, "settings": bool(settings)}
    found = PLAYERS[program](tp.from_rules(PI), steps, numbers=numbers, **options)
    _, kp, ki = (settings or DEFAULTS).values()
    # With an error of 1, each automatic step adds ki. A step without a level tracks nothing.
    expected = [(OK, [2 * kp + 2 * ki]), (MANUAL, [60]), (MANUAL, [100]), (REFUSED, None)]
    expected += [(MANUAL, [70]), (OK, [70 + ki]), (MANUAL, [30]), (OK, [70 + 2 * ki])]
    assert_same(found, [*expected, (MANUAL, [10]), (OK, [10 + ki])], tolerance=1e-4)


@each_program
def test_an_integral_without_gain_waits_in_manual(program, numbers):
    given = [(None, 0.5), ([60], 0), (None, 0.25)]
    steps = [Step([4], None, ki == 0.5, action, DEFAULTS | {"ki": ki}) for action, ki in given]
    found = PLAYERS[program](tp.from_rules(PI), steps, numbers=numbers, settings=True, manual=True)
    assert found == [(OK, [4 + 0.5]), (MANUAL, [60]), (OK, [4 + 0.25 * 2])]


@each_program
def test_memory_records_the_operators_action_for_every_actuator(program, numbers):
    rules = """
input x from 0 to 1
output fan as choice (off, slow, fast)
output valve from 0 to 10
outputs tuple discrete, box (1)
signal last = previous(valve) + previous(fan)
fan = slow
valve = last + x
fallback fan = off, valve = 0
"""
    steps = [Step([1], None, True, [2, 4]), Step([1]), Step([1], None, False, [3, 4]), Step([7])]
    found = PLAYERS[program](tp.from_rules(rules), steps, numbers=numbers, manual=True)
    assert found == [(MANUAL, [2, 4]), (OK, [1, 7]), (REFUSED, None), (FALLBACK, [0, 0])]


def test_onnx_tells_an_operators_wrong_choice_from_a_lost_number_and_blames_no_input():
    rules = "input x\noutput fan as choice (off, on)\noutput u\noutputs tuple discrete, box (1)\n"
    session = onnx_session(to_onnx(tp.from_rules(rules + "fan = on\nu = x"), manual=True))
    feed = {"observation": np.float32([[math.nan]] * 3), "manual": np.ones(3, bool)}
    feed["manual_action"] = np.array([[0.5, 1], [1, math.nan], [1, 2]])
    status, faulty_input = session.run(["status", "faulty_input"], feed)
    assert (status.tolist(), faulty_input.tolist()) == ([2, 1, 7], [-1, -1, 0])


@pytest.mark.parametrize(
    "demand", ["3 * (error + total / 4)", "error - total / 2", "-total * level", "max(total, 0)"]
)
def test_an_integral_follows_the_operator_through_a_signal(demand):
    rules = f"""
input level from 0 to 10
output valve from 0 to 100
signal error = 5 - level
signal total = integral(error, -1000, 1000)
signal demand = {demand}
valve = demand
"""
    controller = import_source(to_python(tp.from_rules(rules), manual=True)).Controller()
    controller.act([4])
    controller.act([5], manual=True, manual_action=[40])
    assert controller.act([5]) == pytest.approx([40])


@pytest.mark.parametrize("level", [2, 7])
@pytest.mark.parametrize(
    "rules",
    [
        "if level > 5: valve = 2 * first\nelse: valve = 3 * second",
        "if level > 5: valve = first + second\nelse: valve = second",
        "if level > 5: valve = first\nelse: valve = first - second",
        "valve = first + second",
    ],
)
def test_of_several_integrals_the_one_that_decides_follows_the_operator(rules, level):
    header = """
input level from 0 to 10
input error from -5 to 5
output valve from 0 to 100
signal first = integral(error, -1000, 1000)
signal second = integral(2 * error, -1000, 1000)
"""
    controller = import_source(to_python(tp.from_rules(header + rules), manual=True)).Controller()
    controller.act([level, 1])
    controller.act([level, 0], manual=True, manual_action=[40])
    assert controller.act([level, 0]) == pytest.approx([40])


def test_the_inner_integral_of_a_cascade_follows_the_operator():
    rules = """
input level from 0 to 10
input flow from 0 to 10
output valve from 0 to 100
signal wanted = integral(5 - level, 0, 10)
signal error = wanted - flow
signal total = integral(error, -1000, 1000)
valve = 2 * error + 0.5 * total
"""
    controller = import_source(to_python(tp.from_rules(rules), manual=True)).Controller()
    controller.act([2, 0])
    controller.act([5, 3], manual=True, manual_action=[40])
    assert controller.act([5, 3]) == pytest.approx([40])


def test_manual_refuses_an_integral_that_it_cannot_make_follow():
    head = "input x from 0 to 1\nsignal i = integral(x, -9, 9)\noutput a from 0 to 1\n"
    with pytest.raises(UnsupportedError, match="drives both"):
        to_python(tp.from_rules(head + "output b from 0 to 1\na = i\nb = i"), manual=True)
    causes = {"abs(i)": "'abs'", "max(i, 0.5 * i)": "'max'", "min(2 * i, i + 1)": "'min'"}
    remembered = ("smooth(i, 3)", "i - previous(i)", "delay(i, 2)", "change(i)")
    for size, cause in (causes | dict.fromkeys(remembered, "the memory in 'size'")).items():
        with pytest.raises(UnsupportedError, match=f"through {cause}"):
            to_python(tp.from_rules(head + f"signal size = {size}\na = size"), manual=True)


@pytest.mark.slow
def test_flags_are_bool_in_structured_text():
    policy = tp.from_rules("input wet as flag\ninput x\noutput u\nif wet: u = x + wet\nelse: u = 0")
    source = to_structured_text(policy)
    assert "wet : BOOL;" in source and "IF wet THEN" in source
    (block := FunctionBlock(source))(wet=True, x=2)
    assert block["u"] == 3

    policy = random_policy_for(np.random.default_rng(0), SEVERAL_HEADS["multi_binary"], 2)
    block = FunctionBlock(to_structured_text(policy))
    for row in ordinary_inputs(policy, 10):
        block(**dict(zip(block.inputs, row, strict=False)))
        found = np.array([block[name] for name in block.outputs[:-2]])
        assert (found.dtype, found.tolist()) == (bool, np.ravel(policy.act(row)).tolist())


class Masked(gym.Env):
    observation_space = gym.spaces.Dict(
        {"action_mask": gym.spaces.MultiBinary(3), "x": gym.spaces.Box(-1, 1, (1,))}
    )
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return {"action_mask": np.int8([0, 1, 1]), "x": np.float32([0.5])}, {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


def test_python_reads_the_mask_in_the_observation():
    policy = tp.from_rules("if x > 0: action_0\nelse: action_2", Masked)
    module = import_source(tp.export(policy, "masked.py", env=Masked, self_test=True).read_text())
    observation = Masked().reset()[0]
    assert (module.act(observation), module.act(observation, [1, 1, 1])) == (1, 0)
    assert module.self_test() == 0
