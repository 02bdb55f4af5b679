import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import treepolicy as tp
from tests.tasks import SEVERAL_HEADS, Paid
from treepolicy.environments.loading import load_task
from treepolicy.errors import InputError, UnsupportedError


def paid(kind):
    return lambda: Paid(SEVERAL_HEADS[kind])


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("multi_discrete", ("action_0", "action_1")),
        ("tuple", ("action_0", "action_1", "action_2")),
        ("dict", ("valves_0", "valves_1", "enable", "speed")),
    ],
)
def test_heads_are_named_by_key_or_by_place(kind, names):
    assert load_task(paid(kind)).schema.actions.names == names


@pytest.mark.parametrize("kind", SEVERAL_HEADS)
def test_a_function_and_the_baselines_act_within_the_space(kind):
    space = SEVERAL_HEADS[kind]
    space.seed(0)
    action = space.sample()
    actions = load_task(paid(kind)).schema.actions
    (row,) = actions.as_rows([action])
    constant = "constant:" + ",".join(f"{value:.17g}" for value in row)
    players = {"function": lambda _: action, "constant": constant, "random": "random"}
    compared = tp.evaluate(players, paid(kind), episodes=3, trace=True, quiet=True)
    trace = compared["function"].trace()
    assert trace.rewards.tolist() == [paid(kind)().mark(x, action) for x in trace.inputs]
    assert compared["constant"].returns.tolist() == compared["function"].returns.tolist()
    assert len(np.unique(compared["random"].trace().actions, axis=0)) > 2
    assert set(actions.names) <= set(compared.steps().columns)


def test_a_description_names_heads_and_their_choices():
    listed = ["inlet", "outlet", {"name": "pump", "choices": ["stop", "run"]}]
    describe = {"actions": [*listed, {"name": "rate", "unit": "l/s"}]}
    inlet, _, pump, rate = load_task(paid("dict"), describe=describe).schema.actions.heads
    assert (inlet.name, inlet.names) == ("inlet", ("off", "on"))
    assert (pump.name, pump.names) == ("pump", ("stop", "run"))
    assert (rate.names, rate.units) == (("rate",), ("l/s",))


@pytest.mark.parametrize(
    ("env", "actions", "message"),
    [
        (paid("dict"), ["a", "b"], "2 actions, but the environment has 4"),
        (paid("tuple"), [{"name": "a", "choices": ["x"]}, "b", "c"], "'a' is a number"),
        (paid("tuple"), ["a", "b", {"name": "c", "choices": ["x"]}], "1 choices of 'c'"),
        (paid("tuple"), ["a", "b", "a"], "'a'"),
        ("CartPole-v1", [{"name": "push", "choices": ["l", "r"]}], "one of several heads"),
    ],
)
def test_a_description_that_does_not_fit_is_refused(env, actions, message):
    with pytest.raises(InputError, match=message):
        load_task(env, describe={"actions": actions})


@pytest.mark.parametrize(
    "space",
    [
        spaces.Dict(a=spaces.Tuple([spaces.Discrete(2)])),
        spaces.Text(3),
    ],
)
def test_other_action_spaces_are_refused(space):
    with pytest.raises(UnsupportedError, match="one flat Tuple or Dict"):
        load_task(lambda: Paid(space))


def test_names_of_heads_pass_only_a_wrapper_that_keeps_the_actions():
    def named():
        env = paid("multi_binary")()
        env.metadata = {"action_names": ["fan", "pump", "lamp"]}
        return env

    def through(change):
        task = load_task(lambda: gym.wrappers.TransformAction(named(), change, None))
        return task.schema.actions.names

    assert through(np.copy) == ("fan", "pump", "lamp")
    assert through(np.flip) == ("action_0", "action_1", "action_2")


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (spaces.Box(-10, 10, (2,), np.int64), [3, -10]),
        (spaces.Box(0, 255, (2,), np.uint8), [3, 0]),
        (spaces.Box(0, np.inf, (2,), np.int32), [3, 0]),
        (spaces.Box(0, 1, (2,), bool), [1, 0]),
        (spaces.Box(1e6, 2e6, (2,), np.float64), [1e6, 1e6]),
        (spaces.Box(-4, 2, (2,), np.float16), [2, -4]),
    ],
)
def test_any_box_gets_members_of_its_space(space, expected):
    policy = tp.from_rules("action_0 = 2.75\naction_1 = -50", lambda: Paid(space))
    action = policy.act(Paid(space).reset(seed=0)[0])
    assert action in space and action.tolist() == expected
