import numpy as np
import pytest

import treepolicy as tp
from tests.policies import random_graph
from treepolicy.environments.loading import load_task
from treepolicy.environments.vector import resolve_vector_env
from treepolicy.errors import EnvError
from treepolicy.policy import TreePolicy
from treepolicy.rollouts.constraints import Constraints
from treepolicy.rollouts.episodes import STEPS, Recording, parse_metrics
from treepolicy.rollouts.evaluator import Evaluator, Resources
from treepolicy.rollouts.population import Population
from treepolicy.sb3.environments import BatchVecEnv
from treepolicy.verification.requirements.reading import read_requirements

gymnax = pytest.importorskip("gymnax")
pytestmark = pytest.mark.slow

import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
from flax import struct  # noqa: E402
from gymnax.environments import environment, spaces  # noqa: E402

TRACED = []


@struct.dataclass
class Params(environment.EnvParams):
    max_steps_in_episode: int = 12
    drain: float = 0.1
    noise: float = 0.05


@struct.dataclass
class State(environment.EnvState):
    level: float


class Basin(environment.Environment):
    """Hold the level at 1. The episode ends if it passes 2."""

    metadata = {"feature_names": ["level"], "action_names": ["flow"]}
    default_params = Params()

    def reset_env(self, key, params):
        level = jax.random.uniform(key)
        return level[None], State(0, level)

    def step_env(self, key, state, action, params):
        TRACED.append(1)
        gust = params.noise * jax.random.normal(key)
        level = state.level + action[0] - params.drain + gust
        info = {"gust": gust, "plant": {"drain": params.drain}}
        return level[None], State(state.time + 1, level), -jnp.abs(level - 1), level > 2, info

    def action_space(self, params):
        return spaces.Box(0.0, 0.5, (1,))

    def observation_space(self, params):
        return spaces.Box(-9.0, 9.0, (1,))


RULES = [
    "flow = clip(0.6 - 0.5 * level, 0, 0.5)",
    "flow = 0.5",
    "signal lag = integral(1 - level, -1, 1)\nsignal last = previous(flow)\n"
    "if level > 1:\n  flow = 0\nelse:\n  flow = clip(0.2 * lag + 0.5 * last, 0, 0.5)",
]


def evaluator_of(env, *lines, **options):
    task = load_task(env, **options)
    required = read_requirements(task.schema, require=lines)
    varied = required.scenarios[0].at([0] * len(required.scenarios[0].ranges)).env_kwargs
    vector = resolve_vector_env(None, task.environment, varied=varied)
    return Evaluator(task, Resources(vector=vector), Constraints(required, task.schema))


def test_an_episode_is_the_one_that_the_environments_own_functions_give():
    env, params, seed = Basin(), Params(drain=0.2), 2**32 - 5
    policy, total = tp.from_rules(RULES[0], Basin), 0.0
    seen, state = env.reset_env(jax.random.PRNGKey(np.uint32(seed)), params)
    for step in range(1, 13):
        key = jnp.array([step, seed], jnp.uint32)
        seen, state, reward, *_ = env.step_env(key, state, policy.act(np.array(seen)), params)
        total += float(reward)
    for given, kwargs in ((env, params), {}), (Basin, {"drain": 0.2}), (env, {"drain": 0.2}):
        result = tp.evaluate(policy, given, env_kwargs=kwargs, episodes=1, seed=seed)
        assert result.returns == pytest.approx([total], rel=1e-5) and result.lengths == [12]
    gusts = tp.evaluate(policy, env, episodes=1, metrics="gust:sum").steps()["gust"]
    assert gusts.nunique() == 12


