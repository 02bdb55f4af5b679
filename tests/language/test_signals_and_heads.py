"""The text of signals, of several heads and of masks."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

import treepolicy as tp
from benchmarks.pi_rules import compare
from tests.policies import (
    AWKWARD_NAMES,
    EVERY_SIGNAL,
    FAN,
    SEVERAL_HEADS,
    SWITCH,
    VALVES,
    cartpole_policy,
    random_policy_for,
)
from treepolicy.errors import InputError, PolicyError
from treepolicy.language.parameters import with_values
from treepolicy.policy import Feature, Signal
from treepolicy.policy.editing import merge_duplicates
from treepolicy.policy.parsing import parse_rules
from treepolicy.policy.printing import format_rules
from treepolicy.policy.storage import from_json, to_json

ROOT = Path(__file__).parents[2]
HEAT_PUMP = f"{ROOT}/envs/heat_pump/heat_pump.py:HeatPump"
CARTPOLE = cartpole_policy().schema
PUMP = """\
input tank in "degC" from 0 to 100
input price
output enable as choice (off, on)
output speed from 0 to 1
outputs dict "enable" discrete, "speed" box (1)

"""
SEPARATE = f"""{PUMP}\
# Below the set-point.
signal error in "K" = 50 - tank
signal running = previous(enable == on)

decide enable:
    # Hysteresis.
    if error + 4 * running > 2:
        enable = on
    else:
        enable = off

decide speed:
    # Gently.
    speed = clip(0.125 * error, 0, 1)
