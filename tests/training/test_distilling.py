import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import treepolicy as tp
from tests.controllers.models import make_model, off_centre, save
from tests.policies import cartpole_policy
from tests.tasks import (
    LENGTH,
    OBSERVATION_SPACES,
    SIGN,
    Sign,
    Spaces,
    Track,
    flags,
    installed_tasks_with_a_recipe,
)
from tests.vectors import many
from treepolicy.environments.loading import load_task
from treepolicy.training.recipes import resolve_recipe

SMALL = {"rounds": 2, "steps_per_round": 400, "validation_episodes": 8}


def distil(env, policy, teacher, **arguments):
    arguments = {"hyperparams": SMALL, "max_splits": 3, "simplify": False} | arguments
    return tp.train(env, policy, teacher=teacher, quiet=True, **arguments)


def sign(observation):
    return int(observation.sum() > 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "least"), [("em", 7.8), ("dtsemnet", 7.6), ("tnt", 6.5), ("viper", 6.3)]
)
def test_each_learner_distils_discrete_actions(policy, least):
    run = distil(Sign, policy, sign)
    assert run.evaluation["mean_return"] > least and run.policy.n_splits <= 3
    assert run.evaluation["teacher"]["mean_return"] == LENGTH
    # In this task a step is rewarded exactly when it agrees with the teacher.
    assert run.evaluation["teacher"]["agreement"] == run.evaluation["mean_return"] / LENGTH


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["em", "dtsemnet", "tnt"])
def test_each_learner_distils_continuous_actions(policy):
    run = distil(Track, policy, lambda seen: [2 + seen[0], -1 - seen[1]])
    np.testing.assert_allclose(run.policy.act([0.5, -0.25]), [2.5, -0.75], atol=0.02)
    assert run.evaluation["teacher"]["agreement"] == 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The teacher scores badly")