@pytest.mark.parametrize(
    "lines",
    [
        [],
        ["when level > 1.1 then flow <= 0.05", "vary drain: 0.05 to 0.3", "vary noise: 0, 0.1"],
        ["vary max_steps_in_episode: 3, 12", "vary sensor level noise: 0.1"],
        ["vary actuator flow delay: 0, 2", "vary sensor level fault: none, stuck"],
    ],
)
def test_compiled_episodes_are_those_of_the_single_form(lines):
    policies = [tp.from_rules(rules, Basin) for rules in RULES]
    recording = Recording(parse_metrics(["gust:max", "plant.drain:last"]), steps=True)
    with evaluator_of(Basin, *lines) as evaluator:
        assert (evaluator.backend_kind, evaluator.fast_is_exact) == ("compiled", True)
        fast = evaluator.play_all(policies, range(7), recording, fast=True)
        single = evaluator.play_all(policies, range(7), recording)
    assert len({*fast[1].lengths}) > 1 or lines
    for ours, theirs in zip(fast, single, strict=True):
        assert ours.lengths.tolist() == theirs.lengths.tolist()
        for name in ("returns", "observations", "actions", "rewards"):
            np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-4)
        for name, values in ours.metrics.items():
            np.testing.assert_allclose(values, theirs.metrics[name], atol=1e-6)


@pytest.mark.parametrize(
    "lines", [[], ["when level > 1.1 then flow <= 0.05", "vary drain: 0 to 0.3"]]
)
def test_rules_compiled_into_the_episode_act_as_their_controllers_do(lines, monkeypatch):
    monkeypatch.setattr(Population, "act", None)
    signals = {
        "lag": "integral(1 - level, -1, 1)",
        "last": "previous(flow)",
        "bad": "sqrt(-1 - abs(level))",
    }
    options = {"describe": {"signals": signals}, "env_kwargs": {"max_steps_in_episode": 70}}
    recording, rng = Recording(parse_metrics("gust:last"), steps=True), np.random.default_rng(0)
    with evaluator_of(Basin, *lines, max_episode_steps=60, **options) as evaluator:
        for call, n_splits in enumerate((1, 0, 5)):
            graphs = [random_graph(rng, n_splits, 3, 1, linear=True, shared=True) for _ in range(4)]
            policies = [
                TreePolicy(g.with_columns([0, 1, 2, -1]), evaluator.task.schema) for g in graphs
            ]
            before = len(TRACED)
            fast = evaluator.play_all(policies, range(33), recording, fast=True)
            assert len(TRACED) == before or not call
            for policy, played in zip(policies, fast, strict=True):
                # Step by step, since random rules can amplify a rounding error without end.
                controller, ends = (
                    evaluator.constraints.guarded(policy).controller(),
                    played.lengths.cumsum(),
                )
                for step, (seen, taken) in enumerate(
                    zip(played.observations, played.actions, strict=True)
                ):
                    if step in ends:
                        controller.reset()
                    assert abs(controller.act(seen) - taken) < 1e-4
                    controller.record(taken)
                sums = np.add.reduceat(played.rewards, ends - played.lengths, dtype=float)
                np.testing.assert_allclose(played.returns, sums)
                np.testing.assert_array_equal(
                    played.metrics["gust:last"], played.measures["gust"][ends - 1]
                )
        steady = [tp.from_rules(rules, Basin) for rules in RULES[:2]] * 2
        fast, single = (evaluator.play_all(steady, range(3), fast=f) for f in (True, False))
    for ours, theirs in zip(fast, single, strict=True):
        assert ours.lengths.tolist() == theirs.lengths.tolist()
        np.testing.assert_allclose(ours.returns, theirs.returns, rtol=1e-4)


def test_a_compiled_episode_applies_tanh(monkeypatch):
    monkeypatch.setattr(Population, "act", None)
    with evaluator_of(Basin, env_kwargs={"max_steps_in_episode": 70}) as evaluator:
        (output,) = evaluator.task.schema.actions.outputs
        middle, half = (output.high + output.low) / 2, (output.high - output.low) / 2
        policy = tp.from_rules(f"flow = {middle} + {half} * tanh(1 - 2 * level)", Basin)
        played, *_ = evaluator.play_all([policy] * 4, range(33), STEPS, fast=True)
    wanted = middle + half * np.tanh(1 - 2 * np.ravel(played.observations))
    np.testing.assert_allclose(np.ravel(played.actions), wanted, atol=1e-5)


def test_a_compiled_episode_leaves_a_faulty_input_to_the_fallback():
    policy = tp.from_rules("flow = clip(0.1 * level, 0, 0.5)", Basin).with_fallback([0.5])
    with evaluator_of(Basin, env_kwargs={"drain": 2.0}) as evaluator:
        fast = evaluator.play_all([policy] * 4, range(2), STEPS, fast=True)[0]
        assert fast.actions[-1] == 0.5
        np.testing.assert_allclose(
            fast.returns, evaluator.play(policy, range(2)).returns, rtol=1e-5
        )


