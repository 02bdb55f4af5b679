import dataclasses
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from tests.policies import GraphBuilder
from tests.tasks import LENGTH, Sign, Track
from tests.walk import Walk
from treepolicy.checkpoints import CheckpointFile
from treepolicy.controllers.resolver import resolve_teacher
from treepolicy.distillation.dagger import Dagger, Exploring, State, Student
from treepolicy.distillation.settings import DistillationSettings
from treepolicy.distillation.teacher_quality import compare_with_teacher
from treepolicy.environments.baselines import ConstantController
from treepolicy.environments.loading import load_task
from treepolicy.errors import InputError
from treepolicy.learners.registry import LEARNERS
from treepolicy.policy import ContinuousActions, DiscreteActions, TreePolicy
from treepolicy.rollouts.episodes import STEPS
from treepolicy.rollouts.evaluator import Evaluator

SMALL = {"rounds": 4, "steps_per_round": 80, "validation_episodes": 12}


def sign(observation):
    return int(observation.sum() > 0)


def track(observation):
    return [2 + observation[0], -1 - observation[1]]


def dagger(teacher=sign, env=Sign, student=None, seed=0, **settings):
    task = load_task(env)
    settings = DistillationSettings(**SMALL | settings)
    return Dagger(
        resolve_teacher(teacher, task),
        Evaluator(task),
        student or Student("viper", 3),
        settings,
        seed,
    )


