import gymnasium as gym
import numpy as np
import pytest

import treepolicy as tp
from tests.tasks import Paid, Slots, Track
from tests.vectors import MODES, many
from treepolicy.controllers.resolver import resolve_teacher
from treepolicy.environments.loading import load_task, load_with_task
from treepolicy.environments.vector import resolve_vector_env
from treepolicy.errors import EnvError, TeacherError, UnsupportedError
from treepolicy.policy import ClassLeaves, Graph, TreePolicy
from treepolicy.rollouts.episodes import STEPS
from treepolicy.rollouts.evaluator import Evaluator, Resources


def highest_first(schema):
    leaves = ClassLeaves.ranked([(3, 2, 1)])
    return TreePolicy(Graph(np.zeros((0, len(schema.columns))), [], [], leaves), schema)


def evaluated(player, env=Slots, **options):
    return tp.evaluate(player, env, episodes=8, trace=True, quiet=True, **options).trace()


def highest_free(trace):
    return [np.flatnonzero(free)[-1] for free in trace.inputs]


@pytest.mark.parametrize("how", ["method", "info", "list"])
def test_a_masked_policy_gets_its_masks_without_the_flag(how):
    policy = highest_first(load_task(Slots, action_mask=True).schema)
    trace = evaluated(policy, env_kwargs={"how": how})
    assert trace.actions.tolist() == highest_free(trace)
    np.testing.assert_array_equal(trace.masks, trace.inputs)
    assert trace.to_frame()["allows.c"].tolist() == (trace.inputs[:, 2] == 1).tolist()
    assert load_with_task(policy, Slots)[1].environment.action_mask


def takes_the_mask(observation, action_masks):
    return np.flatnonzero(action_masks)[-1]


@pytest.mark.parametrize(
    ("player", "options"), [(takes_the_mask, {}), (lambda _: [0, 1, 2, 3], {"action_mask": True})]
)
def test_a_function_takes_the_mask_or_gives_scores(player, options):
    trace = evaluated(player, **options)
    assert trace.actions.tolist() == highest_free(trace)


def test_baselines_and_plain_rules_keep_to_the_mask():
    drawn = evaluated("random", action_mask=True)
    assert set(drawn.actions) == {0, 1, 2, 3}
    for player in ("constant:c", tp.from_rules("c", Slots)):
        trace = evaluated(player, action_mask=True)
        assert trace.actions.tolist() == [2 if free[2] else free.argmax() for free in trace.inputs]


def test_a_function_that_ignores_the_mask_is_stopped():
    with pytest.raises((TeacherError, EnvError), match="chose d, which the action mask forbids"):
        evaluated(lambda _: 3, action_mask=True)


def test_a_teacher_ranks_forbidden_actions_last_at_each_recorded_step():
    task = load_task(Slots, action_mask=True)
    with Evaluator(task) as evaluator:
        played = evaluator.play(resolve_teacher("random", task), range(5), STEPS)
    outputs = played.outputs_of(resolve_teacher(lambda _: [4.0, 3.0, 2.0, 1e30], task))
    assert np.isfinite(outputs).all()
    for row, mask in zip(outputs, played.masks, strict=True):
        assert row[mask].min() > row[~mask].max(initial=-np.inf)


@pytest.mark.parametrize(
    ("mask", "message"), [([0, 0, 0, 0], "allows no|empty"), ([1, 1], "mask"), (None, "neither")]
)
def test_a_wrong_mask_is_an_error_that_names_the_step(mask, message):
    def make():
        env = Slots()
        env.action_masks = lambda: mask
        return env

    with pytest.raises(EnvError, match=f"At step 0 .*({message})"):
        evaluated("random", make, action_mask=True)


def test_only_discrete_actions_have_masks():
    with pytest.raises(UnsupportedError, match="needs Discrete actions"):
        load_task(Track, action_mask=True)


def test_masks_pass_through_wrappers_and_stacks():
    wrappers = {"env_wrapper": gym.wrappers.RecordEpisodeStatistics, "frame_stack": 2}
    trace = evaluated("random", action_mask=True, **wrappers)
    np.testing.assert_array_equal(trace.masks, trace.inputs[:, 4:])


