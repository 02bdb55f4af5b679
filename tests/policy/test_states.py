"""Numbered states that a description decodes into digits."""

import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import treepolicy as tp
from tests.tasks import Spaces
from treepolicy.environments.descriptions import is_excluded
from treepolicy.environments.loading import load_task
from treepolicy.errors import InputError, PolicyError
from treepolicy.policy.storage import from_json, to_json

FIXTURES = Path(__file__).parents[1] / "fixtures"
TAXI = """
if passenger is in_taxi and destination is blue and row > 2.5: drop_off
elif column < 1.5: east
else: north
"""
LAKE = "if row > 1.5: right\nelse: down"


def taxi_actions():
    states = map(gym.make("Taxi-v4").unwrapped.decode, range(500))
    return [5 if (p, d) == (4, 3) and r > 2 else 2 if c < 2 else 1 for r, c, p, d in states]


@pytest.mark.slow
def test_taxi_is_decoded_as_the_simulator_decodes_it():
    policy = tp.from_rules(TAXI, "Taxi-v4")
    for same in (policy, tp.from_rules(str(policy)), from_json(to_json(policy))):
        assert same == policy
        assert [same.act(state) for state in [*range(500)] * 2] == taxi_actions() * 2
        assert same.predict(np.arange(500))[0].tolist() == taxi_actions()
    assert policy.act_batch([499, 0, 499, 100]).tolist() == [5, 2, 5, 2]


def test_the_stored_file_of_version_2_acts_as_it_did():
    assert tp.load(FIXTURES / "v2/taxi.json").act_batch(np.arange(500)).tolist() == taxi_actions()
    pump = tp.load(FIXTURES / "v2/pump.json")
    observations = [{0: [3, 1], 1: 0}, {0: [-3, 1], 1: 0}, {0: [3, 0], 1: 0}, {0: [3, 1], 1: 2}]
    assert pump.act_batch(observations).tolist() == [[6], [0], [1], [1]]


@pytest.mark.parametrize("state", [-1, 500, 2.5])
def test_what_is_no_state_is_refused(state):
    with pytest.raises(InputError, match=r"'state'.*from 0 to 499"):
        tp.from_rules(TAXI, "Taxi-v4").act(state)


def test_a_lake_of_any_shape_has_its_own_rows_and_columns():
    wide = {"env": "FrozenLake-v1", "env_kwargs": {"desc": ["SFFFFFFF", "FFFFFFFG"]}}
    assert load_task(**wide).schema.encode(11) == [1, 3]
    assert load_task("FrozenLake8x8-v1").schema.encode(62) == [7, 6]
    assert load_task("CliffWalking-v1").schema.encode(36) == [3, 0]
    with pytest.raises(PolicyError, match="its digits have the sizes"):
        tp.load(tp.from_rules(LAKE, "FrozenLake-v1"), **wide)


