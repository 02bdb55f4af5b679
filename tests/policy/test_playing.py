"""Every way to play a policy gives the same action: in any space, and with faulty inputs."""

import json
import math
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

import treepolicy as tp
from treepolicy.environments.spaces import schema_of_spaces
from treepolicy.errors import InputError, PolicyError
from treepolicy.policy import (
    ClassLeaves,
    DiscreteActions,
    Feature,
    Graph,
    LinearLeaves,
    Part,
    Schema,
    Signal,
    TreePolicy,
)
from treepolicy.policy.printing import NodeFormatter

FIXTURES = Path(__file__).parents[1] / "fixtures"
ON_OFF = DiscreteActions.named(["off", "on"])
REACTOR = """
input temp from 280 to 400
input flow from 0 to 10
input unread from 0 to 1
output valve from 0 to 100
{signal}
"cool": when temp > 360 then valve >= 90

if temp > 360:
    valve = 100
else:
    valve = clip(temp - 300 + 2 * {term}, 0, 100)
"""
PLAIN = REACTOR.format(signal="", term="flow")
WITH_MEMORY = REACTOR.format(
    signal="signal slow = smooth(flow, 4) + previous(valve) / 9", term="slow"
)


def faulty_episodes(seed):
    rng = np.random.default_rng(seed)
    rows = rng.uniform([280, 0, 0], [400, 10, 1], (25, 4, 3))
    faults = rng.choice([math.nan, math.inf, -127, 1e300], rows.shape)
    return np.where(rng.random(rows.shape) < 0.1, faults, rows)


@pytest.mark.parametrize("text", [PLAIN, WITH_MEMORY], ids=["plain", "with memory"])
@pytest.mark.parametrize("seed", range(2))
def test_every_call_plays_faults_as_the_exported_program_does(text, seed):
    policy = tp.load(tp.from_rules(text).with_fallback("30").save("policy.json"))
    make = runpy.run_path(str(tp.export(policy, "program.py")))["Controller"]
    programs, controllers = [make() for _ in range(4)], [policy.controller() for _ in range(4)]
    batch_state, state, statuses = None, None, set()
    for rows in faulty_episodes(seed):
        expected = [list(program.act(row)) for program, row in zip(programs, rows, strict=True)]
        for controller, program, row, action in zip(
            controllers, programs, rows, expected, strict=True
        ):
            assert (controller.act(row).tolist(), controller.status) == (action, program.status)
            statuses.add(controller.status)
        actions, batch_state = policy.predict(rows, batch_state)
        action, state = policy.predict(rows[0], state)
        assert (actions.tolist(), action.tolist()) == (expected, expected[0])
        if text == PLAIN:
            assert (
                policy.act_batch(rows).tolist()
                == [policy.act(r).tolist() for r in rows]
                == expected
            )
    assert statuses == {"ok", "fallback"}


@pytest.mark.parametrize(
    ("observation", "valve", "status", "faulty"),
    [
        ([320, 5, math.nan], 30, "ok", None),
        ([320, math.nan, 0], 10, "fallback", "flow"),
        ([-127, 5, 0], 10, "fallback", "temp"),
        ([370, math.nan, 0], 90, "fallback", "flow"),  # The claim's own input is healthy.
    ],
)
def test_the_status_names_the_faulty_input(observation, valve, status, faulty):
    controller = tp.from_rules(PLAIN).with_fallback([10]).controller()
    action = controller.act(observation)
    assert (action[0], controller.status, controller.faulty_input) == (
        pytest.approx(valve),
        status,
        faulty,
    )


@pytest.mark.parametrize("signal", ["", "signal mean = smooth(temp, 3)"])
def test_a_claim_on_the_past_is_guarded_however_it_is_spelled(signal):
    claim = "const steps = 3\nwhen smooth(temp, steps) > 340.0 then valve >= 40\n"
    text = claim + REACTOR.format(signal=signal, term="flow")
    for policy in (tp.from_rules(text + "fallback 10"), tp.from_rules(text).with_fallback([10])):
        controller = policy.controller()
        valves = [controller.act([temp, math.nan, 0])[0] for temp in (355, 330, 300)]
        assert valves == pytest.approx([40, 40, 10])
        assert tp.from_rules(str(policy)) == policy


