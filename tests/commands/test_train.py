import json
import pickle
import shlex
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO

import treepolicy as tp
from tests.tasks import (
    OBSERVATION_SPACES,
    QUICK,
    SIGN,
    TRACK,
    Sign,
    Spaces,
    Track,
    flags,
    installed_tasks_with_a_recipe,
)
from treepolicy.environments.loading import load_task
from treepolicy.errors import EnvError
from treepolicy.training.recipes import resolve_recipe

HERE = {"workers": 1, "quiet": True}


def train(env=Sign, **arguments):
    return tp.train(env, **{"hyperparams": QUICK, "simplify": False} | HERE | arguments)


@pytest.mark.slow
def test_the_command_prints_the_rules_and_writes_the_run_folder(cli):
    code, out, err = cli("train", "--env", SIGN, "--policy", "dtsemnet", *flags(QUICK))
    run = Path("runs/Sign_dtsemnet_1")
    assert code == 0 and "Learning" in err
    assert all(word in out for word in ("heat", "price", "buy", "Test return", str(run)))
    assert {file.name for file in run.glob("[!.]*")} == {
        *("policy.json", "unsimplified.json", "policy.dot", "policy.svg", "evaluation.json"),
        *("curve.csv", "recipe.yaml", "run.json", "model.zip", "vecnormalize.pkl"),
    }
    reported = json.loads((run / "evaluation.json").read_text())
    assert reported["mean_return"] == tp.evaluate(run, env=Sign).mean > 7.5
    assert reported["mean_return"] == json.loads(cli("show", run, "--json")[1])["mean_return"]

    x = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    statistics = pickle.loads((run / "vecnormalize.pkl").read_bytes())
    played, _ = PPO.load(run / "model.zip").predict(statistics.normalize_obs(x), deterministic=True)
    np.testing.assert_array_equal(tp.load(run / "unsimplified.json").act_batch(x), played)


@pytest.mark.slow
def test_the_same_seed_gives_the_same_rules_also_from_the_saved_recipe():
    first = train(seed=3)
    assert train(seed=3, hyperparams=None, config=first.path / "recipe.yaml").policy == first.policy
    assert train(seed=4).policy != first.policy


@pytest.mark.slow
@pytest.mark.parametrize("more", [{"batch_size": 128}, {"hyperparams": {"batch_size": 128}}])
def test_the_recorded_command_repeats_the_run(more, cli):
    recipe = {"depth": 1, "n_timesteps": 512, "n_envs": 8, "hyperparams": {"n_steps": 64}}
    first = train(SIGN, config=recipe, hyperparams=more)
    assert (
        cli(*shlex.split(first.policy.provenance.commands[0])[1:], "--env", SIGN, "-o", "again")[0]
        == 0
    )
    assert tp.load("again") == first.policy


@pytest.mark.slow
def test_features_on_very_different_scales_and_actions_that_start_below_zero():
    kwargs = {"centre": [280, 1e-4], "width": [2, 5e-5], "start": -1}
    run = train(SIGN, env_kwargs=kwargs)
    assert run.evaluation["mean_return"] > 7.5
    assert [run.policy.act(x) for x in ([279, 0.8e-4], [281, 1.2e-4])] == [-1, 0]
    assert tp.evaluate(run, env=SIGN).mean == run.evaluation["mean_return"]


@pytest.mark.slow
@pytest.mark.parametrize("space", OBSERVATION_SPACES.values(), ids=OBSERVATION_SPACES)
def test_it_learns_on_every_kind_of_observation(space):
    run = train(Spaces(space), hyperparams=QUICK | {"n_timesteps": 1_536, "validations": 2})
    assert run.evaluation["mean_return"] > 7


@pytest.mark.slow
def test_it_stops_once_validation_is_at_the_best_possible_return():
    env, recipe = Spaces(spaces.MultiBinary(2)), QUICK | {"n_timesteps": 10**5, "validations": 400}
    run = train(env, hyperparams=recipe, describe={"best_return": 8})
    assert run.evaluation["mean_return"] == 8
    assert run.evaluation["env_steps"]["learning"] < 5_000


