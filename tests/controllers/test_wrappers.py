import copy
import json
import re
import shlex

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers.utils import create_zero_array
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import treepolicy as tp
from tests.controllers.models import make_model, save, write_zoo_yaml
from treepolicy.controllers.resolver import resolve_teacher
from treepolicy.environments.loading import load_task
from treepolicy.errors import TeacherError

ENV, WRAPPER = "Pendulum-v1", "gymnasium.wrappers.TimeAwareObservation"


@pytest.fixture(scope="module")
def zoo_agent():
    """Wrapped in RL Zoo's order, and its return in that environment from seed 7."""
    inner = VecNormalize(DummyVecEnv([lambda: gym.wrappers.TimeAwareObservation(gym.make(ENV))]))
    env = VecFrameStack(inner, 3)
    settings = {"n_steps": 32, "batch_size": 32, "policy_kwargs": {"net_arch": [8]}}
    model = PPO("MlpPolicy", env, seed=0, device="cpu", **settings).learn(32)
    torch.nn.init.normal_(model.policy.action_net.weight, 0, 0.3)
    inner.training = inner.norm_reward = False
    env.seed(7)
    seen, total, actions = env.reset(), 0, []
    for _ in range(200):
        actions.append(model.predict(seen, deterministic=True)[0])
        seen, reward, _, _ = env.step(actions[-1])
        total += float(reward[0])
    return model, total, np.ravel(actions)


def write_folder(model):
    save(model, f"zoo/{ENV}.zip", f"zoo/{ENV}/vecnormalize.pkl")
    write_zoo_yaml(f"zoo/{ENV}/config.yml", env_wrapper=WRAPPER, frame_stack=3, normalize=True)
    return "zoo"


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_zoo_folder_brings_its_wrappers_and_its_frame_stack(zoo_agent, cli):
    model, total, _ = zoo_agent
    code, out, err = cli("evaluate", write_folder(model), "--episodes", 1, "--seed", 7, "--json")
    assert code == 0, err
    assert json.loads(out)["mean_return"] == pytest.approx(total, rel=1e-3)


@pytest.mark.parametrize("is_saved", [False, True])
def test_the_remedies_lead_to_the_actions_of_the_model(zoo_agent, is_saved):
    model, _, actions = zoo_agent
    source, options = write_folder(model) if is_saved else model, {}
    for flag, key, read in (
        ("env-wrapper", "env_wrapper", shlex.split),
        ("frame-stack", "frame_stack", int),
    ):
        with pytest.raises(TeacherError) as refusal:
            resolve_teacher(source, load_task(ENV, **options))
        options[key] = read(re.search(rf"Add --{flag} ([\w.]+)", str(refusal.value))[1])
    task = load_task(ENV, **options)
    teacher, env = resolve_teacher(source, task), task.environment.make()
    seen = env.reset(seed=7)[0]
    for expected in actions[:6]:  # The first two have frames of padding.
        assert teacher.act(seen) == pytest.approx([expected], abs=1e-4)
        seen = env.step([expected])[0]


def test_a_stack_that_is_padded_otherwise_is_refused(zoo_agent):
    def stacked():
        timed = gym.wrappers.TimeAwareObservation(gym.make(ENV))
        return gym.wrappers.FrameStackObservation(timed, 3)

    with pytest.raises(TeacherError, match="frames of zeros"):
        tp.evaluate(zoo_agent[0], stacked, quiet=True)


def test_the_remedy_holds_a_wrappers_arguments_and_others_draw_a_warning(cli):
    save(make_model(env=lambda: gym.make("CartPole-v1")), "zoo/CartPole-v1.zip")
    sticky = "gymnasium.wrappers.StickyAction"
    write_zoo_yaml("zoo/config.yml", env_wrapper=[{sticky: {"repeat_action_probability": 0.5}}])
    other = {sticky: {"repeat_action_probability": 0.1}}
    with pytest.warns(UserWarning, match="0.5}, but here it has .*0.1"):
        tp.evaluate("zoo", env_wrapper=other, episodes=1, quiet=True)
    with pytest.raises(TeacherError) as refusal:
        resolve_teacher("zoo", load_task("CartPole-v1"))
    remedy = shlex.split(re.search("Add (.*) or wrap", str(refusal.value))[1])
    code, _, err = cli("evaluate", "zoo", "--env", "CartPole-v1", "--episodes", 1, *remedy)
    assert code == 0 and "trained with" not in err, err


def test_a_function_that_stacks_frames_serves_as_well(zoo_agent):
    def stacked():
        timed = gym.wrappers.TimeAwareObservation(gym.make(ENV))
        return gym.wrappers.FrameStackObservation(timed, 3, padding_type="zero")

    model, total, _ = zoo_agent
    result = tp.evaluate(write_folder(model), stacked, episodes=1, seed=7, quiet=True)
    assert result.mean == pytest.approx(total, rel=1e-3)


class Room(gym.Env):
    """Its first observation is all zeros where its bounds allow that."""

    action_space = gym.spaces.Box(-9, 9, (1,))

    def __init__(self, space):
        self.observation_space = copy.deepcopy(space)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(0)
        return create_zero_array(self.observation_space), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


WARM, GRID = gym.spaces.Box(15, 30, (2,)), gym.spaces.Box(-5, 9, (2, 3))
STOCK = gym.spaces.Box(0, 20, (2,), np.int64)


@pytest.mark.parametrize("is_normalised_first", [True, False])
@pytest.mark.parametrize("axis", ["first", "last"])
@pytest.mark.parametrize(
    "space",
    [WARM, GRID, STOCK, gym.spaces.Box(-9, -1, (2, 2, 2)), gym.spaces.Dict(b=WARM, a=GRID)],
    ids=str,
)
def test_a_stack_is_sb3s_for_any_shape_and_order(space, axis, is_normalised_first):
    venv = DummyVecEnv([lambda: Room(space)])
    if is_normalised_first:
        venv = VecFrameStack(VecNormalize(venv), 3, axis)
    else:
        venv = VecNormalize(VecFrameStack(venv, 3, axis))
    network = "MultiInputPolicy" if isinstance(space, gym.spaces.Dict) else "MlpPolicy"
    model = PPO(network, venv, seed=0, policy_kwargs={"ortho_init": False, "net_arch": []})
    venv.reset()
    for _ in range(10):
        venv.step(np.zeros((1, 1)))
    model.get_vec_normalize_env().training = False
    seen, expected = venv.reset(), []
    for _ in range(5):
        expected.append(model.predict(seen, deterministic=True)[0].item())
        seen = venv.step(np.zeros((1, 1)))[0]
    options = {"frame_stack": 3, "max_episode_steps": 5, "episodes": 2, "quiet": True}
    trace = tp.evaluate(model, lambda: Room(space), trace=True, **options).trace()
    assert trace.actions.ravel() == pytest.approx(expected * (len(trace.actions) // 5), abs=1e-4)
