"""Who gets the next round."""

import dataclasses

import numpy as np
import pytest

from tests.search.quizzes import Quiz
from treepolicy.environments.loading import load_task
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.search import SearchSettings
from treepolicy.search.archive import Archive
from treepolicy.search.episodes import SearchEpisodes
from treepolicy.search.grafting import constant_policy
from treepolicy.search.schedule import Schedule, Start
from treepolicy.search.sizes import Size


def schedule_of(leaders, paces=None):
    """Halfway through the budget, among starts that have had equal steps. A constant earns 0."""
    evaluator = Evaluator(load_task(Quiz))
    episodes, policy = (
        SearchEpisodes(evaluator, 0),
        constant_policy(evaluator.task.schema, np.ones(1)),
    )
    archive = Archive(episodes, SearchSettings(n_timesteps=1_000))
    schedule, evaluator.steps = Schedule(archive), 500

    def entry(start, mean, terms):
        made = archive.entry(policy, start, {"return": np.full(9, mean), "length": np.ones(9)})
        return dataclasses.replace(made, size=Size(terms, 1, False))

    archive.constant = entry("constant", 0.0, 0)
    for start, (mean, terms) in leaders.items():
        archive.file(entry(start, mean, terms))
        schedule.starts[start] = Start("polish", idle_steps=100, pace=(paces or {}).get(start, 0))
    return schedule


def next_start(leaders, paces=None):
    return schedule_of(leaders, paces).exploring_job(1.0).parent.start


def test_the_last_polish_settles_however_early_it_comes():
    schedule = schedule_of({"grown 1": (100.0, 2)})
    assert schedule.exploring_job(1.0).is_growing
    assert not schedule.polishing_job().is_growing


@pytest.mark.parametrize(("student", "first"), [(96.0, "given 1"), (70.0, "given")])
def test_a_small_student_goes_before_a_large_tree_unless_it_is_far_behind(student, first):
    assert next_start({"given": (100.0, 376), "given 1": (student, 16)}) == first


def test_among_grown_rules_a_small_gain_is_worth_more_terms():
    assert next_start({"grown 1": (98.0, 2), "grown 2": (100.0, 8)}) == "grown 2"


@pytest.mark.parametrize(("pace", "first"), [(1.0, "grown 1"), (0.1, "grown 2")])
def test_a_start_that_trails_goes_on_only_if_it_can_catch_up_in_time(pace, first):
    leaders = {"grown 1": (60.0, 2), "grown 2": (100.0, 2)}
    assert next_start(leaders, {"grown 1": pace}) == first
