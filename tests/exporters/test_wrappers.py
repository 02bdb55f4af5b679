"""A program on the bare plant does what its policy does on the wrapped one."""

import gymnasium as gym
import numpy as np
import pytest

import treepolicy as tp
from tests.exporters.programs import import_source
from treepolicy.environments.loading import load_task
from treepolicy.errors import UnsupportedError
from treepolicy.policy import Graph, LinearLeaves, TreePolicy

RESCALE_ACTION = {"RescaleAction": {"min_action": 0.0, "max_action": 1.0}}
RESCALE_OBSERVATION = {"RescaleObservation": {"min_obs": 0.0, "max_obs": 2.0}}


def linear_policy(**options):
    task = load_task("Pendulum-v1", **options)
    width = len(task.schema.columns)
    leaves = LinearLeaves(np.random.default_rng(0).normal(size=(1, 1, width)) / 5, [[0.4]])
    policy = TreePolicy(Graph(np.zeros((0, width)), [], [], leaves), task.schema)
    return policy.with_provenance(**task.environment.provenance()), task


def torques(controller, env):
    observation, applied = env.reset(seed=3)[0], []
    for _ in range(20):
        observation = env.step(np.float32(controller.act(observation)))[0]
        applied.append(env.unwrapped.last_u)
    return applied


@pytest.mark.parametrize(
    "options",
    [
        {"env_wrapper": [RESCALE_ACTION]},
        {"env_wrapper": ["ClipAction", "RecordEpisodeStatistics"]},
        {"frame_stack": 3},
        {"env_wrapper": [RESCALE_OBSERVATION, RESCALE_ACTION], "frame_stack": 2},
    ],
    ids=str,
)
def test_wrappers_are_built_in(options):
    policy, task = linear_policy(**options)
    module = import_source(tp.export(policy, "program.py", self_test=True).read_text())
    expected = torques(policy.controller(), task.environment.make())
    assert len(set(expected)) > 5
    np.testing.assert_allclose(
        torques(module.Controller(), gym.make("Pendulum-v1")), expected, atol=1e-4
    )
    assert module.self_test() == 0


@pytest.mark.parametrize(
    ("wrapper", "velocity", "output", "rule"),
    [
        (RESCALE_OBSERVATION, "from 0.5 to 1.05", "from -2 to 2", "velocity - 1.5"),
        (RESCALE_OBSERVATION, "", "from -2 to 2", "velocity - 1.5"),
        (RESCALE_ACTION, "", "from 0.25 to 0.5", "0.4 + velocity"),
        (RESCALE_ACTION, "", "from 0.25 to 0.75", "0.5 + 0.25 * tanh(velocity)"),
        (RESCALE_ACTION, "", "from 0.25 to 0.5 unclipped", "0.5 + 0.1 * velocity"),
        ("ClipAction", "", "from -0.5 to 5", "2 * velocity"),
    ],
    ids=str,
)
def test_the_policys_own_bounds_hold_and_do_not_change_a_wrappers_scale(
    wrapper, velocity, output, rule
):
    header = f"input x\ninput y\ninput velocity {velocity}\noutput u {output} as float32\n"
    environment = load_task("Pendulum-v1", env_wrapper=[wrapper]).environment
    policy = tp.from_rules(f"{header}fallback u = 0.3\nu = {rule}")
    policy = policy.with_provenance(**environment.provenance())
    module = import_source(tp.export(policy, "program.py").read_text())
    expected = torques(policy.controller(), environment.make())
    assert len(set(expected)) > 2
    np.testing.assert_allclose(
        torques(module.Controller(), gym.make("Pendulum-v1")), expected, atol=1e-4
    )


def test_an_earlier_frame_still_ties_with_a_literal_in_a_signal():
    rules = "signal slow = angular_velocity[-1] <= 0.3\ntorque = slow"
    policy = tp.from_rules(rules, env="Pendulum-v1", frame_stack=2)
    controller = import_source(tp.export(policy, "program.py").read_text()).Controller()
    frames = np.float32([[1, 0, 0.3], [1, 0, 5]])
    assert [controller.act(frame) for frame in frames][-1] == policy.act(frames).tolist() == [1]


def test_the_fallback_is_rescaled_too():
    policy, _ = linear_policy(env_wrapper=[RESCALE_ACTION])
    text = tp.export(policy, "program.py", fallback="0.75").read_text()
    assert import_source(text).act([np.nan, 0, 0]) == [1.0]
    assert "built in:\n#     RescaleAction" in text


@pytest.mark.parametrize(
    ("made_with", "left_to_caller", "named"),
    [
        ({"env_wrapper": ["NormalizeObservation"]}, {"env_wrapper": []}, "NormalizeObservation"),
        ({"frame_stack": 2}, {"frame_stack": 1}, "A stack of 2 frames"),
    ],
)
def test_a_caller_that_applies_them_says_so(made_with, left_to_caller, named):
    policy, _ = linear_policy(**made_with)
    text = tp.export(policy, "program.py", self_test=True, **left_to_caller).read_text()
    observation = np.linspace(0, 0.5, len(policy.schema.features))
    assert named in text
    assert import_source(text).act(observation) == policy.act(observation).tolist()


def test_refuses_what_it_cannot_build_in():
    with pytest.raises(UnsupportedError, match=r"NormalizeObservation.*--env-wrapper with no name"):
        tp.export(linear_policy(env_wrapper=["NormalizeObservation"])[0], "program.c")
    policy, _ = linear_policy(env_wrapper=[RESCALE_ACTION])
    for claim in ("always scaled_torque <= 1", "always action <= 2"):
        with pytest.raises(UnsupportedError, match="names the rescaled action"):
            tp.export(policy, "program.c", require=claim)
    assert tp.export(policy, "program.c", vary="actuator scaled_torque delay: 0, 1").exists()


def test_a_wrapper_that_is_named_for_the_export_is_built_in():
    policy = linear_policy(env_wrapper=[RESCALE_ACTION])[0].with_provenance(env_wrapper=())
    text = tp.export(policy, "program.py", env_wrapper=[RESCALE_ACTION]).read_text()
    assert import_source(text).act([0, 0, 0]) == pytest.approx([-2 + 4 * 0.4])


def test_a_description_of_the_rescaled_features_does_not_change_the_plants_scale():
    described = {"features": ["x", "y", {"name": "velocity", "low": 0.2, "high": 1.9}]}
    options = {"env": "Pendulum-v1", "env_wrapper": [RESCALE_OBSERVATION], "describe": described}
    policy = tp.from_rules("action = velocity - 1", **options)
    module = import_source(tp.export(policy, "program.py", describe=described).read_text())
    assert module.act([0, 0, 4]) == pytest.approx([0.5])  # 4 of -8 to 8 is 1.5 of 0 to 2.
