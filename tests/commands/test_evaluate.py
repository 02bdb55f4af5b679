import itertools
import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from scipy import stats

import treepolicy as tp
from tests.policies import cartpole_policy
from tests.tasks import Sign
from tests.walk import WALK, Walk, homing_policy
from treepolicy.errors import EnvError, InputError, PolicyError, TeacherError

# From the positions 0 to 4, in four steps.
HOMING_RETURNS = [-2, -2, -2, -4, -6]
LEFT_RETURNS = [-10, -6, -4, -4, -6]


def walk(policy, **options):
    return tp.evaluate(policy, Walk, **{"episodes": 5, "quiet": True} | options)


def test_returns_are_those_of_a_plain_gymnasium_loop():
    policy, env, expected = cartpole_policy((0, 0, 1, 0)), gym.make("CartPole-v1"), []
    for seed in range(50_000, 50_004):
        (observation, _), total, done = env.reset(seed=seed), 0, False
        while not done:
            observation, reward, *ends, _ = env.step(int(observation[2] > 0))
            total, done = total + reward, any(ends)
        expected.append(total)
    result = tp.evaluate(policy, episodes=4)
    assert result.returns.tolist() == expected
    assert (result.mean, result.std) == (np.mean(expected), np.std(expected))


def test_differences_are_paired():
    comparison = walk({"homing": homing_policy(), "left": "constant:left"})
    assert comparison["homing"].returns.tolist() == HOMING_RETURNS
    assert comparison[1].returns.tolist() == LEFT_RETURNS
    (row,) = comparison.differences().to_dict("records")
    expected = stats.ttest_rel(HOMING_RETURNS, LEFT_RETURNS).confidence_interval()
    assert (row["mean"], row["low"], row["high"]) == pytest.approx((2.8, *expected))
    assert (row["higher"], row["same"], row["lower"]) == (3, 2, 0)
    assert "homing - left   +2.8 [-1.4, +7.0] " in str(comparison)
    assert comparison.to_frame().groupby("policy")["return"].sum().to_dict() == {
        "homing": -16,
        "left": -30,
    }


def test_metrics_reduce_the_steps_that_report_them():
    hows = ("sum", "mean", "max", "min", "last")
    metrics = [f"position:{how}" for how in hows] + ["at_three:sum", "at_three:mean"]
    result = walk("constant:0", metrics=metrics)
    frame = result.to_frame().set_index("seed")
    assert frame.loc[50_004, metrics].tolist() == [6, 1.5, 3, 0, 0, 1, 1]  # 3, 2, 1, 0
    assert frame.loc[50_000, "at_three:sum"] == 0
    assert np.isnan(frame.loc[50_000, "at_three:mean"])
    assert result.to_dict()["metrics"]["at_three:mean"] == {"mean": 1, "interval": None}


@pytest.mark.parametrize("trace", [False, True])
def test_steps_are_the_same_kept_or_replayed(trace):
    result = walk(homing_policy(), metrics="position:max", trace=trace)
    assert result.steps([50_002]).to_dict("list") == {
        "seed": [50_002] * 4,
        "step": [0, 1, 2, 3],
        "reward": [-1, 0, -1, 0],
        "leaf": [0, 0, 1, 0],
        "action": ["left", "left", "right", "left"],
        "position": [2, 1, 0, 1],
        "time": [0, 1, 2, 3],
        "info.position": [1, 0, 1, 0],
    }
    assert result.steps().groupby("seed")["reward"].sum().tolist() == HOMING_RETURNS
    with pytest.raises(InputError, match="50000 to 50004"):
        result.steps([7])


def test_a_random_episode_depends_on_its_seed_alone():
    comparison = walk(["random", "random"], env_kwargs={"length": 30})
    steps = comparison.steps([50_003])
    assert list(steps["policy"].unique()) == ["random #1", "random #2"]
    assert steps["reward"].sum() == 2 * comparison[0].returns[3]
    assert set(steps["action"]) == {"left", "right"}


def test_a_replay_that_differs_is_flagged():
    calls = itertools.count()
    result = walk(lambda _: next(calls) < 20)
    with pytest.warns(UserWarning, match="other returns"):
        result.steps()


