import pickle
import threading
from typing import ClassVar

import gymnasium as gym
import pytest

import treepolicy as tp
from tests.tasks import LENGTH, QUICK, Sign
from tests.walk import Walk, homing_policy
from treepolicy.environments.loading import load_task
from treepolicy.errors import TreePolicyError


def first_steps(env):
    env.reset(seed=1)
    env.action_space.seed(1)
    return [env.step(env.action_space.sample())[0].tolist() for _ in range(5)]


def heavier(hopper):
    hopper.model.body_mass[1] *= 3


@pytest.mark.parametrize("is_played", [False, True])
@pytest.mark.parametrize(
    ("env_id", "module", "change"),
    [
        ("CartPole-v1", "gymnasium", lambda env: setattr(env, "kinematics_integrator", "semi")),
        ("LunarLander-v3", "Box2D", lambda env: setattr(env, "gravity", -3)),
        ("LunarLander-v3", "Box2D", lambda env: setattr(env, "enable_wind", True)),
        ("Hopper-v5", "mujoco", heavier),
    ],
)
@pytest.mark.filterwarnings("ignore:builtin type")
def test_what_is_played_is_what_the_user_gave(env_id, module, change, is_played):
    pytest.importorskip(module)
    env = gym.make(env_id)
    stock = first_steps(env if is_played else gym.make(env_id))
    assert load_task(env).environment.reference == env_id
    change(env.unwrapped)
    environment = load_task(env).environment
    assert environment.reference is None
    assert first_steps(environment.make()) == first_steps(env) != stock
    if not is_played:
        assert first_steps(pickle.loads(pickle.dumps(environment)).make()) == first_steps(env)


@pytest.mark.filterwarnings("ignore:builtin type")
def test_a_vector_instance_whose_copy_would_differ_is_refused():
    pytest.importorskip("Box2D")
    landers = gym.make_vec("LunarLander-v3", 2, "sync")
    landers.envs[0].unwrapped.gravity = -3
    with pytest.raises(TreePolicyError, match="Pass a function"):
        load_task(landers)


@pytest.mark.parametrize("form", ["copied", "finalised", "locked", "vector"])
def test_the_callers_simulator_stays_connected(form):
    closed = []

    class Client(Walk):
        def close(self):
            closed.append(self)

    class Finalised(Client):
        def __del__(self):
            closed.append(None)

    env = Finalised() if form == "finalised" else Client()
    env.lock = threading.Lock() if form == "locked" else None
    given = gym.vector.SyncVectorEnv([lambda: env]) if form == "vector" else env
    assert tp.evaluate(homing_policy(), given, episodes=1, seed=4, quiet=True).mean == -6
    assert not closed


class Global(Sign):
    """Every instance is a handle to one simulator."""

    state: ClassVar = {}

    def __init__(self):
        self.__dict__ = self.state
        super().__init__()

    def step(self, action):
        assert self.owner == id(self), "another handle has begun an episode"
        return super().step(action)

    def reset(self, **arguments):
        self.owner = id(self)
        return super().reset(**arguments)


class SilentlyGlobal(Global):
    step = Sign.step


class Exclusive(Sign):
    is_busy = False

    def __init__(self):
        assert not Exclusive.is_busy, "the simulator is busy"
        super().__init__()
        Exclusive.is_busy = True

    def close(self):
        Exclusive.is_busy = False


class Declared(Sign):
    def __init__(self):
        super().__init__()
        self.metadata["single_instance"] = True


def test_a_single_simulator_is_told_from_independent_ones():
    one = Sign()
    for env in Global, SilentlyGlobal, Exclusive, Declared, lambda: one:
        assert not load_task(env).environment.allows_copies(), env
    for env in Sign, one, "CartPole-v1":
        assert load_task(env).environment.allows_copies(), env


def test_environments_of_a_single_simulator_take_turns():
    environment = load_task(Exclusive).environment
    with environment.make() as first, environment.make() as second:
        assert first_steps(first) == first_steps(second) == first_steps(Sign())
        with pytest.raises(TreePolicyError, match="another episode"):
            first.step(0)
    assert not Exclusive.is_busy


@pytest.mark.slow
def test_a_single_simulator_learns_between_its_validations():
    with pytest.warns(UserWarning, match="uses one copy"):
        run = tp.train(Global, config=QUICK, simplify=False, quiet=True)
    assert run.evaluation["mean_return"] > 0.9 * LENGTH


@pytest.mark.slow
def test_one_open_instance_serves_a_whole_run():
    run = tp.train(Exclusive, n_timesteps=128, hyperparams={"n_envs": 1, "n_steps": 64}, quiet=True)
    assert run.evaluation["mean_return"] == tp.evaluate(run, Sign, quiet=True).mean
    assert not Exclusive.is_busy


def test_an_instance_takes_a_time_limit_but_no_arguments():
    assert load_task(Walk(), env_kwargs={"max_episode_steps": 2}).time_limit == 2
    with pytest.raises(TreePolicyError, match="cannot change an instance"):
        load_task(Walk(), env_kwargs={"length": 2})