"""
GAME = "input x\nactions north, south, pickup\n"


def parse(text, schema=CARTPOLE):
    return parse_rules(text, source="rules.txt", ask_environment=lambda given: (schema, given))


@pytest.mark.parametrize(
    ("actions", "options"),
    [
        (FAN, {"masked": True}),
        (dataclasses.replace(FAN, name="action"), {"masked": True}),
        (SWITCH, {}),
        (VALVES, {}),
        *(
            (heads, {"separate": form})
            for heads in SEVERAL_HEADS.values()
            for form in (False, True)
        ),
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_text_loads_to_an_equal_policy(actions, options, seed):
    rng = np.random.default_rng(seed)
    policy = random_policy_for(rng, actions, signals=EVERY_SIGNAL if seed else (), **options)
    if seed == 2:
        policy = policy.with_graphs(map(merge_duplicates, policy.graphs))
    assert parse(str(policy)) == policy
    x = rng.normal(size=(50, len(policy.schema.columns)))
    without_header = parse(format_rules(policy, header=False), policy.schema)
    assert np.array_equal(without_header.graph.outputs(x), policy.graph.outputs(x))


def test_awkward_names_stay_text():
    policy = random_policy_for(
        np.random.default_rng(0), SEVERAL_HEADS["dict"], signals=EVERY_SIGNAL, separate=True
    )
    features = [Feature(f"{name} + if") for name in AWKWARD_NAMES[:4]]
    actions = policy.schema.actions.renamed(("action", *AWKWARD_NAMES[-3:]), ("",) * 4)
    schema = policy.schema.renamed(features=features, actions=actions)
    policy = dataclasses.replace(policy, schema=schema)
    assert parse(str(policy)) == policy


def test_separate_rules_keep_their_words_and_act_as_they_read():
    policy = from_json(to_json(parse(SEPARATE)))
    assert str(policy) == SEPARATE
    assert (policy.n_terms, policy.n_splits) == (3 + 2, 1)
    controller = policy.controller()
    actions = [controller.act([tank, 0]) for tank in (49, 46, 51, 52, 51)]
    assert [action["enable"] for action in actions] == [0, 1, 1, 0, 0]
    assert [action["speed"].tolist() for action in actions] == [[0.125], [0.5], [0], [0], [0]]


def test_heads_may_share_rules_or_come_in_any_order():
    shared = parse(f"{PUMP}if tank < 40: speed = 1, enable = on\nelse:\n enable = 0\n speed = 0")
    np.testing.assert_equal(shared.act([30, 0]), {"enable": 1, "speed": [1]})
    assert "    enable = off\n    speed = 0\n" in str(shared)
    turned = parse(f"{PUMP}decide speed: speed = 0.5\ndecide enable: on")
    np.testing.assert_equal(turned.act([30, 0]), {"enable": 1, "speed": [0.5]})
    choices = "input x\noutput a as choice (p, q)\noutput b as choice (p = 3, q)\na = q\nb = q"
    assert parse(choices).act([0]).tolist() == [1, 4]


def test_a_list_of_actions_asks_for_a_mask():
    policy = parse(f"{GAME}if x > 0: action = pickup, south\nelse: south")
    assert policy.schema.masked
    assert [policy.act([1], mask) for mask in ([1, 1, 1], [1, 1, 0], [1, 0, 0])] == [2, 1, 0]
    assert "mask required\n\nif x > 0:\n    action = pickup, south\n" in str(policy)
    assert parse(f"{GAME}mask required\nsouth").schema.masked


def test_params_stand_in_signals():
    text = """
        param steps = 2 from 1 to 9
        param shift = -1 from -2 to 2
        signal mean = smooth(pole_angle - shift, 2 * steps)
        if mean > 0: push_right
        else: push_left
    """
    tuned = parse(with_values(text, {"steps": 3}))
    assert tuned.schema.signals == (Signal("mean", "smooth(pole_angle - -1, 6)"),)


def test_rules_take_from_a_description_only_the_signals_that_they_name():
    signals = (Signal("a", "change(pole_angle)"), Signal("b", "2 * a"), Signal("c", "previous(a)"))
    described = dataclasses.replace(CARTPOLE, signals=signals)

    def signals_of(header, condition):
        text = f"{header}\nif {condition} > 0: push_right\nelse: push_left"
        return {s.name: s.expression for s in parse(text, described).schema.signals}

    assert signals_of("", "pole_angle") == {}
    assert list(signals_of("", "b")) == ["a", "b"]
    assert list(signals_of("signal d = c", "d")) == ["a", "c", "d"]
    assert signals_of("signal a = cart_position", "a") == {"a": "cart_position"}
    with pytest.raises(InputError, match="Rename this one"):
        signals_of("signal a = cart_position", "b")


def test_a_signal_may_take_the_place_of_an_excluded_feature():
    header = "input running as flag excluded\nactions off, on\n"
    policy = parse(f"{header}signal running = previous(action)\nif running: off\nelse: on")
    controller = policy.controller()
    assert [controller.act([1]) for _ in range(3)] == [1, 0, 1]
    assert parse(str(policy)) == policy
    assert policy.schema.signals_as_inputs.column_names == ["running"]
    with pytest.raises(InputError, match="Declare it before 'dwell'"):
        parse(f"{header}signal dwell = change(running)\nsignal running = previous(action)\non")


def test_a_long_signal_is_wrapped():
    policy = parse(f"signal s = {' - '.join(['-2 * pole_angle'] * 20)}\npush_left")
    assert max(map(len, str(policy).splitlines())) <= 100
    assert parse(str(policy)) == policy


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("signal s = change(pole_angel)\npush_left", "line 1, column 19: .*mean 'pole_angle'"),
        ("signal s = t\nsignal t = s\npush_left", "line 1, .*cycle: s -> t -> s"),
        ("signal s = smooth(pole_angle, n)\nsignal n = 3\npush_left", "'steps' .* be a number"),
        ("signal s = 1\nsignal s = 2\npush_left", "line 2, .*already a signal"),
        ("signal pole_angle = 1\npush_left", "a feature has this name"),
        ("signal s: 1\npush_left", "as in 'signal speed ="),
        ("signal s =\npush_left", "line 1, .*the line ends"),
        ("push_left\nsignal s = 1", "above the rules"),
        ("decide action:\n push_left", "several heads"),
        (f"{GAME}action = north, north", "already in the list"),
        (f"{PUMP}mask required\nenable = on\nspeed = 1", "line 7, .*one Discrete space"),
        (f"{PUMP}signal s = previous(action)\nenable = on\nspeed = 1", "Name one: enable, speed"),
        (f"{PUMP}enable = on", "also needs an equation for speed"),
        (f"{PUMP}enable = onn\nspeed = 1", "Did you mean 'on'"),
        (f"{PUMP}decide enable: on", "no rules decide speed"),
        (f"{PUMP}decide enable: on\ndecide enable: off", "already rules that decide"),
        (f"{PUMP}decide enable, speed: on", "write 'decide enable:'"),
        (f"{PUMP}decide enable: speed = 1\ndecide speed: speed = 1", "decide only 'enable'"),
        (f"{PUMP}decide enable: on, off\ndecide speed: speed = 1", "the end of the line"),
        (PUMP.replace("box (1)", "box (2)") + "speed = 1", "needs the next 2"),
        (PUMP.replace("outputs dict", "# ") + "speed = 1", "such as: outputs dict"),
    ],
)
def test_mistakes_are_named(text, problem):
    with pytest.raises(InputError, match=problem):
        parse(text)


def test_the_pi_rules_act_as_the_pi_controller():
    gaps = compare(range(3))
    assert gaps["share_between_limits"] > 0.1
    assert gaps["max_gap_same_observations"] < 1e-6


@pytest.mark.parametrize(
    ("page", "marker", "env", "actuator"),
    [
        ("signals", "signal spin", "CartPole-v1", None),
        ("signals", "signal running", HEAT_PUMP, "staged"),
        ("signals", "param kp", HEAT_PUMP, "inverter"),
        ("actions", "decide", HEAT_PUMP, "mixed"),
        ("actions", "mask required", "Taxi-v4", None),
    ],
)
def test_the_manuals_rules_play(page, marker, env, actuator):
    blocks = (ROOT / f"docs/{page}.md").read_text(encoding="utf-8").split("```")
    text = next(block for block in blocks if block.startswith(f"text\n{marker}"))
    options = {"env_kwargs": {"actuator": actuator}} if actuator else {}
    if marker == "signal running":
        options["describe"] = {"exclude": ["running", "dwell"]}
    if actuator == "mixed":
        options["describe"] = {"actions": [{"name": "enable", "choices": ["off", "on"]}, "speed"]}
    policy = tp.from_rules(text.removeprefix("text"), env, **options)
    assert np.isfinite(tp.evaluate(policy, env, episodes=1, **options).mean)


def test_the_limit_on_weights_counts_all_the_heads_together(monkeypatch):
    # Each head has 2 splits on 2 features, and so is within the limit by itself.
    rules = "    if x > 0: off\n    elif y > 0: on\n    else: off\n"
    text = "input x\ninput y\noutput a as choice (off, on)\noutput b as choice (off, on)\n"
    text += f"decide a:\n{rules}decide b:\n{rules}"
    saved = to_json(tp.from_rules(text))
    monkeypatch.setattr("treepolicy.policy.product.MAX_WEIGHTS", 7)
    for read, given in ((tp.from_rules, text), (from_json, saved)):
        with pytest.raises(PolicyError, match="exceed the limit of 7"):
            read(given)