def test_without_a_fallback_only_what_is_read_is_refused():
    policy = tp.from_rules(PLAIN)
    controller = policy.controller()
    assert policy.act([320, 5, math.nan])[0] == policy.act_batch([[320, 5, math.inf]])[0, 0] == 30
    assert controller.act(np.array([320.0, 20, 0]))[0] == 60
    assert (controller.status, controller.faulty_input) == ("out_of_bounds", "flow")
    for act in (policy.act, controller.act, lambda one: policy.act_batch([[320, 5, 0], one])):
        with pytest.raises(InputError, match="'flow' is nan"):
            act([320, math.nan, 0])


@pytest.mark.parametrize(
    ("action", "cause"),
    [("101", "from 0 to 100"), ([-1], "outside the bounds"), ([1, 2], "one finite")],
)
def test_a_fallback_must_be_an_action(action, cause):
    with pytest.raises(tp.TreePolicyError, match=cause):
        tp.from_rules(PLAIN).with_fallback(action)


def test_a_fault_travels_the_length_of_the_longest_delay():
    text = REACTOR.format(signal="signal late = delay(valve * flow, 1000)", term="late")
    assert tp.from_rules(text).reference.checks.of_rules >= {0, 1}


@pytest.mark.parametrize("unread", [0, math.nan], ids=["ordinary step", "reference step"])
def test_memory_passes_over_a_recorded_action_that_gives_it_no_value(unread):
    text = REACTOR.format(signal="signal inverse = previous(100 / valve)", term="inverse")
    controller = tp.from_rules(text).controller()
    assert controller.act([320, 5, unread])[0] == 20
    assert controller.act([340, 5, unread])[0] == 40 + 2 * 100 / 20
    controller.record([0])
    assert controller.act([300, 5, unread])[0] == 2 * 100 / 20


def test_predict_never_drops_the_memory_silently():
    policy, row = tp.from_rules(WITH_MEMORY), [320, 5, 0]
    for arguments in ({}, {"state": None, "episode_start": [False]}):
        with pytest.raises(InputError, match="needs back at each step"):
            policy.predict(row, **arguments)
    assert policy.predict(row, episode_start=[True])[0] == policy.predict(row, None)[0] == 30


def test_only_the_signals_that_are_read_are_computed():
    texts = {"square": "a * a", "twice": "2 * b", "more": "twice + 1", "last": "previous(a)"}
    signals = tuple(Signal(*pair) for pair in texts.items())
    schema = Schema((Feature("a"), Feature("b")), ON_OFF, signals=signals)

    def reading(column):
        return TreePolicy(Graph(np.eye(6)[[column]], [2], [[1, 2]], ClassLeaves([0, 1])), schema)

    policy = reading(4)
    assert policy.played.schema.column_names == ["a", "b", "twice", "more"]
    assert policy.played.schema is reading(4).played.schema
    assert pickle.loads(pickle.dumps(policy)).act([1e200, 1]) == policy.act([1e200, 1]) == 1
    for written in ("last", "previous( a )"):
        claimed = policy.with_provenance(requirements=(f"when {written} > 0 then action == on",))
        assert "last" in claimed.played.schema.column_names


