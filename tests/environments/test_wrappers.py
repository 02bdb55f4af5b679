import shlex
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import yaml
from stable_baselines3.common.callbacks import BaseCallback

import treepolicy as tp
from tests.tasks import QUICK, SIGN, Spaces
from tests.walk import WALK, Walk, homing_policy
from treepolicy.environments.loading import load_task
from treepolicy.errors import TreePolicyError
from treepolicy.privacy import redact

SCALE = f"{__file__}:Scale"
CLIP = "gymnasium.wrappers.ClipReward"
BRIEF = QUICK | {"n_timesteps": 512, "validations": 1, "validation_episodes": 2}


class Scale(gym.RewardWrapper):
    def __init__(self, env, by=2):
        super().__init__(env)
        self.by = by

    def reward(self, reward):
        return self.by * reward


def return_from_4(policy, env=WALK, **options):
    """Without wrappers, the rewards are -3, -2, -1 and 0."""
    return tp.evaluate(policy, env, episodes=1, seed=4, quiet=True, **options).mean


@pytest.mark.parametrize(
    ("wrappers", "expected"),
    [
        (SCALE, -12),
        (Scale, -12),
        (f"{__name__}.Scale", -12),
        ({SCALE: {"by": 3}}, -18),
        (SCALE + ": {by: 3}", -18),
        ([SCALE, "ClipReward:{min_reward: -1}"], -3),
        ([{CLIP: {"min_reward": -1}}, SCALE], -6),
    ],
)
def test_wrappers_apply_in_order_with_their_arguments(wrappers, expected):
    assert return_from_4(homing_policy(), env_wrapper=wrappers) == expected


def test_frames_are_stacked_after_zeros():
    env = load_task(Walk, frame_stack=3).environment.make()
    env.reset(seed=4)
    assert env.step(0)[0].tolist() == [[0, 0], [4, 0], [3, 1]]


def test_a_policy_applies_gymnasiums_wrappers_and_asks_for_any_other():
    clipped = {CLIP: {"min_reward": -1}}
    return_from_4(homing_policy(), env_wrapper=clipped, out="clipped.json")
    assert return_from_4("clipped.json") == -3
    assert return_from_4("clipped.json", env_wrapper=[]) == -6
    assert return_from_4("clipped.json", Walk) == -3
    assert return_from_4("clipped.json", gym.wrappers.ClipReward(Walk(), -2)) == -5
    Path("trap.py").write_text("open('imported', 'w')")
    for name in ("trap.py:Trap", "trap.Trap", "gymnasium.wrappers.RecordVideo"):
        with pytest.raises(TreePolicyError, match=f"--env-wrapper {name}"):
            return_from_4(homing_policy().with_provenance(env=WALK, env_wrapper=(name,)))
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"env_wrapper": "gymnasium.wrappers.ClipRewart"}, "Did you mean 'ClipReward'"),
        ({"env_wrapper": {SCALE: {"bye": 1}}}, "Cannot apply.*bye"),
        ({"env_wrapper": {SCALE: None, "by": 1}}, "indent"),
        ({"frame_stack": 0}, "--frame-stack"),
    ],
)
def test_a_wrong_wrapper_is_refused(options, cause):
    with pytest.raises(TreePolicyError, match=cause):
        load_task(Walk, **options)


class Interrupt(BaseCallback):
    def _on_step(self):
        if self.n_calls == 40:
            raise KeyboardInterrupt
        return True


@pytest.mark.slow
def test_a_recipes_wrappers_are_recorded_and_resumed(cli):
    recipe = BRIEF | {"env_wrapper": [{SCALE: {"by": 0}}], "frame_stack": 2}
    with pytest.raises(KeyboardInterrupt) as interrupt:
        tp.train(
            SIGN,
            config=recipe,
            simplify=False,
            out="run",
            test_episodes=2,
            workers=1,
            callback=Interrupt(),
            quiet=True,
        )
    resume = shlex.split(str(interrupt.value).partition("with: treepolicy")[2])
    assert "--frame-stack is not one" in cli(*resume, "--frame-stack", 3)[2]
    assert "--env-wrapper is not one" in cli(*resume, SCALE)[2]
    assert cli(*resume)[0] == 0
    policy = tp.load("run")
    assert len(policy.schema.features) == 4 and policy.provenance.result.mean_return == 0
    saved = yaml.safe_load(Path("run/recipe.yaml").read_text())
    assert (
        saved["env_wrapper"] == list(policy.provenance.env_wrapper) == redact(recipe["env_wrapper"])
    )
    command = (
        policy.provenance.commands[0].replace(redact(SIGN), SIGN).replace(redact(SCALE), SCALE)
    )
    assert cli(*shlex.split(command)[1:], "-o", "again")[0] == 0
    again = tp.load("again").provenance
    assert (again.env_wrapper, again.frame_stack) == (policy.provenance.env_wrapper, 2)


def test_a_sweep_can_vary_the_frames():
    jobs = tp.sweep.request(SIGN, env_wrapper=SCALE, grid={"frame_stack": [1, 3]}).variants()
    assert [len(job.task.schema.features) for job in jobs] == [2, 6]
    assert all(job.recipe["env_wrapper"] == [redact(SCALE)] for job in jobs)


def test_a_callback_is_refused_where_nothing_would_call_it():
    with pytest.raises(TreePolicyError, match="this run does none"):
        tp.train(WALK, "tnt", teacher=homing_policy(), callback=Interrupt())


def test_earlier_frames_are_declared_to_hold_the_padding():
    def warm():
        return Spaces(gym.spaces.Box(1, 3, (1,), np.int64))

    describe = {"features": [{"name": "mode", "categories": ["a", "b", "c"]}]}
    task = load_task(warm, frame_stack=2, describe=describe)
    earlier, latest = task.schema.features
    assert (earlier.bounds, latest.bounds, latest.categories) == ((0, 3), (1, 3), ("a", "b", "c"))
    env = task.environment.make()
    first = env.reset(seed=0)[0]
    assert first in env.observation_space and task.schema.encode(first)[0] == 0


def test_a_stack_of_choices_that_start_above_zero_holds_its_padding():
    env = Spaces(gym.spaces.MultiDiscrete([2, 3], start=[5, -1]))
    task = load_task(env, frame_stack=2)
    first = task.first_step()[0]
    assert first[0].tolist() == [0, 0] and first in task.observation_space
    policy = tp.from_rules("if obs_0[-1] < 5: action_1\nelse: action_0", env, frame_stack=2)
    assert [policy.act(first), policy.act(first[[1, 1]])] == [1, 0]


def test_a_stack_does_not_fill_a_frame_with_an_observation_that_is_too_short():
    class Short(Spaces):
        def ask(self):
            return super().ask()[:1]

    with pytest.raises(TreePolicyError, match=r"size 1 into shape \(2,\)"):
        tp.evaluate("random", Short(gym.spaces.Box(0, 1, (2,))), frame_stack=2, workers=1)