def test_taxi_takes_no_illegal_action_under_the_flag(cli):
    flags = ["--env", "Taxi-v4", "--episodes", 2, "--json"]
    assert '"action_mask": true' in cli("evaluate", "random", *flags, "--action-mask")[1]
    assert evaluated("random", "Taxi-v4", max_episode_steps=30).rewards.min() == -10
    masked = evaluated("random", "Taxi-v4", max_episode_steps=30, action_mask=True)
    assert masked.rewards.min() == -1


class Observed(gym.ObservationWrapper):
    """As in PettingZoo, the mask is a key of the observation."""

    def __init__(self, env=None):
        super().__init__(env or Slots(how="info"))
        mask = gym.spaces.Box(0, 1, (4,), np.int8)
        self.observation_space = gym.spaces.Dict(free=self.env.observation_space, action_mask=mask)

    def observation(self, observation):
        return {"free": observation, "action_mask": observation.astype(np.int8)}


@pytest.mark.parametrize("env", [Slots, Observed])
def test_a_mask_is_obeyed_by_default_and_that_is_recorded(env):
    unmasked = tp.from_rules("c", env, action_mask=False)
    trace = evaluated(unmasked, env, out="policy.json")
    assert trace.actions.tolist() == [2 if free[2] else free.argmax() for free in trace.masks]
    assert tp.load("policy.json").schema.masked and not unmasked.schema.masked
    with pytest.raises(EnvError, match="a forbidden action"):
        evaluated(unmasked, env, action_mask=False)


@pytest.mark.parametrize("frames", [1, 2])
def test_a_mask_in_the_observation_is_no_feature_and_act_takes_it_from_there(frames):
    task = load_task(Observed, frame_stack=frames)
    assert len(task.schema.features) == 4 * frames
    policy, env = highest_first(task.schema), task.environment.make()
    for seed in range(8):
        observation, info = env.reset(seed=seed)
        assert policy.act(observation) == np.flatnonzero(info["action_mask"])[-1]


@pytest.mark.parametrize("frames", [1, 2])
def test_a_policy_that_reads_the_mask_as_features_meets_a_task_that_has_them(frames):
    stored = tp.from_rules("if f3 > 0: d\nelse: a", Observed, action_mask=False, frame_stack=frames)
    policy, task = load_with_task(stored, Observed)
    assert policy.schema.masked and policy.schema.parts == task.schema.parts
    observation, mask = task.first_step()
    assert task.schema.flatten(observation).size == 8 * frames
    assert mask.tolist() == observation["action_mask"].ravel()[-4:].tolist()
    assert tp.evaluate(stored, Observed, episodes=2).policy.schema.masked


@pytest.mark.parametrize("mode", MODES)
def test_copies_may_have_their_masks_in_the_observation(mode):
    def observed():
        return Observed(Slots(how="none"))

    task = load_task(observed)
    source = resolve_vector_env(many(observed, mode), task.environment)
    with Evaluator(task, Resources(vector=source)) as evaluator:
        assert evaluator.trust_vector_env(highest_first(task.schema), 0) and evaluator.fast_is_exact


@pytest.mark.parametrize(("how", "options"), [("method", {}), ("info", {"action_mask": True})])
def test_a_batch_of_one_is_played_with_its_masks_and_a_larger_one_is_refused(how, options):
    def batch(size):
        return lambda: many(lambda: Slots(how))(size)

    assert evaluated("random", batch(1), **options).masks is not None
    with pytest.raises(EnvError, match="only a batched form"):
        load_task(batch(2), **options)


def test_forbidden_actions_do_not_make_it_seem_a_single_simulator():
    environment = load_task(Slots).environment
    with environment.make():
        assert environment.allows_copies()


def test_masks_that_cannot_be_obeyed_are_refused():
    def make():
        env = Paid(gym.spaces.MultiDiscrete([2, 2]))
        env.action_masks = lambda: [True, False, True, True]
        return env

    with pytest.raises(UnsupportedError, match="--no-action-mask"):
        load_task(make)
    assert not load_task(make, action_mask=False).schema.masked