@pytest.mark.parametrize(
    "rules",
    [
        "signal high = sqrt(level - 0.5) > 0.1\nif high: flow = 0\nelse: flow = 0.1",
        "signal head = sqrt(level - 0.5)\nif level < 0.6: flow = 0\nelse: flow = 0.1 * head",
    ],
)
def test_a_compiled_episode_sees_a_fault_that_no_sum_on_its_path_shows(rules):
    policy = tp.from_rules(rules, Basin).with_fallback([0.5])
    with evaluator_of(Basin) as evaluator:
        fast = evaluator.play_all([policy] * 4, range(2), STEPS, fast=True)[0]
        single = evaluator.play(policy, range(2), STEPS)
    assert 0.5 in np.ravel(single.actions)
    np.testing.assert_allclose(fast.actions, single.actions, atol=1e-5)


def test_neither_a_range_nor_a_new_structure_compiles_again():
    policies = [tp.from_rules(rules, Basin) for rules in RULES]
    recording = Recording(parse_metrics("plant.drain:last"))
    with evaluator_of(Basin, "vary drain: 0.05 to 0.3") as evaluator:
        for fast in (False, True):
            evaluator.play(policies[0], range(2), fast=fast)
            before = len(TRACED)
            played = evaluator.play_all(policies, range(10, 15), recording, fast=fast)[0]
            drains = played.metrics["plant.drain:last"]
            assert len(TRACED) == before and len(set(drains)) == 5
            assert 0.05 <= drains.min() < drains.max() <= 0.3


def test_a_wrapper_is_not_bypassed():
    from gymnax.wrappers.purerl import GymnaxWrapper

    class Doubled(GymnaxWrapper):
        def reset(self, key, params):
            return self._env.reset(key, params)

        def step(self, key, state, action, params):
            seen, state, reward, *rest = self._env.step(key, state, action, params)
            return seen, state, 0 * reward + 2, *rest

    assert tp.evaluate("constant:0", Doubled(Basin()), episodes=2).returns.tolist() == [24, 24]


def test_a_limit_above_that_of_the_parameters_is_refused_with_the_field_to_set():
    with pytest.raises(EnvError, match=r"after 12 steps.*--env-kwargs max_steps_in_episode:20"):
        load_task(Basin, max_episode_steps=20)
    options = {"max_episode_steps": 20, "env_kwargs": {"max_steps_in_episode": 20}}
    assert tp.evaluate("constant:0", Basin, episodes=1, **options).lengths.tolist() == [20]


def test_an_argument_that_nothing_takes_is_refused():
    with pytest.raises(EnvError, match=r"Neither the factory nor Params takes 'drian'.*'drain'"):
        tp.evaluate("random", Basin, env_kwargs={"drian": 0.2})


def test_a_discrete_environment_of_gymnax_is_balanced_in_both_forms():
    pair = gymnax.make("CartPole-v1")
    policy = tp.from_rules("if obs_2 + obs_3 > 0:\n  action = 1\nelse:\n  action = 0", pair)
    with evaluator_of(pair, max_episode_steps=40) as evaluator:
        for fast in (False, True):
            played = evaluator.play_all([policy] * 4, range(3), fast=fast)
            assert played[3].returns.tolist() == [40] * 3


def test_stable_baselines_collects_real_transitions_from_the_copies():
    task = load_task(Basin, env_kwargs={"noise": 0})
    source = resolve_vector_env(None, task.environment)
    venv = BatchVecEnv(source.make(task.environment, 3, 0), task, [1, 2, 3])
    before, lengths = venv.reset(), []
    for _ in range(30):
        flows = np.float32([[0.0], [0.3], [0.5]])
        after, _, dones, infos = venv.step(flows)
        reached = [
            info.get("terminal_observation", x) for info, x in zip(infos, after, strict=True)
        ]
        np.testing.assert_allclose(reached, before + flows - 0.1, atol=1e-5)
        assert ((after[dones] >= 0) & (after[dones] <= 1)).all()
        before, lengths = after, lengths + [i["episode"]["l"] for i in infos if "episode" in i]
    assert max(lengths) == 12 and min(lengths) <= 5
