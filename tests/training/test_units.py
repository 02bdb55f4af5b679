"""What a network learns does not depend on the units of rewards, features or actions."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.logger import Logger

import treepolicy as tp
from treepolicy.controllers.resolver import resolve_controller
from treepolicy.environments.loading import load_task
from treepolicy.errors import InputError
from treepolicy.sb3.algorithms import family_of
from treepolicy.sb3.state import get_state, set_state
from treepolicy.training.model import TrainingModel
from treepolicy.training.recipes import Recipe
from treepolicy.training.run_folder import RunFolder

POSITIONS = np.linspace(-1, 1, 9)
SETTINGS = {
    "ppo": {"n_steps": 32, "batch_size": 64, "n_epochs": 2, "learning_rate": 0.02},
    "sac": {"learning_starts": 32, "batch_size": 32, "train_freq": 8, "learning_rate": 0.01},
}


class Line(gym.Env):
    """Bring x to 0 within 8 steps. Each of its quantities is shown as `shift + scale * value`."""

    def __init__(self, reward=(0, 1), feature=(0, 1), action=(0, 1), dtype="float64", high=None):
        self.reward, self.feature, self.action = reward, feature, action
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
        shift, scale = action
        self.action_space = spaces.Box(shift - scale, high or shift + scale, (1,), dtype)

    def observe(self, x):
        return np.array([self.feature[0] + self.feature[1] * x])

    def push_of(self, action):
        assert action in self.action_space
        return (float(action[0]) - self.action[0]) / self.action[1]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = self.np_random.uniform(-1, 1), 0
        return self.observe(self.x), {}

    def step(self, action):
        self.x, self.steps = self.x + 0.3 * self.push_of(action), self.steps + 1
        reward = self.reward[0] - self.reward[1] * abs(self.x)
        return self.observe(self.x), reward, self.steps == 8, False, {}


class Cliff(Line):
    """Lasting is the prize, and only episodes after the first few show it."""

    episodes = 0

    def step(self, action):
        observation, reward, terminated, *rest = super().step(action)
        terminated |= self.episodes > 3 and self.steps == 2
        self.episodes += terminated
        return observation, reward, terminated, *rest


def agent_for(algo, env=Line, *, is_tree=True, algorithm=None, **units):
    settings = SETTINGS[algo] | {"policy_kwargs": {"net_arch": [8]}}
    recipe = Recipe(algo=algo, depth=1, n_timesteps=400, n_envs=2, hyperparams=settings)
    task = load_task(env, env_kwargs=units)
    agent = TrainingModel(task, recipe, seed=0, is_tree=is_tree, algorithm=algorithm)
    agent.model.set_logger(Logger(None, []))
    return agent


def pushes(agent, **units):
    """What its tree, or its saved network, does at each position, without units."""
    env, folder = Line(**units), RunFolder("run")
    folder.path.mkdir(exist_ok=True)
    agent.save(folder)
    folder.recipe.write_text("{}")
    player = agent.tree() if agent.is_tree else resolve_controller(folder.model, agent.task)
    return [env.push_of(player.act(env.observe(x))) for x in POSITIONS]


@pytest.mark.parametrize("algo", ["ppo", "sac"])
@pytest.mark.parametrize("is_tree", [True, False], ids=["tree", "mlp"])
@pytest.mark.slow
def test_learning_does_not_depend_on_units(algo, is_tree):
    def learned(**units):
        agent = agent_for(algo, is_tree=is_tree, **units)
        before = pushes(agent, **units)
        agent.model.learn(192)
        return np.array([before, pushes(agent, **units)])

    plain, rng = learned(), np.random.default_rng(0)
    assert np.abs(plain[1] - plain[0]).max() > 0.05
    for scales in ([1e4, 1e-3, 50], [1e-4, 1e3, 1e-2]):
        shifts = rng.choice([-1, 1], 3) * rng.uniform(50, 200, 3) * scales
        units = dict(
            zip(
                ("reward", "feature", "action"),
                zip(shifts.tolist(), scales, strict=True),
                strict=True,
            )
        )
        np.testing.assert_allclose(learned(**units), plain, atol=0.005)


def test_a_constant_in_the_rewards_counts_once_episodes_differ_in_length():
    agent = agent_for("sac", Cliff, reward=(5, 1))
    assert agent.venv.normalize_reward(np.array([4.0])) < 0
    agent.model.learn(80)
    assert agent.venv.normalize_reward(np.array([4.0])) > 0


@pytest.mark.parametrize(
    ("algo", "units"),
    [
        ("ppo", {"action": (100, 10), "dtype": "int64"}),
        ("sac", {"action": (10, 10), "dtype": "uint8"}),
        ("ppo", {"action": (20, 1), "high": np.inf}),
    ],
    ids=["ppo-integer", "sac-integer", "ppo-half-bounded"],
)
def test_any_box_is_learned_and_its_tree_acts_as_the_network(algo, units):
    agent = agent_for(algo, **units)
    agent.model.learn(128)
    of_tree = pushes(agent, **units)
    agent.is_tree = False
    assert np.ptp(of_tree) > 0
    np.testing.assert_allclose(pushes(agent, **units), of_tree, atol=1e-5)
    assert tp.extract("run/model.zip") == agent.tree()


def test_a_checkpoint_from_before_actions_were_rescaled_goes_on_as_the_same_policy():
    units = {"action": (1, 4)}
    old = PPO("DTSemNetPolicy", Line(**units), policy_kwargs={"depth": 1, "net_arch": [8]}, seed=0)
    agent = agent_for("ppo", **units)
    set_state(agent.model, get_state(old))
    mean, scale = agent.venv.statistics
    expected = old.predict((POSITIONS[:, None] - mean) / scale, deterministic=True)[0]
    np.testing.assert_allclose(agent.tree().act_batch(POSITIONS[:, None]), expected, atol=1e-5)


def test_a_users_own_algorithm_class_trains_the_tree():
    class Counting(A2C):
        updates = 0

        def __init__(self, *arguments, **settings):
            super().__init__(*arguments, **settings)

        def train(self):
            self.updates += 1

    assert family_of(Counting) == "a2c"
    assert agent_for("ppo", algorithm=Counting).model.learn(128).updates == 2
    with pytest.raises(InputError, match="a class of Stable-Baselines3"):
        family_of(dict)