@pytest.mark.slow
def test_branches_that_are_never_used_are_dropped():
    run = train(Spaces(spaces.MultiBinary(1)), depth=4)
    assert run.policy.n_splits == 1


@pytest.mark.slow
def test_no_episode_of_training_is_a_test_episode():
    seeds = []

    class Watched(Sign):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    train(Watched, simplify=True)
    first_test = seeds.index(50_000)
    assert min(seed for seed in seeds[:first_test] if seed is not None) >= 2**31
    assert set(seeds[first_test:]) == set(range(50_000, 50_100))


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["a2c", "dqn", "ppo", "sac", "topk-sac", "td3", "ddpg"])
def test_each_algorithms_default_recipe_improves_on_its_start(algo):
    env, recipe = (Sign if algo in ("a2c", "dqn") else Track), {"gamma": 0, "validations": 2}
    steps = 4_096 if algo in ("a2c", "ppo") else 1_000
    if algo == "ppo":
        recipe |= {"n_envs": 8, "batch_size": 128}
    elif algo != "a2c":
        recipe |= {"learning_starts": 200, "batch_size": 64, "learning_rate": 0.02}
    run = train(env, algo=algo, n_timesteps=steps, hyperparams=recipe)
    curve = np.loadtxt(run.path / "curve.csv", delimiter=",", skiprows=1)
    assert curve[1:, 1].max() > curve[0, 1] + 0.5


@pytest.mark.slow
def test_tensorboard_gets_the_usual_names():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    train(tensorboard_log="logs")
    (events,) = Path("logs").rglob("events.*")
    names = EventAccumulator(str(events)).Reload().Tags()["scalars"]
    assert {"rollout/ep_rew_mean", "train/value_loss", "time/fps", "eval/mean_reward"} <= set(names)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "--env"),
        (["--env", "LunarLander-v2"], "LunarLander-v3"),
        (["--env", SIGN, "--policy", "dtsemet"], "Did you mean 'dtsemnet'"),
        (["--env", SIGN, "--hyperparams", "gama:0.9"], "Did you mean 'gamma'"),
        (["--env", SIGN, "--hyperparams", "gamma:2"], "gamma"),
        (["--env", SIGN, "--hyperparams", "gamma"], "key:value"),
        (["--env", SIGN, "--env-kwargs", "colour:red"], "colour"),
        (["--env", SIGN, "--config", "missing.yaml"], "missing.yaml"),
        (["--env", SIGN, "--depth", "99"], "12"),
        (["--env", SIGN, "--depth", "2", "--max-splits", "3"], "not both"),
        (["--env", SIGN, "--seed", "-1"], "seed"),
        (["--env", SIGN, "--max-terms", "-1"], "max_terms"),
        (["--env", SIGN, "--max-terms", "3", "--no-simplify"], "--no-simplify"),
        (["--env", SIGN, "--max-terms", "3", "--policy", "mlp"], "MLP"),
        (["--env", SIGN, "--algo", "sac"], "ppo, a2c, dqn"),
        (["--env", SIGN, "--device", "abacus"], "abacus"),
        (["--env", SIGN, "--out", "file/run"], "Cannot write"),
        (["--env", SIGN, "--out", "."], "never overwritten"),
        (["--env", "Taxi-v4", "--depth", "2"], "4 leaves cannot choose among 6"),
        (["--env", TRACK, "--hyperparams", "use_sde:true"], "gSDE"),
        (["--resume", "."], "not a run folder"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_exits_2_with_one_message_and_leaves_no_run(arguments, cause, cli):
    Path("file").write_text("mine")
    code, out, err = cli("train", "--quiet", *arguments)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert [path.name for path in Path().rglob("*") if path.name != "runs"] == ["file"]


def test_unbounded_actions_are_refused_by_the_algorithms_that_need_bounds():
    with pytest.raises(tp.TreePolicyError, match="unbounded actions the algorithms are ppo, a2c"):
        train(Spaces(spaces.Box(0, 1), spaces.Box(-np.inf, np.inf)), hyperparams=None, algo="sac")


@pytest.mark.slow
@pytest.mark.parametrize(("part", "cause"), [(0, "'heat' is nan"), (1, "reward is nan")])
def test_a_nan_during_training_is_named_and_the_best_policy_kept(part, cause):
    class Failing(Sign):
        steps = 0

        def step(self, action):
            Failing.steps += 1
            result = list(super().step(action))
            result[part] = result[part] * (np.nan if Failing.steps > 2_500 else 1)
            return tuple(result)

    with pytest.raises(EnvError, match=cause):
        train(Failing, out="run")
    assert tp.evaluate("run", env=Sign).mean > 6


def test_a_recipe_saved_on_windows_reads_as_meant():
    Path("r.yaml").write_bytes(b"\xef\xbb\xbfn_timesteps: 1e5\r\nbuffer_size: 5e4\r\ntau: 5e-3\r\n")
    recipe = resolve_recipe("dtsemnet", load_task(Track), config="r.yaml", overrides={})
    settings = recipe.n_timesteps, recipe.hyperparams["buffer_size"], recipe.hyperparams["tau"]
    assert repr(settings) == "(100000, 50000, 0.005)"


def test_a_small_budget_shrinks_the_packaged_values_but_not_the_users():
    def sizes(**overrides):
        recipe = resolve_recipe("dtsemnet", load_task(Sign), overrides=overrides)
        return recipe.n_envs, recipe.hyperparams["batch_size"], recipe.simplification.n_timesteps

    assert sizes(n_timesteps=400_000) == sizes()
    assert sizes(n_timesteps=6_000) == (2, 64, 30_000)
    assert sizes(n_timesteps=6_000, **{"n_envs": 5, "simplification.n_timesteps": 9}) == (5, 64, 9)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["dtsemnet", "em", "tnt", "mlp"])
