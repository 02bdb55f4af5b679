"""`train --action-mask`. `Cards` fails on any masked action."""

import functools
from pathlib import Path

import pytest

import treepolicy as tp
from tests.tasks import QUICK
from tests.training.plants import Cards
from tests.training.runs import METHODS, SHAPELESS, distil, interrupt, learn
from tests.vectors import MODES, many
from treepolicy.errors import InputError

pytestmark = pytest.mark.slow

GOOD = 7.2  # A leaf that lists one card earns at most 6.5.
OFFSET = functools.partial(Cards, start=-1)


@pytest.mark.parametrize("method", METHODS)
def test_each_method_learns_an_order_of_preference(method):
    run = learn(OFFSET, method, action_mask=True)
    assert run.evaluation["mean_return"] == tp.evaluate(run, env=OFFSET, episodes=30).mean > GOOD
    if method != "mlp":
        assert "--action-mask" in run.policy.provenance.commands[0]
        assert max(map(len, run.policy.graph.leaves.preferences)) <= 3


def test_a_teacher_with_masks_switches_them_on_also_while_exploring():
    teacher = learn(Cards, action_mask=True)
    recipe = {"rounds": 2, "steps_per_round": 400, "exploration": 0.5, "softness": 0.1}
    run = distil(Cards, "dtsemnet", teacher.path, hyperparams=recipe)
    assert run.policy.schema.masked and run.evaluation["mean_return"] > GOOD


def test_init_learns_the_rest_of_the_order():
    rough = tp.from_rules("if trend > 0:\n    ace\nelse:\n    two", env=Cards)
    recipe = SHAPELESS | {"n_timesteps": 8_000, "learning_rate": 0.2}
    run = learn(Cards, init=rough, action_mask=True, hyperparams=recipe)
    assert run.policy.act([0.5], mask=[True, True, True, False]) == 2


@pytest.mark.parametrize("method", ["dtsemnet", "tnt"])
def test_a_resumed_run_keeps_its_masks(method):
    interrupt(Cards, method, action_mask=True)
    assert tp.train(Cards, resume="run", quiet=True).evaluation["mean_return"] > GOOD


def test_resuming_cannot_add_masks_and_only_ppo_takes_them():
    interrupt("CartPole-v1", "dtsemnet")
    with pytest.raises(InputError, match="--action-mask is not one"):
        tp.train(resume="run", action_mask=True)
    with pytest.raises(InputError, match="masked actions the algorithms are ppo, not 'dqn'"):
        tp.train(Cards, algo="dqn", action_mask=True)


@pytest.mark.parametrize("mode", MODES)
def test_it_learns_in_a_vector_environment(mode):
    run = learn(Cards, action_mask=True, vector_env=many(Cards, mode))
    assert run.evaluation["mean_return"] > GOOD


def test_a_limit_and_the_search_keep_to_the_masks():
    run = learn(Cards, action_mask=True, require=["require mean return >= 6"], simplify=True)
    assert run.evaluation["requirements_met"] and run.policy.n_splits == 1


def test_a_sweep_passes_on_masks_and_signals():
    describe = {"signals": {"double": "2 * trend"}}
    settings = {"hyperparams": QUICK, "simplify": False, "test_episodes": 10, "quiet": True}
    result = tp.sweep(Cards, seeds=1, action_mask=True, describe=describe, **settings)
    policy = tp.load(Path(result.path, result.runs["folder"][0]))
    assert policy.schema.masked and policy.schema.signals
    assert result.runs["mean_return"][0] > GOOD
