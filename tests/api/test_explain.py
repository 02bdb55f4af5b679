import json

import numpy as np
import pytest

import treepolicy as tp
from tests.policies import cartpole_policy, random_policy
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
