"""A population against each policy's own controller, which is the reference."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest

from tests.policies import random_graph
from tests.tasks import Spaces
from treepolicy.environments.loading import load_task
from treepolicy.errors import InputError
from treepolicy.language.arithmetic import ON_NUMBERS
from treepolicy.policy import LinearLeaves, TreePolicy
from treepolicy.policy.encoders import encode_episode
from treepolicy.policy.signals import Signal
from treepolicy.rollouts.episodes import Episodes
from treepolicy.rollouts.population import OPERATIONS, Population

EXPRESSIONS = [
    "obs_0 - 2 * obs_1",
    "sqrt(abs(obs_2)) / (1 + obs_0 * obs_0)",
    "min(obs_0, obs_1) + max(-obs_1, tanh(obs_2))",
    "atan2(obs_0, obs_1)",
    "(obs_0 > 0 and obs_1 <= 0) or not obs_2 >= 0.5",
    "(obs_0 < obs_1) != (obs_2 == 1)",
    "change(obs_0)",
    "smooth(obs_1, 3)",
    "integral(s0, -2, 2)",
    "delay(obs_2, 3)",
    "previous(action_0) + change(action_1)",
    "steps_since_change(action_0 > 0)",
]


@pytest.fixture(scope="module")
def schema():
    spaces = gym.spaces.Box(-3, 3, (3,), np.float64), gym.spaces.Box(-1, 2, (2,), np.float32)
    plain = load_task(lambda: Spaces(*spaces)).schema
    return plain.with_signals(Signal(f"s{k}", text) for k, text in enumerate(EXPRESSIONS))


def sparse_policies(schema, rng, count):
    """Each reads a few columns, and every other one has another output rule and fewer signals."""
    other = dataclasses.replace(schema, actions=schema.actions.with_rule("tanh"))
    schemas, policies = (schema, other.with_signals(other.signals[:9])), []
    for number in range(count):
        own = schemas[number % 2]
        graph = random_graph(rng, 2, len(own.columns), 2, linear=True, shared=True)
        is_read = rng.random(len(own.columns)) < 0.3
        leaves = LinearLeaves(graph.leaves.weights * is_read, graph.leaves.biases)
        policies.append(
            TreePolicy(graph.replace(weights=graph.weights * is_read, leaves=leaves), own)
        )
    return policies


def test_every_operation_has_an_instruction():
    assert set(ON_NUMBERS) - {"number"} <= set(OPERATIONS)


@pytest.mark.parametrize("has_faults", [False, True])
def test_each_copy_acts_as_its_controller_does_to_the_bit(schema, has_faults):
    rng = np.random.default_rng(0)
    policies, steps = sparse_policies(schema, rng, 24), rng.uniform(-3, 3, (15, 24, 3)).round(1)
    if has_faults:
        policies = [policy.with_fallback([0.25, -1]) for policy in policies]
        faults = rng.choice([np.nan, np.inf, 7.0], steps.shape)
        steps = np.where(rng.random(steps.shape) < 0.1, faults, steps)
    population, controllers = Population(policies), [policy.controller() for policy in policies]
    population.reset(np.arange(24))
    for inputs in steps:
        expected = [one.act(row) for one, row in zip(controllers, inputs, strict=True)]
        np.testing.assert_array_equal(population.act(inputs, np.ones(24, bool)), expected)


def test_a_fault_without_a_fallback_is_refused_only_in_a_copy_that_plays(schema):
    graph = random_graph(np.random.default_rng(0), 2, len(schema.columns), 2, linear=True)
    population, inputs = (
        Population([TreePolicy(graph, schema)]),
        np.array([[0, 1, 2], [np.nan] * 3]),
    )
    population.reset(np.zeros(2, int))
    assert np.isfinite(population.act(inputs, np.array([True, False]))).all()
    with pytest.raises(InputError, match="'obs_0' is nan"):
        population.act(inputs, np.ones(2, bool))


def test_recorded_steps_are_encoded_as_in_an_episode(schema):
    rng, lengths = np.random.default_rng(1), np.array([6, 1, 4])
    inputs, actions = rng.normal(size=(11, 3)), rng.normal(size=(11, 2)).astype(np.float32)
    parts = zip(np.split(inputs, [6, 7]), np.split(actions, [6, 7]), strict=True)
    expected = np.vstack([encode_episode(schema, *part) for part in parts])
    played = Episodes(
        np.arange(3), np.zeros(3), lengths, observations=list(inputs), actions=list(actions)
    )
    np.testing.assert_array_equal(played.encoded(schema), expected)
