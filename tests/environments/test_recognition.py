"""Flags and categories that are found from the states seen."""

import json

import numpy as np
import pytest
from gymnasium import spaces

import treepolicy as tp
from tests.exporters.programs import import_source
from tests.tasks import QUICK, Quiz
from treepolicy.environments.loading import load_task
from treepolicy.exporters.code import to_python
from treepolicy.policy.storage import from_json, to_json
from treepolicy.training.planning import with_kinds_recognised


class Loose(Quiz):
    """Everything is declared as a number from 0 to 255. The right action says if `mode` is 2."""

    observation_space = spaces.Box(0, 255, (5,), np.float32)
    action_space = spaces.Discrete(2)
    metadata = {"feature_names": ["open", "mode", "clock", "level", "spare"]}

    def ask(self):
        draw, time = self.np_random, getattr(self, "time", 0)
        return np.float32([draw.integers(2), draw.integers(1, 4), time, draw.random(), 0])

    def mark(self, question, action):
        return action == (question[1] == 2)


def recognised(env, describe=None):
    return with_kinds_recognised(load_task(env, describe=describe), describe, 20_000).schema


@pytest.mark.slow
def test_categories_are_told_from_counters_and_no_declared_range_is_narrowed():
    schema = recognised(Loose)
    assert schema.features == load_task(Loose).schema.features
    assert [signal.name for signal in schema.signals] == ["mode_is_1", "mode_is_2", "mode_is_3"]
    assert schema.encode(np.float32([0, 2, 0, 0, 0]))[5:] == [0, 1, 0]


def test_whole_numbers_that_fill_their_declared_range_change_their_kind():
    class Tight(Loose):
        observation_space = spaces.Box(
            np.array([0, 1, 0, 0, 0]), np.array([1, 3, 9, 9, 2]), dtype=int
        )

        def ask(self):
            return super().ask().astype(int)

    schema = recognised(Tight)
    assert [f.kind for f in schema.features] == ["flag", "category", *["integer"] * 3]
    assert [f.bounds for f in schema.features] == [(0, 1), (1, 3), (0, 9), (0, 9), (0, 2)]


def test_a_declared_kind_or_a_unit_is_left_alone():
    for mode in ({"name": "mode", "kind": "number"}, {"name": "mode", "unit": "A"}):
        assert not recognised(Loose, {"features": ["open", mode, "c", "l", "s"]}).signals


@pytest.mark.parametrize("header", ["as flag inferred", "inferred as category 0 to 1"])
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_stored_guess_reads_another_value_as_the_number_that_it_is(header):
    policy = tp.from_rules(f"input x {header}\nactions no, yes\nif x == 1: yes\nelse: no")
    assert tp.from_rules(str(policy)) == from_json(to_json(policy)) == policy
    for player in (policy, import_source(to_python(policy))):
        assert [player.act(np.array([x])) for x in (0.0, 1.0, 0.3)] == [0, 1, 0]


@pytest.mark.slow
def test_one_split_learns_a_category_and_the_run_and_its_network_keep_it():
    run = tp.train(Loose, config=QUICK | {"n_timesteps": 4_096}, simplify=False, quiet=True)
    # No line through the numbers 1, 2 and 3 has 2 on one side alone.
    assert run.evaluation["mean_return"] == 8
    assert tp.evaluate(run.path / "model.zip", Loose, episodes=5, quiet=True).mean == 8
    recorded = json.loads(json.loads((run.path / "run.json").read_text())["inputs"])
    assert [signal["name"] for signal in recorded["signals"]][1] == "mode_is_2"
