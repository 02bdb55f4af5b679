"""Files that earlier releases wrote. They are never rewritten, and must always open."""

import json
import math
import pickle
import shutil

import pytest
import yaml
from stable_baselines3 import PPO, SAC

import treepolicy as tp
from tests.compatibility.make_fixtures import PENDULUM, POLE, run_record
from tests.compatibility.usage import V1, V2

RETURNS = yaml.safe_load((V1 / "returns.yaml").read_text())


@pytest.mark.parametrize("file", ["policy.json", "rules.txt"])
def test_a_policy_acts_as_it_did(file):
    policy = tp.load(V1 / file)
    powers = policy.act_batch([[35, 0, 1], [35, 1, 1], [10, 0, 2]]).ravel()
    assert powers == pytest.approx([2 + 2 * math.tanh(y) for y in (1, -1, 0.5)])
    assert policy.schema.features[0].unit == "°C"


@pytest.mark.slow
def test_a_run_folder_opens_whole():
    policy = tp.load(V1 / "run")
    assert policy.provenance.result.mean_return == tp.evaluate(policy, episodes=3).mean == 500
    assert tp.train(resume=shutil.copytree(V1 / "run", "run")).evaluation["n_terms"] == 2

    statistics = pickle.loads((V1 / "run/vecnormalize.pkl").read_bytes())
    network = tp.extract(PPO.load(V1 / "run/model.zip"), vec_normalize=statistics)
    assert tp.evaluate(network, "CartPole-v1", episodes=3).mean == 500


@pytest.mark.parametrize("folder", RETURNS)
def test_each_folder_acts_as_it_did(folder):
    task = PENDULUM if "Pendulum" in (V1 / run_record(folder)).read_text() else POLE
    returns = tp.evaluate(V1 / folder, **task, episodes=3, quiet=True).returns
    assert returns == pytest.approx(RETURNS[folder], abs=1e-3)


@pytest.mark.parametrize("folder", [V1 / "sac", V1 / "distilled", V2 / "run"])
def test_a_finished_run_opens_whole(folder):
    name = folder.name
    stored = json.loads((folder / "evaluation.json").read_text())
    run = tp.train(resume=shutil.copytree(folder, name))
    assert run.evaluation == stored and f"Saved in {name}" in str(run)
    assert run.policy.provenance.result.mean_return == stored["mean_return"]
    # With no environment named, so the recorded one is used, and its step limit.
    for policy, result in ((run, stored), (run.path / "unsimplified.json", stored["unsimplified"])):
        returns = tp.evaluate(policy, episodes=3, quiet=True).returns
        assert returns == pytest.approx(result["returns"][:3])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:`n_steps=2` is ignored")
def test_sb3_loads_a_sac_model():
    statistics = pickle.loads((V1 / "sac/vecnormalize.pkl").read_bytes())
    network = tp.extract(SAC.load(V1 / "sac/model.zip"), vec_normalize=statistics)
    returns = tp.evaluate(network, **PENDULUM, episodes=3, quiet=True).returns
    stored = json.loads((V1 / "sac/evaluation.json").read_text())
    assert returns == pytest.approx(stored["unsimplified"]["returns"][:3], abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "task", "policy"), [("sac", PENDULUM, "dtsemnet"), ("distilled", POLE, "em")]
)
def test_a_finished_runs_recipe_trains_again(name, task, policy):
    config = V1 / name / "recipe.yaml"
    run = tp.train(**task, policy=policy, config=config, simplify=False, quiet=True)
    old, new = (yaml.safe_load(file.read_text()) for file in (config, run.path / "recipe.yaml"))
    assert new["hyperparams"] == old["hyperparams"] and new["n_timesteps"] == old["n_timesteps"]


@pytest.mark.slow
def test_an_interrupted_run_resumes_and_its_recipe_trains():
    resumed = tp.train(resume=shutil.copytree(V1 / "interrupted", "run"), quiet=True)
    assert resumed.evaluation["mean_return"] > 100
    config = V1 / "run/recipe.yaml"
    again = tp.train("CartPole-v1", config=config, n_timesteps=512, simplify=False, quiet=True)
    assert again.policy.depth <= 2