@pytest.mark.parametrize("sign", [1, -1])
def test_a_literal_compared_with_a_float32_feature_means_that_float32(sign):
    rng = np.random.default_rng(0)
    for literal in np.round(rng.normal(size=100), 3) * 10.0 ** rng.integers(-2, 3, 100):
        literal, single = float(f"{literal:.6g}"), np.float32(f"{literal:.6g}")
        graph = Graph([[sign]], [sign * literal], [[1, 2]], ClassLeaves([0, 1]))
        policy = TreePolicy(graph, Schema((Feature("x", dtype="float32"),), ON_OFF))
        near = np.array([np.nextafter(single, to) for to in np.float32([-np.inf, single, np.inf])])
        assert policy.act_batch(near[:, None]).tolist() == (sign * near > sign * single).tolist()
        assert policy.act([literal]) == 0
        assert NodeFormatter(policy).as_read(0) == (((0, 1.0),), literal)
        assert TreePolicy(graph, Schema((Feature("x"),), ON_OFF)).graph is graph


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(-10, 10, (2,), np.int64),
        spaces.Box(0, 255, (1, 2), np.uint8),
        spaces.Box(0, np.inf, (2,), np.int64),
        spaces.Box(-np.inf, np.inf, (2,), np.int32),
        spaces.Box(0, 1, (2,), bool),
        spaces.Box(-0.3, 0.7, (2,), np.float16),
        spaces.Box(1e9, 1e9 + 1, (2,), np.float64),
        spaces.Box(-np.inf, 5, (2,), np.float32),
    ],
    ids=str,
)
def test_an_action_lies_in_any_box(space):
    schema = schema_of_spaces(spaces.Box(-np.inf, np.inf, (1,), np.float64), space)
    leaves = LinearLeaves([[[1], [-1]]], [[0, 0]])
    policy = tp.load(TreePolicy(Graph(np.zeros((0, 1)), [], [], leaves), schema).save("p.json"))
    x = np.array([[0.5], [1.5], [2.5], [-3.6], [300], [1e9 + 0.5], [1e30]])
    actions = policy.act_batch(x)
    noisy = schema.actions.perturbed(actions, 0.5, np.random.default_rng(0))
    assert all(action in space for action in [*actions, *noisy])
    assert np.array_equal(actions, [policy.act(row) for row in x])
    if space.dtype.kind != "f":
        sums = np.array([[round(y), round(-y)] for y in x[:5, 0]]).reshape(5, *space.shape)
        assert np.array_equal(actions[:5], sums.clip(space.low, space.high))


def test_a_dict_observation_brings_its_own_mask():
    graph = Graph([[1]], [0], [[1, 2]], ClassLeaves.ranked([[0, 2], [1, 2]]))
    layout = {"container": "dict", "parts": (Part((1,), "x"),), "masked": True}
    policy = TreePolicy(graph, Schema((Feature("x"),), DiscreteActions.named("abc"), **layout))
    rows = [{"x": [1.0], "action_mask": mask} for mask in ([1, 1, 1], [1, 0, 1], [1, 0, 0])]
    batch = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    for act in (policy.act, policy.controller().act, lambda row: policy.predict(row)[0]):
        assert [act(row) for row in rows] == [1, 2, 0]
    for actions in (policy.act_batch(rows), policy.act_batch(batch), policy.predict(batch)[0]):
        assert actions.tolist() == [1, 2, 0]
    with pytest.raises(InputError, match="needs a mask"):
        policy.act({"x": [1.0]})


def test_the_landers_legs_of_the_first_release_get_their_true_names():
    rules = "if left_leg_contact:\n    action = 0\nelse:\n    action = 2\n"
    policy = tp.from_rules(rules, "LunarLander-v3")
    policy = policy.with_provenance(requirements=("when left_leg_contact then action == 0",))
    text = policy.save("new.json").read_text()
    swapped = (
        text.replace("left_leg", "@").replace("right_leg", "left_leg").replace("@", "right_leg")
    )
    Path("old.json").write_text(swapped)
    assert tp.load("old.json").save("again.json").read_text() == text


def test_a_file_of_version_3_acts_as_it_did():
    policy = tp.load(FIXTURES / "v3/orders.json")
    assert (policy.step_seconds, policy.fallback) == (86_400, (5,))
    rows = np.float32([[10.5, 0.3], [10.5, 0.31], [90, 0.1], [math.nan, 0.1]])
    assert policy.act_batch(rows).tolist() == [[30], [0], [0], [5]]
    assert "param target = 40 from 20 to 60" in tp.export(policy, "rules.txt").read_text()
    assert tp.load(FIXTURES / "v3/orders.txt") == policy


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"fallback": {"order": 51}}, "outside the bounds"),
        ({"fallback": {"order": 2.5}}, "no value of 'order'"),
        ({"fallback": {"order": "many"}}, "no value of 'order'"),
        ({"fallback": {"orders": 1}}, "a value for each of: order"),
        ({"step_seconds": 0}, "more than 0 seconds"),
    ],
)
def test_what_version_3_adds_is_validated(change, cause):
    document = json.loads((FIXTURES / "v3/orders.json").read_text())
    Path("p.json").write_text(json.dumps(document | change))
    with pytest.raises(PolicyError, match=cause):
        tp.load("p.json")
