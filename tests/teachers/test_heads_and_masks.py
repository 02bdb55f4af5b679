import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import PPO

import treepolicy as tp
from tests.tasks import Paid, Sign, Slots
from treepolicy.environments.loading import load_task
from treepolicy.errors import TeacherError
from treepolicy.evaluation.episodes import STEPS
from treepolicy.evaluation.evaluator import Evaluator
from treepolicy.teachers.resolver import resolve_teacher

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
