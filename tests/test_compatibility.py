"""Files that version 1 wrote. They are never rewritten: later versions must still open them."""

import math
import pickle
import shutil
from pathlib import Path

import pytest
from stable_baselines3 import PPO

import treepolicy as tp

V1 = Path(__file__).parent / "fixtures" / "v1"


@pytest.mark.parametrize("file", ["policy.json", "rules.txt"])
def test_a_policy_acts_as_it_did(file):
    policy = tp.load(V1 / file)
    powers = policy.act_batch([[35, 0, 1], [35, 1, 1], [10, 0, 2]]).ravel()
    assert powers == pytest.approx([2 + 2 * math.tanh(y) for y in (1, -1, 0.5)])
    assert policy.schema.features[0].unit == "°C"


def test_a_run_folder_opens_whole():
    policy = tp.load(V1 / "run")
    assert policy.provenance.result.mean_return == tp.evaluate(policy, episodes=3).mean == 500
    assert tp.train(resume=shutil.copytree(V1 / "run", "run")).evaluation["n_terms"] == 2

    statistics = pickle.loads((V1 / "run/vecnormalize.pkl").read_bytes())
    network = tp.extract(PPO.load(V1 / "run/model.zip"), vec_normalize=statistics)
    assert tp.evaluate(network, "CartPole-v1", episodes=3).mean == 500


def test_an_interrupted_run_resumes_and_its_recipe_trains():
    resumed = tp.train(resume=shutil.copytree(V1 / "interrupted", "run"), quiet=True)
    assert resumed.evaluation["mean_return"] > 100
    config = V1 / "run/recipe.yaml"
    again = tp.train("CartPole-v1", config=config, n_timesteps=512, simplify=False, quiet=True)
    assert again.policy.depth <= 2