def test_the_student_of_a_linear_sac_actor_is_that_actor_tanh_included():
    model = make_model(SAC, Track, policy_kwargs={"net_arch": []})
    run = distil(Track, "em", save(model), max_splits=1)
    x = np.random.default_rng(0).uniform(-1, 1, (50, 2))
    assert run.policy.schema.actions.rule == "tanh"
    np.testing.assert_allclose(
        run.policy.act_batch(x), model.predict(x, deterministic=True)[0], atol=0.05
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The teacher scores badly")
def test_rules_from_a_normalised_teacher_are_in_the_environments_units():
    model = make_model(env=off_centre, normalize={}, policy_kwargs={"net_arch": []})
    run = distil(off_centre, "em", model, max_splits=1)
    assert run.policy.n_splits == 1 and run.evaluation["teacher"]["agreement"] > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tuple", "dict", "discrete"])
def test_structured_observations(name):
    space = OBSERVATION_SPACES[name]
    run = distil(Spaces(space), "em", lambda seen: int(gym.spaces.flatten(space, seen)[0] > 0.5))
    assert run.evaluation["mean_return"] > 7.8


@pytest.mark.slow
def test_an_excluded_feature_is_hidden_from_the_student_but_not_from_the_teacher():
    run = distil(Sign, "em", sign, describe={"exclude": ["price"]})
    assert run.policy.schema.column_names == ["heat"]
    assert run.evaluation["teacher"]["mean_return"] == LENGTH


@pytest.mark.slow
def test_the_command_reports_both_returns_their_agreement_and_both_sizes(cli):
    tp.from_rules("if heat + price > 0:\n  buy\nelse:\n  wait", env=Sign).save("teacher.json")
    command = ["train", "--env", SIGN, "--policy", "viper", "--teacher", "teacher.json"]
    code, out, err = cli(*command, "--max-splits", 2, "--no-simplify", "-o", "run", *flags(SMALL))
    assert code == 0, err
    result = json.loads(Path("run/evaluation.json").read_text())
    assert result["mean_return"] == tp.evaluate("run", Sign, quiet=True).mean
    assert "Size: 2 splits" in out and "Teacher: 8 on the same episodes, 2 parameters" in out
    assert f"{result['teacher']['agreement']:.1%}" in out
    assert len(Path("run/curve.csv").read_text().splitlines()) == 1 + SMALL["rounds"]


@pytest.mark.slow
def test_sb3_evaluates_the_student():
    env = Monitor(gym.make("CartPole-v1", max_episode_steps=30))
    run = distil("CartPole-v1", "em", cartpole_policy(), max_splits=1, max_episode_steps=30)
    assert evaluate_policy(run.policy, env, n_eval_episodes=2) == (30, 0)


@pytest.mark.slow
def test_without_a_teacher_one_is_trained_and_kept_for_reuse():
    learning = {"n_timesteps": 2_048, "n_envs": 8, "n_steps": 32, "batch_size": 256, "gamma": 0}
    learning |= {"learning_rate": 0.01, "validations": 2, "validation_episodes": 8}
    small = {f"distillation.{key}": value for key, value in SMALL.items()}
    first = distil(SIGN, "em", None, hyperparams=learning | small, env_kwargs={"start": -1})
    teacher = first.evaluation["teacher"]
    assert min(first.evaluation["mean_return"], teacher["mean_return"]) > 7
    assert first.evaluation["env_steps"]["teacher"] >= 2_048

    kept = first.path / "teacher"
    assert tp.evaluate(kept, SIGN, env_kwargs={"start": -1}).mean == teacher["mean_return"]
    again = distil(SIGN, "em", kept, env_kwargs={"start": -1})
    assert again.policy == first.policy and "teacher" not in again.evaluation["env_steps"]


@pytest.mark.slow
def test_a_kept_teacher_knows_its_environment():
    learning = {"n_timesteps": 64, "n_envs": 1, "n_steps": 64, "batch_size": 64}
    learning |= {"validations": 1, "validation_episodes": 2}
    run = tp.train("CartPole-v1", "mlp", hyperparams=learning, max_episode_steps=12, quiet=True)
    assert tp.evaluate(run, quiet=True).mean == run.evaluation["mean_return"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--teacher", "missing"], "missing"),
        (["--teacher", "damaged.zip"], "damaged.zip is damaged"),
        (["--teacher", "cartpole.json"], "does not fit"),
        (["--teacher", "cartpole.json", "--hyperparams", "gamma:0.9"], "does none"),
        (["--hyperparams", "round:3"], "'rounds'"),
    ],
)
def test_a_refusal_comes_before_the_run_folder(arguments, cause, cli):
    Path("damaged.zip").write_text("half a download")
    cartpole_policy().save("cartpole.json")
    code, _, err = cli("train", "--env", SIGN, "--policy", "em", *arguments)
    assert code == 2 and cause in err and "Traceback" not in err
    assert not Path("runs").exists()


@pytest.mark.parametrize("policy", ["em", "tnt"])
def test_every_packaged_recipe_is_valid_and_within_half_a_million_steps(policy):
    names = installed_tasks_with_a_recipe(policy)
    for name in [*names, "MountainCarContinuous-v0", "FrozenLake-v1"]:
        recipe = resolve_recipe(policy, load_task(name), overrides={})
        assert recipe.max_splits and recipe.distillation.max_env_steps <= 500_000


def test_with_a_teacher_a_small_budget_holds_for_simplifying_too():
    def steps(**overrides):
        recipe = resolve_recipe(
            "em", load_task("CartPole-v1"), overrides=overrides, has_teacher=True
        )
        return recipe.simplification.n_timesteps

    assert steps(n_timesteps=2_000) == steps(max_env_steps=2_000) == 10_000
    assert steps(n_timesteps=2_000, simplification={"n_timesteps": 77}) == 77
    assert steps() is None  # The search then sets its own.


@pytest.mark.slow
@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("env", "vector_env", "most_steps"), [(Sign, many(Sign), 300), ("CartPole-v1", None, 1_000)]
)
def test_every_student_is_validated_under_a_tiny_budget(env, vector_env, most_steps):
    options = {"vector_env": vector_env, "simplify": False, "test_episodes": 2, "workers": 1}
    run = tp.train(env, "tnt", teacher=lambda x: int(x[-2:].sum() > 0), n_timesteps=300, **options)
    curve = np.loadtxt(
        run.path / "curve.csv", delimiter=",", skiprows=1, usecols=(0, 1, 2), ndmin=2
    )
    assert np.isfinite(curve).all() and curve[:, 2].min() >= 1
    assert curve[-1, 0] <= most_steps
