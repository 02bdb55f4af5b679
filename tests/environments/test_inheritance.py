"""Names, units and the best return outside a wrapper."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers

import treepolicy as tp
from tests.tasks import Sign
from treepolicy.environments.inheritance import trusted_metadata
from treepolicy.environments.loading import load_task

POLE = [
    ("cart_position", "m"),
    ("cart_velocity", "m/s"),
    ("pole_angle", "rad"),
    ("pole_angular_velocity", "rad/s"),
]


def wrapped(wrap, name="CartPole-v1", **options):
    return load_task(lambda: wrap(gym.make(name)), **options)


def labels(task):
    return [(feature.name, feature.unit) for feature in task.schema.features]


def changing(function, size=4):
    space = spaces.Box(-np.inf, np.inf, (size,))
    return lambda env: wrappers.TransformObservation(env, function, space)


class Shaped(gym.Wrapper):
    """Reads the simulator itself, as reward shaping often does."""

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward - abs(self.unwrapped.state[0]), *rest


class InDegrees(gym.Wrapper):
    def step(self, action):
        observation, *rest = self.env.step(action)
        return observation * [1, 1, 180 / np.pi, 1], *rest


NOISE = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("wrap", "expected"),
    [
        (Shaped, POLE),
        (changing(lambda x: x + NOISE.normal(0, 0.01, 4)), POLE),
        (changing(lambda x: x[::-1]), POLE[::-1]),
        (changing(lambda x: x[[2, 0]], 2), [POLE[2], POLE[0]]),
        (InDegrees, [*POLE[:2], ("scaled_pole_angle", ""), POLE[3]]),
        (changing(lambda x: x + 1), [(f"scaled_{name}", "") for name, _ in POLE]),
        (changing(lambda x: np.append(x[:3], x[0] * x[1])), [*POLE[:3], ("obs_3", "")]),
        (wrappers.TimeAwareObservation, [*POLE, ("obs_4", "")]),
    ],
)
def test_a_name_stays_with_its_number_and_a_unit_only_while_it_is_true(wrap, expected):
    assert labels(wrapped(wrap)) == expected


def test_names_from_metadata_follow_too_unless_the_wrapper_has_its_own():
    def reversed_sign(**metadata):
        env = changing(lambda x: x[::-1], 2)(Sign())
        env.metadata = env.metadata | metadata
        return env

    assert load_task(reversed_sign).schema.column_names == ["price", "heat"]
    own = load_task(reversed_sign, env_kwargs={"feature_names": ["a", "b"]}).schema
    assert (own.column_names, own.actions.names) == (["a", "b"], ("wait", "buy"))


def test_actions_keep_their_names_only_where_they_do_the_same():
    mirrored = wrapped(lambda env: wrappers.TransformAction(env, lambda a: 1 - a, None))
    assert mirrored.schema.actions.names == ("push_right", "push_left")
    rescaled = wrapped(lambda env: wrappers.RescaleAction(env, 0, 1), "Pendulum-v1")
    assert [one.label for one in rescaled.schema.actions.outputs] == ["scaled_torque"]


def test_the_best_return_goes_when_the_rewards_change():
    def best_return(wrap):
        def make():
            env = Sign()
            env.metadata["best_return"] = 8
            return wrap(env)

        return load_task(make).best_return

    class Doubled(gym.Wrapper):
        def step(self, action):
            observation, reward, *rest = self.env.step(action)
            return observation, 2 * reward, *rest

    assert (best_return(gym.Wrapper), best_return(Doubled)) == (8, None)


def test_running_statistics_get_a_warning():
    with pytest.warns(UserWarning, match="NormalizeObservation.*Remove the wrapper"):
        assert labels(wrapped(wrappers.NormalizeObservation)) != POLE


def as_cleanrl(env):
    clipped = wrappers.TransformReward(wrappers.NormalizeReward(env), lambda r: np.clip(r, -1, 1))
    return wrappers.RecordEpisodeStatistics(clipped)


@pytest.mark.parametrize(
    "options",
    [
        {"env": "Pendulum-v1", "env_wrapper": "NormalizeReward"},
        {"env": "Pendulum-v1", "env_wrapper": as_cleanrl},
        {"env": lambda: as_cleanrl(gym.make("Pendulum-v1"))},
        {"env": as_cleanrl(gym.make("Pendulum-v1"))},
        {"env": lambda: wrappers.vector.NormalizeReward(gym.make_vec("Pendulum-v1", 1))},
        {"env": lambda: gym.make_vec("Pendulum-v1", 1, wrappers=[as_cleanrl])},
    ],
)
def test_a_return_is_never_a_normalised_one(options):
    env = gym.make("Pendulum-v1")
    env.reset(seed=3)
    expected = sum(env.step(np.float32([1]))[1] for _ in range(200))
    played = tp.evaluate("constant:1", episodes=1, seed=3, quiet=True, **options)
    assert played.mean == pytest.approx(expected)


def test_the_length_of_a_step_follows_the_wrappers_into_the_policy():
    def timed():
        env = Sign()
        env.metadata = env.metadata | {"step_seconds": 0.5}
        return env

    repeated = {"env_wrapper": {"RepeatAction": {"num_repeats": 3}}}
    assert tp.from_rules("wait", timed, frame_stack=2).step_seconds == 0.5
    assert tp.from_rules("wait", timed, **repeated).step_seconds == 1.5
    assert tp.from_rules("wait", timed, describe={"step_seconds": 2}).step_seconds == 2


def test_frozen_statistics_are_only_a_scale():
    def frozen(env):
        env = wrappers.NormalizeObservation(env)
        env.update_running_mean = False
        return env

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert labels(wrapped(frozen))[2] == ("scaled_pole_angle", "")


def test_a_wrapper_that_cannot_be_tried_is_believed_with_a_warning():
    class Strict(gym.Wrapper):
        def step(self, action):
            step = self.env.step(action)
            assert np.allclose(step[0], self.unwrapped.state)
            return step

    with pytest.warns(UserWarning, match="Strict could not be tried"):
        assert labels(wrapped(Strict)) == POLE


def stacked(name="CartPole-v1"):
    return wrappers.FrameStackObservation(gym.make(name), 3)


def test_stacked_frames_are_named_by_their_age_in_rules_and_claims():
    rules = "if pole_angle - 0.9 * pole_angle[-1] > 0: push_right\nelse: push_left"
    policy, env = tp.from_rules(rules, stacked), stacked()
    assert tp.from_rules(str(policy)) == policy and '"pole_angle[' not in str(policy)
    before, _ = env.reset(seed=0)
    now = env.step(1)[0]
    seen = tp.explain(policy, now).observation
    assert seen["pole_angle[-1]"] == before[-1, 2] != now[-1, 2] == seen["pole_angle"]
    assert tp.check(
        policy, when="pole_angle > 0.01 and pole_angle[-1] < 0", then="action == push_right"
    )


def test_a_description_of_one_frame_serves_the_stack():
    described = {"features": ["x", "v", "a", "w"], "exclude": ["x", "v", "w", "a[-2]"]}
    assert load_task(stacked, describe=described).schema.column_names == ["a[-1]", "a"]


def test_stacked_states_keep_their_digits():
    schema = load_task(lambda: stacked("FrozenLake-v1")).schema
    values = dict(zip(schema.column_names, schema.encode(np.array([0, 4, 6])), strict=True))
    assert [values[name] for name in ("row[-1]", "column[-1]", "row", "column")] == [1, 0, 1, 2]


def test_a_live_environment_loses_the_names_that_a_wrapper_may_change():
    flipped = gym.wrappers.TransformObservation(Sign(), np.flip, None)
    with pytest.warns(UserWarning, match="TransformObservation may change what the features"):
        assert trusted_metadata(flipped) == {"action_names": ["wait", "buy"]}
    assert trusted_metadata(gym.wrappers.TimeLimit(Sign(), 3)) == Sign().metadata
