import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO

import treepolicy as tp
from tests.rollouts.test_signals_heads_and_masks import TASKS, random_policies
from tests.tasks import SIGN, Paid, Sign, Slots
from treepolicy.controllers.resolver import resolve_teacher
from treepolicy.environments.loading import load_task
from treepolicy.errors import TeacherError
from treepolicy.rollouts.episodes import STEPS
from treepolicy.rollouts.evaluator import Evaluator

pytestmark = pytest.mark.slow


def decisive(model):
    """An untrained actor's logits are nearly equal."""
    torch.nn.init.normal_(model.policy.action_net.weight)
    model.save("model.zip")
    return model


def traced(player, env, **options):
    return tp.evaluate(player, env, episodes=10, trace=True, quiet=True, **options).trace()


@pytest.mark.parametrize("space", [spaces.MultiDiscrete([3, 2]), spaces.MultiBinary(3)])
def test_a_model_with_several_heads_acts_as_it_predicts(space):
    model = decisive(PPO("MlpPolicy", Paid(space), seed=0))
    for source in (model, "model.zip"):
        trace = traced(source, lambda: Paid(space))
        expected = model.predict(trace.inputs, deterministic=True)[0]
        assert len(np.unique(expected, axis=0)) > 1
        np.testing.assert_array_equal(trace.actions, expected)


def test_a_module_gives_the_logits_of_each_head_in_turn():
    torch.manual_seed(0)
    module = torch.nn.Linear(2, 5)
    trace = traced(module, lambda: Paid(spaces.MultiDiscrete([3, 2])))
    logits = module(torch.tensor(trace.inputs, dtype=torch.float32))
    expected = [part.argmax(1).tolist() for part in logits.split([3, 2], 1)]
    assert trace.actions.T.tolist() == expected


@pytest.mark.parametrize("activation", [torch.nn.Tanh, torch.nn.Softsign])
def test_maskable_ppo_plays_with_its_masks_unasked(activation):
    contrib = pytest.importorskip("sb3_contrib")
    kwargs = {"activation_fn": activation}  # The second needs the policy's own code.
    model = decisive(contrib.MaskablePPO("MlpPolicy", Slots(), policy_kwargs=kwargs, seed=0))
    for source in (model, "model.zip"):
        trace = traced(source, Slots, trust=activation is not torch.nn.Tanh)
        free = trace.inputs.astype(np.int8)
        expected = model.predict(free, deterministic=True, action_masks=free)[0]
        assert (expected != model.predict(free, deterministic=True)[0]).any()
        np.testing.assert_array_equal(trace.actions, expected)


def test_maskable_ppo_with_several_heads_is_refused():
    contrib = pytest.importorskip("sb3_contrib")
    space = spaces.MultiDiscrete([3, 2])
    model = contrib.MaskablePPO("MlpPolicy", Paid(space))
    with pytest.raises(TeacherError, match=r"plays with action masks.*needs Discrete"):
        traced(model, lambda: Paid(space))


def test_a_teacher_sees_the_observation_where_its_student_reads_signals():
    model = decisive(PPO("MlpPolicy", Sign(), seed=0))
    task = load_task(Sign, describe={"exclude": ["heat"], "signals": {"rise": "change(heat)"}})
    with Evaluator(task) as evaluator:
        played = evaluator.play(resolve_teacher("random", task), range(5), STEPS)
    expected = model.predict(np.array(played.observations), deterministic=True)[0]
    assert set(expected) == {0, 1}
    for source in (model, "model.zip"):
        outputs = played.outputs_of(resolve_teacher(source, task))
        np.testing.assert_array_equal(outputs.argmax(axis=1), expected)


@pytest.mark.parametrize("name", ["memory", "masks by info", "multi_binary", "tuple", "dict"])
def test_an_onnx_export_plays_as_its_policy_does(name):
    pytest.importorskip("onnxruntime")
    env, options = TASKS[name]
    policies = random_policies(load_task(env, **options).schema)
    policy = max(policies, key=lambda one: len(np.unique(traced(one, env).actions, axis=0)))
    tp.export(policy, "policy.onnx")
    ours, theirs = traced("policy.onnx", env), traced(policy, env)
    assert len(np.unique(theirs.actions, axis=0)) > 1
    np.testing.assert_allclose(ours.actions, theirs.actions, rtol=1e-6)


RISE = {"signals": {"rise": "change(obs_0)", "long": "smooth(obs_1, 3)"}}
BRIEF = {"n_timesteps": 64, "n_envs": 1, "n_steps": 32, "batch_size": 32, "validation_episodes": 2}


def trained_mlp(env, **options):
    tp.train(
        env,
        policy="mlp",
        algo="ppo",
        out="run",
        hyperparams=BRIEF,
        test_episodes=2,
        quiet=True,
        **options,
    )


def test_the_mlp_of_a_run_plays_with_the_signals_that_it_was_trained_on():
    def env():
        return Paid(spaces.Box(-9, 9, (1,)))

    trained_mlp(env, describe=RISE)
    trace = traced("run", env)
    frame = trace.to_frame()
    by_episode = frame.groupby("seed")
    frame["rise"] = by_episode["obs_0"].diff().fillna(0)
    frame["long"] = by_episode["obs_1"].transform(lambda x: x.ewm(alpha=1 / 3, adjust=False).mean())
    statistics = pickle.loads(Path("run/vecnormalize.pkl").read_bytes())
    x = statistics.normalize_obs(frame[["obs_0", "obs_1", "rise", "long"]].to_numpy())
    expected = PPO.load("run/model.zip").predict(x, deterministic=True)[0]
    np.testing.assert_allclose(trace.actions, 9 * expected, atol=1e-5)  # It learned from -1 to 1.


def test_the_mlp_of_a_run_gets_its_recorded_arguments_where_env_is_named():
    trained_mlp(SIGN, env_kwargs={"centre": [50, 0]})
    assert traced("run", SIGN).inputs[:, 0].min() > 48


@pytest.mark.parametrize("name", ["masks by info", "multi_binary", "dict"])
def test_the_model_of_a_tree_plays_as_the_tree_does(name):
    pytest.importorskip("sb3_contrib")
    env, options = TASKS[name]
    brief = {"hyperparams": BRIEF, "test_episodes": 2, "quiet": True, "simplify": False}
    tp.train(env, policy="dtsemnet", algo="ppo", out="run", **brief, **options)
    tree = tp.extract("run/model.zip")  # The run's own tree is pruned.
    ours, theirs = traced("run/model.zip", env), traced(tree, env)
    np.testing.assert_allclose(ours.actions, theirs.actions, atol=1e-4)