def test_every_packaged_recipe_is_valid_for_its_environment(method):
    for name in ["CartPole-v1", *installed_tasks_with_a_recipe(method)]:
        assert resolve_recipe(method, load_task(name), overrides={}).n_timesteps > 0


@pytest.mark.slow
def test_max_terms_is_recorded_in_the_recipe_and_the_command():
    run = train(SIGN, max_terms=2, simplify=True, test_episodes=2)
    assert "max_terms: 2" in (run.path / "recipe.yaml").read_text()
    assert "--max-terms 2" in run.policy.provenance.commands[0] and run.policy.n_terms <= 2


@pytest.mark.slow
def test_the_search_is_that_of_simplify_and_a_longer_one_is_suggested(cli):
    whole = train(SIGN, seed=2, simplify=True, test_episodes=2)
    learned = train(SIGN, seed=2, test_episodes=2)
    settings = {"n_timesteps": QUICK["simplification.n_timesteps"], "workers": 1, "test": False}
    assert tp.simplify(learned, env=SIGN, seed=2, quiet=True, **settings).policy == whole.policy

    assert "search longer" not in str(learned)
    command = shlex.split(str(whole).partition("search longer: treepolicy")[2])
    assert cli(*command, "-n", 3_000, "--workers", 1, "--no-test")[0] == 0
    assert tp.load("small.json").n_terms < whole.policy.n_terms


@pytest.mark.parametrize(
    ("overrides", "steps"),
    [
        ({}, None),
        ({"n_timesteps": 500_000}, None),
        ({"simplification.max_terms": 9}, None),
        ({"simplification.max_terms": 9, "n_timesteps": 1_000}, 5_000),
        ({"simplification": {"max_terms": 9, "n_timesteps": 7}}, 7),
    ],
)
def test_the_budget_of_the_search(overrides, steps):
    recipe = resolve_recipe("dtsemnet", load_task(Sign), overrides=overrides)
    assert recipe.simplification.n_timesteps == steps