def watched(env, log):
    """`env`, with a list in `log` for each episode: its seed, then (observation, action) pairs."""

    class Watched(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            self.seen, info = self.env.reset(seed=seed)
            log.append([seed])
            return self.seen, info

        def step(self, action):
            log[-1].append((self.seen, action))
            self.seen, *rest = self.env.step(action)
            return self.seen, *rest

    return lambda: Watched(env())


def test_the_teacher_plays_first_then_the_student_and_the_teacher_labels_all():
    log = []
    first, second = dagger(env=watched(Sign, log), rounds=2).rounds()
    played = {tuple(seen): action for episode in reversed(log) for seen, action in episode[1:]}
    x, outputs, rounds, _ = second.dataset
    assert np.bincount(rounds).tolist() == [80, 80]
    assert outputs.argmax(axis=1).tolist() == [sign(row) for row in x]
    actions = np.array([played[tuple(row)] for row in x])
    assert (actions[:80] == outputs[:80].argmax(axis=1)).all()
    assert (actions[80:] == first.latest.act_batch(x[80:])).all()
    assert (actions[80:] != outputs[80:].argmax(axis=1)).any()
    assert min(episode[0] for episode in log) >= 2**31


def test_the_best_on_validation_is_kept_and_not_the_last(monkeypatch):
    biases = iter([0.8, 0.0, 1.5, 0.4])

    class Scripted:
        def fit(self, *_, **__):
            build = GraphBuilder(2)
            yes, no = build.class_leaf(1), build.class_leaf(0)
            return build.build(build.split([1, 1], next(biases), yes=yes, no=no))

    monkeypatch.setitem(LEARNERS, "viper", Scripted())
    states = list(dagger().rounds())
    assert [state.is_best for state in states] == [True, True, False, False]
    assert states[-1].best.graph.thresholds.tolist() == [0]
    assert states[2].validation[0] < states[3].validation[0] < states[1].validation[0]


@pytest.mark.slow
@pytest.mark.parametrize("budget", [16, 100, 333, 1_001, 1_500, 2_000])
def test_the_budget_of_steps_holds_and_every_step_is_counted(budget):
    log = []
    run = dagger(env=watched(Sign, log), rounds=1_000, max_env_steps=budget)
    run.evaluator.task.environment.allows_copies()
    log.clear()  # That check plays a few steps, once.
    *_, last = run.rounds()
    assert budget - 2 * LENGTH < last.env_steps == sum(len(e) - 1 for e in log) <= budget


def test_it_stops_at_a_return_that_cannot_be_beaten():
    run = dagger(lambda seen: int(seen[0] <= 0), Walk, rounds=50)
    run.evaluator.task = dataclasses.replace(run.evaluator.task, best_return=-6)
    assert len(list(run.rounds())) == 1


@pytest.mark.slow
def test_a_resumed_run_repeats_an_unbroken_one_and_another_seed_does_not():
    run = dagger(student=Student("em", 2), fresh_start_every=0, exploration=0.1, max_samples=200)
    states = list(run.rounds())
    checkpoint = CheckpointFile(Path("state.npz"))
    checkpoint.save(states[1].to_arrays())
    resumed = list(run.rounds(State.from_arrays(checkpoint.load())))
    assert [(s.latest, s.best, s.env_steps) for s in resumed] == [
        (s.latest, s.best, s.env_steps) for s in states[2:]
    ]
    assert next(dataclasses.replace(run, seed=1).rounds()).latest != states[0].latest


def test_exploration_has_the_stated_amount_and_stays_within_the_bounds():
    choose = Exploring(ConstantController("5", DiscreteActions.named("ab", start=5)), 0.4)
    choose.reset(0)
    assert np.mean([choose.act(None) for _ in range(2_000)]) == pytest.approx(5.2, abs=0.03)
    actions = ContinuousActions(("a", "b"), "clip", (0, 0), (10, 10))
    steer = Exploring(ConstantController("5,10", actions), 0.2)
    steer.reset(0)
    steered = np.array([steer.act(None) for _ in range(2_000)])
    assert steered[:, 0].std() == pytest.approx(1, abs=0.05) and steered.max() == 10


@pytest.mark.parametrize(
    ("taught", "asked", "rule"),
    [("tanh", "teacher", "tanh"), ("clip", "teacher", "clip"), ("tanh", "clip", "clip")],
)
def test_the_student_takes_the_teachers_output_rule_unless_told_otherwise(taught, asked, rule):
    run = dagger(track, Track, output_rule=asked)
    run.teacher.actions = dataclasses.replace(run.teacher.actions, rule=taught)
    assert run.schema.actions.rule == rule


def test_unbounded_actions_have_no_output_rule():
    class Unbounded(Track):
        action_space = gym.spaces.Box(-np.inf, np.inf, (2,))

    student = next(dagger(track, Unbounded, Student("em", 1)).rounds()).best
    np.testing.assert_allclose(student.act([0.5, 0.25]), [2.5, -1.25], atol=0.01)
    with pytest.raises(InputError, match="bounded"):
        next(dagger(track, Unbounded, output_rule="tanh").rounds())


def test_a_weak_teacher_draws_a_warning_and_a_good_one_does_not(recwarn):
    next(dagger().rounds())
    assert not recwarn
    for teacher, env in ((lambda seen: 1 - sign(seen), Sign), (lambda _: 0, "CartPole-v1")):
        with pytest.warns(UserWarning, match="scores badly"):
            next(dagger(teacher, env).rounds())


def test_the_comparison_on_episodes_worked_out_by_hand():
    task, build = load_task(Walk), GraphBuilder(2)
    always_left = TreePolicy(build.build(build.class_leaf(0)), task.schema)
    teacher = resolve_teacher(lambda seen: "left" if seen[0] > 0 else "right", task)
    result = compare_with_teacher(
        always_left, teacher, Evaluator(task).play(teacher, [0, 4], STEPS)
    )
    # From 0 the teacher goes right, left, right, left; from 4 it only goes left.
    assert (result["mean_return"], result["agreement"]) == ((-2 - 6) / 2, 6 / 8)


def test_continuous_actions_agree_within_a_tenth_of_their_range():
    run = dagger(track, Track, Student("em", 1))
    student = next(run.rounds()).best
    shifted = resolve_teacher(lambda seen: np.add(track(seen), [0.45, 0.45]), run.evaluator.task)
    result = compare_with_teacher(student, shifted, run.evaluator.play(shifted, range(5), STEPS))
    assert result["agreement"] == 0.5  # The ranges are 5 and 4.
    assert result["mean_action_error"] == pytest.approx(0.45, abs=0.01)
