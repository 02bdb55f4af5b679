"""The tree policy with several heads, with masks, and with sb3-contrib's algorithms."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import TRPO, MaskablePPO
from scipy import stats
from scipy.special import softmax
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.vec_env import DummyVecEnv

import treepolicy as tp
import treepolicy.sb3
from tests.tasks import Sign, Spaces, Track
from tests.training.plants import Actuators, Cards
from treepolicy.errors import InputError, UnsupportedError
from treepolicy.sb3.on_policy import MixedDistribution

X = np.random.default_rng(0).uniform(-1.5, 1.5, (400, 2)).astype(np.float32)
SHORT = {"n_steps": 32, "batch_size": 256}


def trained(algorithm, make, steps, **settings):
    settings = {"learning_rate": 0.03, "gamma": 0, "policy_kwargs": {"depth": 2}} | settings
    return algorithm("DTSemNetPolicy", DummyVecEnv([make] * 8), seed=0, **settings).learn(steps)


def copies(model):
    model.save("model.zip"), model.policy.save("policy.pt")
    return model, type(model).load("model.zip"), type(model.policy).load("policy.pt")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "make", "settings", "least"),
    [
        (PPO, lambda: Actuators("multi_discrete"), SHORT, 7.3),
        (PPO, lambda: Actuators("multi_binary"), SHORT, 7.3),
        (A2C, lambda: Actuators("multi_discrete"), {}, 7),
        (TRPO, lambda: Actuators("multi_discrete"), SHORT | {"target_kl": 0.05}, 7),
        (TRPO, Sign, SHORT | {"target_kl": 0.05}, 7),
        (TRPO, Track, SHORT | {"target_kl": 0.2}, -2.5),
    ],
)
def test_it_learns_is_saved_and_gives_its_exact_tree(algorithm, make, settings, least):
    model = trained(algorithm, make, 4_000, **settings)
    policy = tp.extract(model)
    assert tp.evaluate(policy, env=make, episodes=30).mean > least
    for copy in copies(model):
        np.testing.assert_allclose(
            policy.act_batch(X), copy.predict(X, deterministic=True)[0], atol=1e-5
        )


@pytest.mark.slow
def test_maskable_ppo_gives_leaves_that_act_as_it_does_under_any_mask():
    model = trained(MaskablePPO, Cards, 6_000, learning_rate=0.1, **SHORT)
    policy, x = tp.extract(model), X[:, :1]
    assert tp.evaluate(policy, env=Cards, episodes=30).mean > 7.5
    masks = np.random.default_rng(1).integers(1, 16, (len(x), 1)) >> np.arange(4) & 1 > 0
    for copy in copies(model):
        chosen = copy.predict(x, deterministic=True, action_masks=masks)[0]
        np.testing.assert_array_equal(policy.act_batch(x, masks=masks), chosen)
    assert masks[np.arange(len(x)), model.predict(x, action_masks=masks)[0]].all()


def test_maskable_ppo_refuses_an_empty_mask_and_several_heads():
    with pytest.raises(InputError, match="empty"):
        MaskablePPO("DTSemNetPolicy", Cards()).predict(X[0, :1], action_masks=np.zeros(4, bool))
    with pytest.raises(UnsupportedError, match="one Discrete"):
        MaskablePPO("DTSemNetPolicy", Actuators("multi_discrete"))


def test_a_mixed_distribution_is_the_product_of_its_heads():
    mixed = MixedDistribution([("numbers", 2), ("choice", 3)])
    mixed.proba_distribution(torch.tensor([[0.5, -1, 0, 2, 1]]), torch.tensor([1.0, 3]).log())
    numbers, choice = stats.norm([0.5, -1], [1, 3]), softmax([0, 2, 1])
    expected = numbers.logpdf([0.1, 4]).sum() + np.log(choice[2])
    assert mixed.log_prob(torch.tensor([[0.1, 4, 2]])).item() == pytest.approx(expected)
    assert mixed.entropy().item() == pytest.approx(numbers.entropy().sum() + stats.entropy(choice))
    assert mixed.mode().tolist() == [[0.5, -1, 1]]


@pytest.mark.slow
@pytest.mark.parametrize(
    "space", [spaces.Box(-1, 1, ()), spaces.Box(np.float32([0, 2]), np.float32([1, 2]))], ids=str
)
def test_critics_learn_a_scalar_action_and_beside_one_that_is_fixed(space):
    class Strict(Spaces):
        def mark(self, question, action):
            assert np.asarray(action) in space
            return 1

    brief = {"learning_starts": 50, "validations": 1, "validation_episodes": 2}
    options = {"algo": "td3", "n_timesteps": 200, "simplify": False, "test_episodes": 2}
    env = Strict(spaces.Box(0, 1), space)
    run = tp.train(env, policy="dtsemnet", hyperparams=brief, workers=1, quiet=True, **options)
    assert np.asarray(run.policy.act([0.5])) in space