def test_a_trace_is_the_episode_that_was_evaluated_even_if_it_depends_on_earlier_ones(recwarn):
    class Tiring(Walk):
        played = 0

        def step(self, action):
            observation, reward, *rest = super().step(action)
            self.played += 1
            return observation, reward - self.played, *rest

    result = tp.evaluate(homing_policy(), Tiring, episodes=5)
    assert result.steps(50_003)["reward"].sum() == result.returns[3] == -4 - (13 + 14 + 15 + 16)
    assert not recwarn


def test_a_controller_with_memory_is_reset_before_each_episode():
    class RightOnce:
        def reset(self):
            self.moves = iter(["right", "left", "left", "left"])

        def __call__(self, observation):
            return next(self.moves)

    assert walk(RightOnce).returns.tolist() == [-4, -4, -6, -10, -14]


@pytest.mark.slow
def test_memory_does_not_grow_with_steps():
    def peak(length):
        tracemalloc.start()
        walk(homing_policy(), episodes=1, env_kwargs={"length": length}, metrics="position:mean")
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(10)
    assert peak(10_000) < peak(100) + 10_000  # One byte a step; a kept reward takes 32.


def test_a_continuous_constant_is_applied():
    steps = tp.evaluate("constant:-1.5", "Pendulum-v1", episodes=1, max_episode_steps=3).steps()
    assert steps["torque"].tolist() == [-1.5] * 3


@pytest.mark.slow
def test_sb3_models_play_as_they_predict():
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", "CartPole-v1", seed=0, policy_kwargs={"net_arch": [8]})
    model.save("agent.zip")
    entries = [lambda o: model.predict(o, deterministic=True)[0], model, "agent.zip"]
    expected, live, saved = tp.evaluate(entries, "CartPole-v1", episodes=3)
    assert expected.returns.tolist() == live.returns.tolist() == saved.returns.tolist()
    assert saved.to_dict()["n_parameters"] == (4 * 8 + 8) + (8 * 2 + 2)


class NeedsGain:
    def __init__(self, gain):
        self.gain = gain


class FailsToReset:
    def __call__(self, observation):
        return 0

    def reset(self):
        raise RuntimeError("no sensor")


@pytest.mark.parametrize(
    ("policy", "options", "error", "message"),
    [
        ("random", {"metrics": "positon:sum"}, InputError, "'positon'.*Did you mean 'position'"),
        ("random", {"metrics": "position"}, InputError, "as in 'position:mean'"),
        ("random", {"metrics": "note:sum"}, EnvError, r"info\['note'\] is 'text'"),
        ("random", {"episodes": 0}, InputError, "at least 1"),
        ("constant:lft", {}, InputError, r"left \(0\), right \(1\)"),
        ({"pole": cartpole_policy()}, {}, PolicyError, "'pole' does not fit Walk.*4 features"),
        ({"rule": lambda _: None}, {}, TeacherError, "'rule'.*None is not an action"),
        ({"rule": lambda o: o[9]}, {}, TeacherError, "'rule'.*IndexError"),
        (NeedsGain, {}, TeacherError, "'NeedsGain' cannot be made without arguments.*'gain'"),
        (FailsToReset, {}, TeacherError, r"failed in reset\(\): RuntimeError: no sensor"),
        (object, {}, TeacherError, "needs a __call__ method"),
        ([], {}, InputError, "nothing to evaluate"),
    ],
)
def test_a_mistake_is_named(policy, options, error, message):
    with pytest.raises(error, match=message):
        walk(policy, **options)


@pytest.mark.parametrize("action", ["3", "1,1", "fast", "nan"])
def test_a_continuous_constant_must_be_within_bounds(action):
    with pytest.raises(InputError, match="torque from -2 to 2"):
        tp.evaluate(f"constant:{action}", "Pendulum-v1")


def test_the_command_compares_every_kind_of_entry(cli):
    homing_policy().save("homing.json")
    Path("mine.py").write_text("def home(observation):\n    return observation[0] <= 0\n")
    entries = ["homing.json", "mine.py:home", "constant:left"]
    code, out, _ = cli("evaluate", *entries, "--env", WALK, "--episodes", 5, "--json")
    result = json.loads(out)
    assert code == 0
    assert [one["mean_return"] for one in result["policies"]] == [-3.2, -3.2, -6]
    assert [(d["minus"], d["mean"]) for d in result["differences"]] == [
        ("mine.py:home", 0),
        ("constant:left", 2.8),
    ]


