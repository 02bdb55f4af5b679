import time
from contextlib import closing

import numpy as np
import pytest

from tests.vectors import MODES, Countdown, many
from treepolicy.environments.loading import load_task
from treepolicy.environments.vector import resolve_vector_env
from treepolicy.rollouts.constraints import Constraints
from treepolicy.training.model import TrainingModel
from treepolicy.training.recipes import resolve_recipe
from treepolicy.verification.requirements.reading import read_requirements


def learned(mode, n_envs, describe=None, limit=None, **overrides):
    task = load_task(Countdown, describe=describe, max_episode_steps=limit)
    plain = {"normalize": False, "normalize_reward": False, "n_envs": n_envs}
    recipe = resolve_recipe("dtsemnet", task, overrides=plain | overrides)
    vector = resolve_vector_env(many(mode=mode), task.environment)
    agent = TrainingModel(task, recipe, seed=0, is_tree=True, vector=vector)
    return agent.model.learn(160, agent.callbacks)


@pytest.mark.parametrize("n_envs", [1, 4])
@pytest.mark.parametrize("mode", MODES)
def test_a_replay_buffer_holds_real_transitions_alone(mode, n_envs):
    model = learned(mode, n_envs, algo="dqn", learning_starts=999, train_freq=1, buffer_size=999)
    buffer = model.replay_buffer
    before, after, actions, rewards, dones, cut = (
        getattr(buffer, name)[: buffer.pos].ravel()
        for name in ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
    )
    assert len(before) == 160 and before.min() == 1
    np.testing.assert_array_equal(after, before - 1)
    np.testing.assert_array_equal(rewards, before * actions)
    np.testing.assert_array_equal(dones * (1 - cut), after == 0)


@pytest.mark.parametrize("mode", MODES)
def test_a_rollout_holds_real_states_with_their_own_returns(mode):
    model = learned(mode, 4, n_steps=40, batch_size=160, gamma=0, n_epochs=1)
    buffer = model.rollout_buffer
    left, actions = buffer.observations.ravel(), buffer.actions.ravel()
    assert left.min() == 1
    np.testing.assert_allclose(buffer.returns.ravel(), left * actions, atol=1e-5)
    assert {episode["l"] for episode in model.ep_info_buffer} == {1, 2, 3, 4, 5, 6}


@pytest.mark.parametrize("mode", MODES)
def test_signals_start_afresh_with_each_episode_of_each_copy(mode):
    signals = {"total": "integral(left, 0, 99)", "last": "previous(action)"}
    settings = {"algo": "dqn", "learning_starts": 999, "train_freq": 1, "buffer_size": 999}
    buffer = learned(mode, 4, {"signals": signals}, **settings).replay_buffer
    before, after = (
        x[: buffer.pos].reshape(-1, 3) for x in (buffer.observations, buffer.next_observations)
    )
    np.testing.assert_array_equal(after[:, 1], before[:, 1] + after[:, 0])
    np.testing.assert_array_equal(after[:, 2], 3 + buffer.actions[: buffer.pos].ravel())
    first = before[before[:, 2] == 0]
    assert len(first) > 30 and (first[:, 0] == first[:, 1]).all()


@pytest.mark.parametrize("mode", MODES)
def test_the_tasks_time_limit_truncates_the_copies(mode):
    settings = {"algo": "dqn", "learning_starts": 999, "train_freq": 1, "buffer_size": 999}
    model = learned(mode, 4, limit=2, **settings)
    buffer = model.replay_buffer
    before, after, dones, cut = (
        getattr(buffer, name)[: buffer.pos].ravel()
        for name in ("observations", "next_observations", "dones", "timeouts")
    )
    assert max(episode["l"] for episode in model.ep_info_buffer) == 2
    np.testing.assert_array_equal(after, before - 1)
    np.testing.assert_array_equal(dones * (1 - cut), after == 0)


@pytest.mark.slow
def test_slow_steps_are_spread_over_workers_with_the_same_result():
    class Slow(Countdown):
        def step(self, action):
            time.sleep(0.003)
            return *super().step(action)[:4], {"work": float(action)}

    task = load_task(Slow)
    lines = ["when left > 5 then action == rest", "work:sum <= 9", "vary pay: 1, 2"]
    required = read_requirements(task.schema, require=lines)
    brief = {"n_envs": 3, "n_steps": 16, "batch_size": 48, "n_epochs": 1, "n_timesteps": 96}
    recipe, weights = resolve_recipe("dtsemnet", task, overrides=brief), []
    for workers in (1, 2):
        constraints = Constraints(required, task.schema)
        agent = TrainingModel(
            task, recipe, seed=0, is_tree=True, constraints=constraints, workers=workers
        )
        with closing(agent.venv):
            assert (agent.venv.venv.remote is not None) == (workers == 2)
            weights.append(agent.model.learn(96).policy.parameters_to_vector())
    np.testing.assert_array_equal(*weights)
