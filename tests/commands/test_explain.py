import json

import numpy as np
import pytest

import treepolicy as tp
from tests.policies import (
    EVERY_SIGNAL,
    SEVERAL_HEADS,
    cartpole_policy,
    random_policy,
    random_policy_for,
)
from treepolicy.errors import InputError

ROOM = """\
observation dict "air" (), "state" (2), "spare" ()
input "a=b, c" from 0 to 30 clamped 0 to 25
input door as flag
input mode as category (off, eco)
input spare
actions rest, cool
if door or mode is off: rest
elif "a=b, c" < 25: rest
else: cool
"""


def test_terms_shares_and_margin_worked_out_by_hand():
    explanation = tp.explain(cartpole_policy((0, -1, 2, 0)), [9, 0.25, 0.5, 0])
    (step,) = explanation.steps
    assert (step.question, step.answer) == ("cart_velocity - 2 * pole_angle < 0", True)
    assert (step.value, step.threshold, step.margin) == (-0.75, 0, 0.75)
    assert [(t.contribution, t.share) for t in step.terms] == [(0.25, 0.2), (-1, 0.8)]
    assert "the sum is -0.75, below 0: margin 0.75\nAction: push_right (1)" in str(explanation)
    assert "cart_position is outside its bounds" in str(explanation)


@pytest.mark.parametrize("rule", [None, "clip", "tanh"])
def test_the_path_follows_the_edges_to_the_action(rule):
    rng = np.random.default_rng(0)
    policy = random_policy(rng, 15, rule=rule, shared=True)
    graph = policy.graph
    for x in rng.normal(size=(20, 4)):
        explanation = tp.explain(policy, x)
        for step, onward in zip(explanation.steps, explanation.path[1:], strict=True):
            excess = graph.weights[step.node] @ x - graph.thresholds[step.node]
            assert graph.children[step.node, int(excess > 0)] == onward
            assert step.margin == pytest.approx(abs(excess))
        assert explanation.to_dict()["action"] == policy.act_batch([x])[0].tolist()
        for output in explanation.outputs:
            terms = sum(term.contribution for term in output.terms)
            assert terms + output.bias == pytest.approx(output.value)


@pytest.mark.parametrize(
    "words",
    [
        ["0", "-1e-3", "-.5", "2"],
        ["[0,", "-0.001, -0.5, 2]"],
        ["-0,-0.001,-0.5,2"],
        [repr(np.array([0, -0.001, -0.5, 2], dtype=np.float32))],
        [repr(list(np.array([0, -0.001, -0.5, 2])))],
        ["pole_angle=-0.5", "pole_angular_velocity=2", "cart_velocity=-1e-3"],
        ["cart_position=0, cart_velocity = -0.001, pole_angle=-0.5 pole_angular_velocity=2"],
    ],
)
def test_the_ways_to_type_an_observation(cli, words):
    cartpole_policy().save("p.json")
    code, out, _ = cli("explain", "p.json", "--obs", *words, "--json")
    assert (code, list(json.loads(out)["observation"].values())) == (0, [0, -0.001, -0.5, 2])


@pytest.mark.parametrize(
    "obs",
    [
        {"air": 28, "state": [0, 1], "spare": 0},
        {"a=b, c": 28, "door": False, "mode": "eco"},
        ["a=b, c=28", "door=no", "mode=1"],
        "28 false eco 0",
    ],
)
def test_flags_categories_and_clamps(obs):
    text = str(tp.explain(tp.from_rules(ROOM), obs))
    assert text.startswith("1. door?  no\n2. mode is off?  no\n3. a=b, c < 25?  no\n")
    assert "a tie means no" in text and "clamped to 25" in text and "Action: cool" in text


@pytest.mark.parametrize(
    ("obs", "message"),
    [
        ([1, 2], "has 2 values, but the policy takes 4"),
        ("1 2 3 4 5", "has 5 values, but the policy takes 4"),
        ("1 2 x 4", "'pole_angle' must be a number"),
        ("1 2 nan 4", "must be finite"),
        ("0 1.7e308 1.7e308 1.7e308", "a sum overflows"),
        ("pole_angel=1", "Did you mean 'pole_angle'"),
        ("pole_angle=1", "also read cart_velocity, pole_angular_velocity"),
        (["pole_angle=1", "pole_angle=2"], "twice"),
        (["pole_angle=1", "2"], "Name all the values, or none"),
    ],
)
def test_a_wrong_observation_is_named(obs, message):
    with pytest.raises(InputError, match=message):
        tp.explain(cartpole_policy(), obs)


TIMER = """\
input t from 0 to 40
input unused
signal slope = change(t)
signal ahead = t + 3 * slope
signal dwell = steps_since_change(action)
actions off, on
if ahead < 20 and dwell >= 1: on
else: off
"""


def test_signals_come_from_the_past_or_are_given(cli):
    tp.from_rules(TIMER).save("p.json")

    def signals(*flags):
        result = json.loads(cli("explain", "p.json", "--obs", *flags, "--json")[1])
        return [one["value"] for one in result["signals"]], result["action"], len(result["notes"])

    assert signals("t=21") == ([0, 21, 0], 0, 1)
    assert signals("t=21", "--past", "25", "0", "--past", "t=23") == ([-2, 15, 1], 1, 0)
    assert signals("t=21", "slope=-1", "dwell=7") == ([-1, 18, 7], 1, 0)
    assert signals("ahead=3", "dwell=7") == ([3, 7], 1, 0)
    text = cli("explain", "p.json", "--obs", "t=21", "slope=-1")[1]
    assert text.startswith("slope = -1, as given\nahead = 18, from t + 3 * slope\n")
    assert "first step" in text
    assert "also read t" in cli("explain", "p.json", "--obs", "slope=1")[2]


@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("heads", SEVERAL_HEADS)
def test_every_step_of_an_episode_is_explained_with_the_action_taken(heads, separate):
    rng, actions = np.random.default_rng(0), SEVERAL_HEADS[heads]
    policy = random_policy_for(rng, actions, 3, signals=EVERY_SIGNAL, separate=separate)
    controller, episode = policy.controller(), rng.normal(size=(4, 4))
    for step, observation in enumerate(episode):
        explanation = tp.explain(policy, observation, past=episode[:step])
        taken = actions.as_rows(controller.act(observation))
        written = json.loads(json.dumps(explanation.to_dict()))["action"]
        np.testing.assert_array_equal(actions.as_rows(actions.checked(written)), taken)
        assert [o.action for o in explanation.outputs] == taken[0, ~actions.is_choice].tolist()
    first = actions.names[0]
    assert (f"\n{first}:\n    1. " in str(explanation)) == separate
    assert f"Action: {first} = " in str(explanation)
    assert (f"\n    {first} = {explanation.choices[first]}\n" in str(explanation)) == separate


@pytest.mark.parametrize(
    "mask", ["a, b", ["1", "1", "0"], "[ True  True False]", np.array([1, 1, 0])]
)
def test_a_mask_by_name_or_by_truth_values(mask):
    policy = tp.from_rules("input t\nactions a, b, c\nmask required\naction = c, b")
    assert str(tp.explain(policy, [0], mask=mask)) == "Not allowed: c\nAction: b (1)"
    assert "Action: c (2)\nEvery action was taken" in str(tp.explain(policy, [0]))
    for wrong, message in (("1 0", "each of the 3"), ("d", "not an action"), ([0, 0, 0], "mask")):
        with pytest.raises(InputError, match=message):
            tp.explain(policy, [0], mask=wrong)