def test_digits_change_the_hash_of_the_rules():
    def decoded(rows):
        digits = [{"name": "row", "size": rows}, {"name": "column", "size": 16 // rows}]
        described = {"features": [{"name": "cell", "digits": digits}]}
        return tp.from_rules(LAKE, "FrozenLake-v1", describe=described)

    assert decoded(4).rules_hash != decoded(8).rules_hash
    with pytest.raises(InputError, match=r"from 0 to 14, but .* from 0 to 15"):
        decoded(5)


def test_a_state_within_a_dict_is_decoded_in_its_place():
    env = Spaces(spaces.Dict(z=spaces.Box(0, 1, (1,)), cell=spaces.Discrete(6)))
    digits = [{"name": "lit", "kind": "flag"}, {"name": "room", "categories": ["a", "b", "c"]}]
    schema = load_task(env, describe={"features": ["z", {"name": "cell", "digits": digits}]}).schema
    assert schema.encode({"z": [0.5], "cell": 5}) == [0.5, 1, 0, 0, 1]
    assert schema.unflatten([0.5, 1, 1])["cell"] == 4


@pytest.mark.parametrize(
    "given",
    [479, "479", "state=479", "4 3 in_taxi blue", "row=4 column=3 passenger=4 destination=3"],
)
def test_explain_takes_the_state_or_its_digits(given):
    explained = tp.explain(tp.from_rules(TAXI, "Taxi-v4"), given)
    assert explained.observation == {"row": 4, "column": 3, "passenger": 4, "destination": 3}
    assert explained.action_name == "drop_off"


def test_explain_refuses_digits_of_no_state():
    with pytest.raises(InputError, match="'row' is 7"):
        tp.explain(tp.from_rules(TAXI, "Taxi-v4"), "7 3 in_taxi blue")


def test_claims_speak_of_digits_or_of_the_state():
    policy = tp.from_rules(TAXI, "Taxi-v4")
    assert tp.check(policy, when="passenger is not in_taxi", then="action != drop_off")
    assert tp.check(policy, when="state in (479, 499)", then="action == drop_off")
    example = tp.check(policy, when="state > 450", then="action != drop_off").counterexample
    assert example.observation in (459, 479, 499)


def test_rules_about_the_whole_state_read_as_they_always_did():
    policy = tp.from_rules("if state is 14: right\nelse: down", "FrozenLake-v1")
    assert (policy.n_terms, len(policy.schema.columns)) == (1, 16)
    mixed = tp.from_rules("if state is 14 or row > 9: right\nelse: down", "FrozenLake-v1")
    for one in (policy, mixed, tp.load(policy, "FrozenLake-v1")):
        assert one.act_batch(np.arange(16)).tolist() == [1] * 14 + [2, 1]


@pytest.mark.slow
def test_simplifying_drops_an_excluded_digit_and_leaves_a_whole_state_alone():
    described = load_task("Taxi-v4", describe={"exclude": ["column"]}).schema

    def excluded_columns(policy):
        columns = enumerate(policy.schema.columns)
        return [k for k, column in columns if is_excluded(column.source, policy.schema, described)]

    assert excluded_columns(tp.from_rules(TAXI, "Taxi-v4")) == [1]
    whole = tp.from_rules("if state is 1: east\nelse: west", "Taxi-v4")
    assert excluded_columns(whole) == []


def test_a_description_renames_a_finished_policy_whichever_way_it_reads_the_state():
    policy = tp.from_rules(LAKE, "FrozenLake-v1")
    digits = [{"name": "y", "size": "nrow"}, {"name": "x", "size": "ncol"}]
    for features, names in [
        (["y", "x"], ["y", "x"]),
        ([{"name": "cell", "digits": digits}], ["y", "x"]),
        (["cell"], ["row", "column"]),
    ]:
        renamed = tp.load(policy, describe={"features": features})
        assert (renamed.schema.column_names, renamed.rules_hash) == (names, policy.rules_hash)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The teacher scores badly")
def test_a_run_that_read_the_state_whole_resumes_so_and_teaches_a_student_with_digits():
    folder = shutil.copytree(FIXTURES / "v1_lake", Path("run"))
    assert json.loads((folder / "run.json").read_text())["stage"] == "learning"
    run = tp.train(resume=folder, quiet=True)
    assert run.policy.schema.column_names[14] == "state is 14"
    lessons = {"rounds": 1, "steps_per_round": 100, "validation_episodes": 2}
    student = tp.train(
        "FrozenLake-v1",
        "tnt",
        teacher=folder / "teacher",
        config=lessons,
        simplify=False,
        quiet=True,
    )
    assert student.policy.schema.column_names == ["row", "column"]
    own = {"n_timesteps": 64, "n_envs": 1, "n_steps": 32, "batch_size": 32, "validations": 1}
    network = tp.train("FrozenLake-v1", "mlp", config=own, quiet=True)
    assert network.evaluation["n_parameters"] == (2 + 1) * 64 + (64 + 1) * 64 + (64 + 1) * 4
    assert student.evaluation["teacher"]["mean_return"] == run.evaluation["teacher"]["mean_return"]
