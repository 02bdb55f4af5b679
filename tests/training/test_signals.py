"""`train` with signals."""

import numpy as np
import pytest

import treepolicy as tp
from tests.tasks import QUICK
from tests.training.plants import RISING, Rising
from tests.training.runs import METHODS, SHAPELESS, distil, interrupt, learn
from treepolicy.environments.loading import load_task
from treepolicy.rollouts.constraints import Constraints
from treepolicy.training.model import TrainingModel
from treepolicy.training.recipes import resolve_recipe
from treepolicy.verification.requirements.reading import requirements_for

SLOPE = "if slope > 0:\n    rose\nelse:\n    fell"


def signals_of(policy):
    return [signal.name for signal in policy.schema.signals]


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_each_method_learns_from_a_signal(method):
    run = learn(Rising, method, describe=RISING)
    # The level alone earns about 6.
    assert run.evaluation["mean_return"] == tp.evaluate(run, env=Rising, episodes=30).mean > 7


@pytest.mark.slow
def test_a_student_keeps_only_the_signals_that_it_reads():
    teacher = tp.from_rules(SLOPE, env=Rising, describe=RISING)
    run = distil(Rising, "tnt", teacher, describe=RISING, max_splits=1)
    assert signals_of(run.policy) == ["slope"] and run.evaluation["teacher"]["agreement"] > 0.98


@pytest.mark.slow
def test_init_takes_up_the_signals_of_the_description():
    rough = tp.from_rules(SLOPE.replace("slope", "level"), env=Rising)
    recipe = SHAPELESS | {"n_timesteps": 6_000, "learning_rate": 0.2}
    run = learn(Rising, init=rough, describe=RISING, hyperparams=recipe)
    assert "slope" in signals_of(run.policy) and run.evaluation["mean_return"] > 7


@pytest.mark.slow
@pytest.mark.parametrize("method", ["dtsemnet", "mlp"])
def test_a_resumed_run_has_its_signals(method):
    interrupt(Rising, method, describe=RISING)
    assert tp.train(Rising, resume="run", quiet=True).evaluation["mean_return"] > 7


@pytest.mark.slow
@pytest.mark.parametrize("method", ["dtsemnet", "tnt"])
def test_a_claim_on_a_signal_is_kept(method):
    claim = "when slope > 0.5 then action == fell"
    run = learn(Rising, method, describe=RISING, require=[claim], simplify=True)
    controller = run.policy.controller()
    assert [controller.act([level]) for level in (-0.9, 0.0, 0.4)][1:] == [3, 4]
    assert run.evaluation["requirements_met"]


def test_the_network_remembers_the_action_that_the_guards_took():
    task = load_task(Rising, describe=RISING)
    required = requirements_for(task, require=["when level > 0 then action == rose"])
    recipe = resolve_recipe(
        "dtsemnet", task, overrides=QUICK | {"normalize": False, "n_envs": 1, "batch_size": 32}
    )
    constraints = Constraints(required, task.schema)
    venv = TrainingModel(task, recipe, seed=0, is_tree=True, constraints=constraints).venv
    level, slope, last = np.vstack([venv.reset(), *(venv.step([0])[0] for _ in range(7))]).T
    np.testing.assert_array_equal(last, [0, *(3 + (level[:-1] > 0))])
    np.testing.assert_allclose(slope, np.diff(level, prepend=level[0]), atol=1e-6)
    assert len(set(last)) == 3
