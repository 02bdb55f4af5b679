"""`train` with several actuators."""

import numpy as np
import pytest

import treepolicy as tp
from tests.tasks import QUICK
from tests.training.plants import ACTUATORS, Actuators
from tests.training.runs import METHODS, SHAPELESS, distil, interrupt, learn
from tests.vectors import many
from treepolicy.environments.loading import load_task
from treepolicy.errors import InputError
from treepolicy.training.model import TrainingModel
from treepolicy.training.recipes import resolve_recipe

pytestmark = pytest.mark.slow

GOOD = 6.5  # No constant action earns more than 4.1.
X = np.random.default_rng(0).uniform(-1, 1, (200, 2))
SHARED = """
if a > 0.4:
    enable = 1
    setpoint = 50 + 5 * b
else:
    enable = 0
    setpoint = 48 + 30 * b
"""


@pytest.mark.parametrize(
    ("kind", "method"),
    [*((kind, "dtsemnet") for kind in ACTUATORS), ("offset", "mlp"), ("numbers", "mlp")],
)
def test_each_kind_of_action_is_learned_from_rewards(kind, method):
    run = learn(Actuators, method, env_kwargs={"kind": kind}, algo="ppo")
    replayed = tp.evaluate(run, env=Actuators, env_kwargs={"kind": kind}, episodes=30)
    assert run.evaluation["mean_return"] == pytest.approx(replayed.mean) and replayed.mean > GOOD


def test_heads_that_are_all_numbers_go_to_sac():
    recipe = {"gamma": 0, "learning_starts": 200, "learning_rate": 0.02, "ent_coef": "auto_0.02"}
    recipe |= {"n_timesteps": 3_000, "batch_size": 64, "depth": 1}
    run = learn(Actuators, env_kwargs={"kind": "numbers"}, hyperparams=recipe)
    assert run.policy.provenance.method == "dtsemnet (sac)" and run.evaluation["mean_return"] > 6


@pytest.mark.parametrize("method", METHODS[:-1])
@pytest.mark.parametrize("kind", ["offset", "mixed"])
def test_each_student_learns_from_a_teacher(kind, method):
    env = Actuators(kind)
    run = distil(env, method, env.best, max_splits=7)
    assert run.evaluation["mean_return"] > GOOD and run.evaluation["teacher"]["agreement"] > 0.8


@pytest.mark.parametrize("kind", ["tuple", "mixed"])
def test_a_student_learns_from_its_own_teacher(kind):
    assert learn(Actuators(kind), "em").evaluation["mean_return"] > GOOD


def test_a_network_starts_as_the_given_rules():
    rules, task = tp.from_rules(SHARED, env=Actuators), load_task(Actuators)
    recipe = resolve_recipe("dtsemnet", task, overrides={})
    agent = TrainingModel(task, recipe, seed=0, is_tree=True, init=rules)
    enable, setpoint = agent.model.predict(agent.venv.normalize_obs(X), deterministic=True)[0].T
    expected = np.where(X[:, 0] > 0.4, 50 + 5 * X[:, 1], 48 + 30 * X[:, 1]).clip(40, 60)
    np.testing.assert_array_equal(enable, X[:, 0] > 0.4)
    np.testing.assert_allclose(50 + 10 * setpoint, expected, atol=1e-4)
    np.testing.assert_allclose(agent.tree().act_batch(X)["setpoint"][:, 0], expected, atol=1e-4)


def test_init_improves_rules_without_adding_a_term():
    rough = tp.from_rules(SHARED, env=Actuators)
    recipe = SHAPELESS | {"n_timesteps": 6_000}
    run = learn(Actuators, init=rough, keep_terms=True, hyperparams=recipe)
    assert run.evaluation["mean_return"] > tp.evaluate(rough, env=Actuators, episodes=30).mean + 1
    reads = [graph.weights.any(axis=0).tolist() for graph in run.policy.graphs]
    assert reads == [[True, False]] * len(reads) and run.policy.n_terms <= 4


@pytest.mark.parametrize("method", ["dtsemnet", "mlp"])
def test_a_run_resumes(method):
    interrupt(Actuators, method)
    assert tp.train(Actuators, resume="run", quiet=True).evaluation["mean_return"] > GOOD


def test_it_learns_in_a_vector_environment():
    assert learn(Actuators, vector_env=many(Actuators)).evaluation["mean_return"] > GOOD


@pytest.mark.parametrize("method", ["dtsemnet", "tnt"])
def test_a_claim_that_relates_two_heads_is_kept_through_the_search(method):
    claim = "when a > 0.5 then not (action_0 == on and action_1 == on)"
    run = learn(Actuators("multi_binary"), method, require=[claim], simplify=True)
    both = run.policy.act_batch(X).all(axis=1)
    assert both.any() and not both[X[:, 0] > 0.5].any()


def test_an_algorithm_for_one_head_is_refused():
    with pytest.raises(InputError, match="ppo, a2c, not 'sac'"):
        tp.train(Actuators, algo="sac", hyperparams=QUICK)