def test_one_policy_can_be_saved_with_its_result(cli):
    homing_policy().save("homing.json")
    flags = ("--env", WALK, "--episodes", 5, "-o", "tested.json")
    code, _, error = cli("evaluate", "homing.json", "random", *flags)
    assert code == 2
    assert "one tree or graph" in error
    assert cli("evaluate", "homing.json", *flags)[0] == 0
    assert tp.load("tested.json") == homing_policy()
    assert tp.load("tested.json").provenance.result.mean_return == np.mean(HOMING_RETURNS)


def test_a_saved_result_records_where_it_was_earned():
    tp.evaluate(cartpole_policy(), episodes=2, max_episode_steps=7, out="short.json")
    assert tp.load("short.json").provenance.result.mean_return == 7
    assert tp.evaluate("short.json", episodes=2).mean == 7


def test_an_infinite_metric_is_never_dropped_in_silence():
    class Radar(Walk):
        def step(self, action):
            *outcome, _ = super().step(action)
            return *outcome, {"gap": [None, 3, np.inf, 2][self.time - 1]}

    nearest = tp.evaluate("random", Radar, episodes=2, metrics="gap:min")
    assert nearest.metrics["gap:min"].tolist() == [2, 2]
    with pytest.raises(EnvError, match="'gap:max' is inf"):
        tp.evaluate("random", Radar, episodes=2, metrics="gap:max")


def test_one_seed_needs_no_list():
    steps = walk([homing_policy(), "constant:left"]).steps(50_001)
    assert steps["position"].tolist() == [1, 0, 1, 0, 1, 0, -1, -2]


def test_rules_from_nothing_borrow_the_environment_of_another_entry():
    Path("rule.txt").write_text("action = push_left\n")
    rule, _, constant = tp.evaluate(["rule.txt", cartpole_policy(), "constant:0"], episodes=2)
    assert rule.returns.tolist() == constant.returns.tolist()


@pytest.mark.slow
def test_the_command_needs_neither_torch_nor_plots():
    cartpole_policy().save("policy.json")
    script = (
        "import sys; from treepolicy.cli import main;"
        "main(['evaluate', 'policy.json', '--episodes', '1', '--json']);"
        "assert not {'torch', 'matplotlib', 'pandas'} & sys.modules.keys()"
    )
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    expected = {"mean_return": 500, "std_return": 0, "episodes": 1, "n_splits": 1, "n_terms": 3}
    assert json.loads(out).items() >= (expected | {"interval": None}).items()


def test_float32_plays_and_proves_what_is_deployed(cli):
    """In float32 the threshold is 16777216, and so is every reading."""
    options = {"env_kwargs": {"centre": [2**24 + 0.5, 0], "width": [0.2, 1]}}
    policy = tp.from_rules("if heat > 16777216.1:\n  buy\nelse:\n  wait", Sign, **options)
    double, single = (
        tp.evaluate(
            policy, Sign, episodes=2, numbers=n, require=["always action == buy"], **options
        )
        for n in ("float64", "float32")
    )
    assert set(double.steps()["action"]) == {"buy"} and double.compliance.is_met
    assert set(single.steps()["action"]) == {"wait"} and not single.compliance.is_met
    assert single.to_dict()["numbers"] == "float32" and "numbers" not in double.to_dict()
    assert (
        "in float32" in cli("evaluate", "CartPole-v1", "--episodes", 1, "--numbers", "float32")[1]
    )


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        ("random", {"numbers": "float32"}, "no policy here has any"),
        ("CartPole-v1", {"numbers": "float32", "out": "p.json"}, "result in float64"),
        ("CartPole-v1", {"numbers": "half"}, "float64'? or '?float32"),
    ],
)
def test_float32_is_refused_where_it_would_mislead(policy, options, message):
    with pytest.raises(tp.TreePolicyError, match=message):
        tp.evaluate(policy, "CartPole-v1", **options)


def test_the_frames_and_wrappers_of_a_policy_that_was_made_on_a_class_are_used():
    wrapping = {"env_wrapper": {"ClipReward": {"max_reward": -2}}, "frame_stack": 2}
    policy = tp.from_rules("1", CartPoleEnv, **wrapping)
    result = tp.evaluate(policy, CartPoleEnv, episodes=2)
    assert result.to_dict()["frame_stack"] == 2
    assert result.returns.tolist() == (-2 * result.lengths).tolist()
