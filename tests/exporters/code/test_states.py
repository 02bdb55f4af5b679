"""Programs take a state whole and decode it themselves, and keep every finite action bound."""

import json

import numpy as np
import pytest

import treepolicy as tp
from tests.exporters.programs import import_source, load_c, run_c, run_onnx
from treepolicy.exporters.code import to_c, to_onnx, to_python

RULES = """
observation tuple (), (2)
input speed
input floor as integer from -1 to 2 digit of place
input door digit of place as category (shut, ajar, wide)
input load
output push from 0
output turn to 1
output lift
if door is ajar and speed > 0:
    push = floor
    turn = floor
    lift = floor
else:
    push = load
    turn = load
    lift = speed
"""
ENTRIES = np.array([[speed, place, 2.5] for speed in (-3.0, 3.0) for place in range(12)])


def expected(speed, place, load):
    floor, door = divmod(place, 3)
    first, last = (floor - 1, floor - 1) if door == 1 and speed > 0 else (load, speed)
    return [max(first, 0), min(first, 1), last]


def by_python(policy, entries):
    act = import_source(to_python(policy)).act
    return np.array([act((row[0], row[1:])) for row in entries])


def by_c(policy, entries):
    return run_c(policy, entries)[1]


def by_onnx(policy, entries):
    return run_onnx(policy, entries)[0]


def by_act(policy, entries):
    return policy.act_batch((entries[:, 0], entries[:, 1:]))


@pytest.mark.parametrize("run", [by_act, by_python, by_c, by_onnx])
def test_every_state_gets_its_action(run):
    assert run(tp.from_rules(RULES), ENTRIES).tolist() == [expected(*row) for row in ENTRIES]


@pytest.mark.slow
def test_what_is_no_state_never_becomes_an_action():
    policy, faulty = tp.from_rules(RULES), np.array([[0, s, 0] for s in (-1, 12, 0.5, 1e300)])
    assert run_c(policy, faulty)[0].tolist() == [2] * 4
    assert not run_onnx(policy, faulty)[1].any()
    with pytest.raises(ValueError, match="'place' must be a whole number from 0 to 11"):
        by_python(policy, faulty)


@pytest.mark.slow
def test_self_tests_hold_whole_states():
    onnx = pytest.importorskip("onnx")
    policy = tp.from_rules(RULES)
    inputs = policy.schema.decode(ENTRIES)
    assert import_source(to_python(policy, self_test=inputs)).self_test() == 0
    assert load_c(to_c(policy, self_test=inputs)).policy_self_test() == 0
    stored = {
        p.key: p.value
        for p in onnx.load_from_string(to_onnx(policy, self_test=inputs)).metadata_props
    }
    recorded = json.loads(stored["self_test"])["inputs"]
    assert sorted(recorded[: len(ENTRIES)]) == ENTRIES.tolist()


def test_a_lone_state_is_exported_with_recorded_episodes(tmp_path):
    policy = tp.from_rules("if row > 1.5: right\nelse: down", "FrozenLake-v1")
    module = import_source(tp.export(policy, tmp_path / "lake.py", self_test=True).read_text())
    assert [module.act(state) for state in (7, 8)] == [1, 2] and module.self_test() == 0
