import functools
import importlib.util
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from tests.tasks import Spaces
from tests.walk import WALK, Walk, homing_policy
from treepolicy.environments.descriptions import packaged_description
from treepolicy.environments.loading import load_task, load_with_task
from treepolicy.environments.seeds import derived_seeds
from treepolicy.errors import EnvError, MissingExtraError, TreePolicyError, UnsupportedError
from treepolicy.policy import TreeController
from treepolicy.resources import data_folder, yaml_files
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.rollouts.play import play


@pytest.mark.parametrize(
    ("env", "kwargs"),
    [
        (WALK, {"length": 2}),
        (Walk, {"length": 2}),
        (lambda length: Walk(length), {"length": 2}),
        (functools.partial(Walk, length=2), None),
        (Walk(length=2), None),
        ("Walk-v0", {"length": 2}),
    ],
    ids=["file", "class", "factory", "partial", "instance", "id"],
)
def test_every_form_of_env_plays_the_same_episodes(env, kwargs, monkeypatch):
    monkeypatch.setitem(gym.registry, "Walk-v0", gym.envs.registration.EnvSpec("Walk-v0", Walk))
    task = load_task(env, env_kwargs=kwargs)
    assert task.schema.column_names == ["position", "time"]
    # From 4: to 3 and 2. From 0: to 1 and back.
    assert play(
        TreeController(homing_policy()), task.environment.make(), [4, 0]
    ).returns.tolist() == [-5, -1]


def test_an_instance_keeps_what_was_changed_on_it():
    env = gym.make("CartPole-v1")
    assert load_task(env).environment.reference == "CartPole-v1"
    env.unwrapped.gravity = 1.6
    assert load_task(env).environment.make().unwrapped.gravity == 1.6


class TransferFunction:
    def __call__(self, frequency):
        return 1 / (frequency + 1)


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("cartpole-v1", "Did you mean 'CartPole-v1'"),
        ("CartPole", "Did you mean 'CartPole-v1'"),
        ("CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("LunarLander-v2", "retired. Did you mean 'LunarLander-v3'"),
        ("Hopper-v3", "retired. Did you mean 'Hopper-v5'"),
        ("Nothing-v0", "--gym-packages"),
        ("missing.py:Env", "no file missing.py"),
        (WALK[:-1], "Did you mean 'Walk'"),
        (lambda: 3, "not a gymnasium.Env"),
        (3, "not an environment"),
        (TransferFunction(), "not an environment. An ENV is .*python-control"),
    ],
)
def test_a_wrong_env_gets_the_remedy(env, message):
    with pytest.raises(TreePolicyError, match=message):
        load_task(env)


def test_a_missing_extra_is_named(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("gymnasium.envs.mujoco")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "mujoco", None)
    with pytest.raises(MissingExtraError, match=r"\.\[mujoco\]"):
        load_task("Hopper-v5")


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        (spaces.Box(0, 255, (8, 8, 3), np.uint8), "image"),
        (spaces.Text(5), "Text"),
        (spaces.Dict(a=spaces.Dict(b=spaces.Discrete(2))), "FlattenObservation"),
        (spaces.Discrete(10**9), "categories"),
    ],
)
def test_spaces_without_a_short_list_of_numbers_are_refused(space, cause):
    with pytest.raises(UnsupportedError, match=cause):
        load_task(Spaces(space))


def test_a_policy_file_never_imports_code(cli):
    Path("trap.py").write_text("open('imported', 'w')")
    homing_policy().with_provenance(env="trap.py:Env").save("p.json")
    code, _, err = cli("evaluate", "p.json")
    assert code == 2 and "--env trap.py:Env" in err
    assert not Path("imported").exists()


@pytest.mark.slow
def test_an_episode_that_never_ends_is_stopped():
    with pytest.raises(EnvError, match="--max-episode-steps"):
        play(TreeController(homing_policy()), Walk(length=-1), [0])
    limited = load_task(Walk(length=-1), max_episode_steps=7).environment.make()
    assert play(TreeController(homing_policy()), limited, [0]).steps == 7


@pytest.mark.slow
@pytest.mark.parametrize("env", yaml_files(data_folder("envs")))
def test_each_packaged_description_fits_its_environment(env):
    for module in ("mujoco", "Box2D"):
        if module.lower() in gym.spec(env).entry_point and not importlib.util.find_spec(module):
            pytest.skip(f"{module} is not installed")
    schema, description = load_task(env).schema, packaged_description(env)
    assert [f.name for f in schema.features] == [
        digit.name for f in description.features for digit in f.digits or [f]
    ]
    assert list(schema.actions.names) == [action.name for action in description.actions]


def test_a_description_renames_and_excludes():
    Path("walk.yaml").write_text("features: [{name: x, unit: m}, clock]\nexclude: [clock]\n")
    schema = load_task(Walk, describe="walk.yaml").schema
    assert (schema.column_names, schema.features[0].unit) == (["x"], "m")
    assert schema.encode(np.array([3.0, 9.0])) == [3.0]


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        ({"features": ["x"]}, "lists 1 features, but the environment has 2"),
        ({"features": ["x", "x"]}, "'x' is used 2 times"),
        ({"exclude": ["tim"]}, "Did you mean 'time'"),
        ({"feature": []}, "Did you mean 'features'"),
    ],
)
def test_a_wrong_description_is_refused(description, cause):
    with pytest.raises(TreePolicyError, match=cause):
        load_task(Walk, describe=description)


def test_no_two_runs_or_purposes_share_a_seed_and_none_is_a_test_seed():
    seeds = [s for run in range(5) for use in "ab" for s in derived_seeds(run, use, 100)]
    assert len(set(seeds)) == 1000 and min(seeds) >= 2**31


@pytest.mark.slow
def test_a_bipedal_walker_episode_depends_on_its_seed_alone():
    pytest.importorskip("Box2D")
    policy, task = load_with_task("BipedalWalker-v3", max_episode_steps=300)
    with Evaluator(task) as evaluator:
        in_a_row = evaluator.play(policy, range(4)).returns.tolist()
    with gym.make("BipedalWalker-v3", max_episode_steps=300) as unused:
        assert play(TreeController(policy), unused, [3]).mean == in_a_row[3]


def limited_walk():
    return gym.wrappers.TimeLimit(Walk(length=-1), 5)


def test_a_limit_above_that_inside_a_factory_is_refused_unless_a_policy_has_it():
    assert load_task(limited_walk, max_episode_steps=5).time_limit == 5
    for options in ({"max_episode_steps": 7}, {"env_kwargs": {"max_episode_steps": 7}}):
        with pytest.raises(EnvError, match="ends its own episodes after 5 steps"):
            load_task(limited_walk, **options)
    Path("walks.py").write_text("from tests.environments.test_environment import limited_walk")
    stored = homing_policy().with_provenance(env="walks.py:limited_walk", max_episode_steps=7)
    for options in ({}, {"max_episode_steps": 7}):
        policy, task = load_with_task(stored, "walks.py:limited_walk", **options)
        with Evaluator(task.with_time_limit(9)) as evaluator:
            assert evaluator.play(policy, [0]).steps == 5
