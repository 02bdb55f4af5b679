import itertools
from pathlib import Path

import pytest

import treepolicy as tp
from tests.search.quizzes import Quiz, bloated_quiz_policy
from treepolicy.checkpoints import CheckpointFile
from treepolicy.environments.loading import load_task
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.search import SearchSettings, run_search

pytestmark = pytest.mark.slow


def counting(stop_at=None, bonus=0.0):
    """A quiz that counts its steps, and is interrupted at one of them."""
    steps = itertools.count()

    class Counted(Quiz):
        def step(self, action):
            if next(steps) == stop_at:
                raise KeyboardInterrupt
            return super().step(action)

        def mark(self, x, action):
            return super().mark(x, action) + bonus

    return Counted, steps


def simplify(env, **settings):
    settings = {"n_timesteps": 20_000, "test": False, "workers": 1, "quiet": True} | settings
    return tp.simplify(bloated_quiz_policy(), "small.json", env=env, **settings)


@pytest.mark.parametrize("settings", [{}, {"max_terms": 2}, {"require": ["mean return >= 5"]}])
def test_the_same_call_goes_on_from_where_it_stopped_to_the_same_rules(settings):
    whole = simplify(counting()[0], **settings)
    stop_at = whole.outcome.env_steps * 3 // 4
    assert simplify(counting(stop_at)[0], **settings).interrupted
    env, steps = counting()
    resumed = simplify(env, **settings)
    assert resumed.policy == whole.policy
    assert resumed.outcome.env_steps == whole.outcome.env_steps
    assert next(steps) < whole.outcome.env_steps * 2 / 3
    assert "played before" in str(resumed)
    assert [path.name for path in Path().iterdir()] == ["small.json"]


def test_growing_goes_on_to_the_same_rules_too():
    def grow(env):
        settings = SearchSettings(n_timesteps=20_000, find_signals=True)
        checkpoint, evaluator = CheckpointFile(Path("state.npz")), Evaluator(load_task(env))
        return run_search(None, evaluator, settings, seed=0, checkpoint=checkpoint, quiet=True)

    whole = grow(counting()[0])
    Path("state.npz").unlink()
    assert grow(counting(whole.env_steps // 2)[0]).interrupted
    resumed = grow(counting()[0])
    assert resumed.resumed_steps > 0
    assert (resumed.policy, resumed.env_steps) == (whole.policy, whole.env_steps)


@pytest.mark.parametrize("share", [0.5, 0.7, 0.85])
def test_tuning_goes_on_from_the_numbers_that_were_validated(share):
    schema = load_task(Quiz).schema
    a, b, (no, yes) = schema.columns[0].name, schema.columns[1].name, schema.actions.names
    # Near the best numbers, where tuning goes on from others than those in the archive.
    rules = "param edge = 0.31 from 0 to 1\nparam slope = 0.0051 from 0 to 0.02\n"
    rules += f"if {a} + slope * {b} > edge:\n  {yes}\nelse:\n  {no}\n"
    Path("rules.txt").write_text(rules, encoding="utf-8")

    def tune(env):
        quick = {"n_timesteps": 20_000, "test": False, "workers": 1, "quiet": True}
        return tp.tune("rules.txt", "tuned.txt", env=env, **quick).outcome

    whole = tune(counting()[0])
    assert tune(counting(int(share * whole.env_steps))[0]).interrupted
    resumed = tune(counting()[0])
    assert resumed.resumed_steps > 0
    assert (resumed.policy, resumed.before.policy) == (whole.policy, whole.before.policy)


def test_a_changed_simulator_is_played_afresh():
    assert simplify(counting(10_000)[0]).interrupted
    resumed = simplify(counting(bonus=1)[0])
    assert resumed.outcome.resumed_steps == 0
    assert resumed.outcome.before.mean > 19


def test_a_search_under_other_names_starts_afresh():
    assert simplify(counting(10_000)[0]).interrupted
    resumed = simplify(Quiz, describe={"actions": ["stay", "go"]})
    assert resumed.outcome.resumed_steps == 0 and "action = go" in str(resumed.policy)


def test_tuning_within_another_range_starts_afresh():
    schema = load_task(Quiz).schema
    rules = f"if {schema.columns[0].name} > edge:\n  {{1}}\nelse:\n  {{0}}\n"

    def tune(env, low):
        text = f"param edge = 0.9 from {low} to 1\n" + rules.format(*schema.actions.names)
        Path("rules.txt").write_text(text, encoding="utf-8")
        quick = {"n_timesteps": 20_000, "test": False, "workers": 1, "quiet": True}
        return tp.tune("rules.txt", "tuned.txt", env=env, **quick).parameters["edge"][1]

    assert tune(counting(15_000)[0], low=0) < 0.8 <= tune(Quiz, low=0.8)
