import dataclasses
import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import treepolicy as tp
from tests.policies import (
    EVERY_SIGNAL,
    FAN,
    SEVERAL_HEADS,
    cartpole_policy,
    random_graph,
    random_policy,
    random_policy_for,
)
from tests.walk import awkward_policy
from treepolicy.errors import PolicyError
from treepolicy.policy.storage import (
    PolicyFile,
    from_json,
    schema_from_json,
    schema_to_json,
    to_json,
)

PUBLISHED = json.loads((Path(__file__).parents[2] / "docs/policy.schema.json").read_text("utf-8"))


def test_the_published_schema_is_the_one_that_loading_uses():
    pytest.importorskip("pydantic", minversion="2.14", reason="the schema's text differs")
    draft = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    assert draft | PolicyFile.model_json_schema() == PUBLISHED


@pytest.mark.slow
@given(st.integers(0, 2**32), st.sampled_from([None, "identity", "clip", "tanh"]))
def test_floats_and_shared_nodes_round_trip_exactly(seed, rule):
    policy = random_policy(np.random.default_rng(seed), rule=rule, shared=True)
    text = to_json(policy)
    loaded = from_json(text)
    jsonschema.Draft202012Validator(PUBLISHED).validate(json.loads(text))
    assert loaded.graph.weights.tobytes() == policy.graph.weights.tobytes()
    assert (loaded, to_json(loaded)) == (policy, text)


def test_awkward_names_survive_an_editor_that_adds_a_bom_and_crlf():
    policy = awkward_policy(random_graph(np.random.default_rng(0), 9, 9, 9))
    Path("p.json").write_bytes(to_json(policy).replace("\n", "\r\n").encode("utf-8-sig"))
    assert tp.load("p.json") == policy


def test_a_stored_result_is_dropped_once_the_rules_are_edited():
    policy = cartpole_policy()
    text = to_json(tp.evaluate(policy, episodes=2).policy)
    assert from_json(text.replace("pole_angle", "tilt")).provenance.result.mean_return == 500
    assert from_json(text.replace('"threshold": 0.0', '"threshold": 9.0')).provenance.result is None


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"leaves"', "", "truncated"),
        ('"version": 3', '"version": 4', "newer treepolicy"),
        ('"format": "treepolicy"', '"format": "other"', "not a policy file"),
        ('"yes": 1', '"yes": 0', "cycle"),
        ('"yes": 1', '"yes": 7', "node 7, which does not exist"),
        ('"id": 2', '"id": 1', "Two nodes"),
        ('"threshold": 0.0', '"threshold": NaN', "finite"),
        ('"threshold": 0.0', '"threshold": 0, "threshold": 1', "appears twice"),
        ('"pole_angle": ', '"pole_angel": ', "Did you mean 'pole_angle'"),
        ('"action": "push_left"', '"action": "push_lft"', "Did you mean 'push_left'"),
        ('"splits": [', '"splits": ' + "[" * 100_000, "not valid JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_a_damaged_file_is_refused_with_its_cause(old, new, cause, cli):
    text = to_json(cartpole_policy())
    assert old in text
    Path("p.json").write_text(text.replace(old, new) if new else text.partition(old)[0])
    code, out, err = cli("show", "p.json")
    assert (code, out) == (2, "")
    assert cause in err


@pytest.mark.slow
@given(st.integers(0, 2**32), st.sampled_from([None, -1, 1e300, 2**70, "x", [], {}, [[]], True]))
def test_any_changed_value_gives_a_working_policy_or_a_refusal(seed, value):
    rng = np.random.default_rng(seed)
    document = place = json.loads(to_json(random_policy(rng, 3, rule=[None, "tanh"][seed % 2])))
    while isinstance(place, dict | list) and place:
        parent, keys = place, list(place if isinstance(place, dict) else range(len(place)))
        place = parent[key := keys[rng.integers(len(keys))]]
    parent[key] = value
    try:
        policy = from_json(json.dumps(document))
    except PolicyError:
        return
    assert np.isfinite(policy.act(np.zeros(4))).all()


def test_a_note_stays_with_its_node_however_the_file_numbers_them():
    noted = dataclasses.replace(cartpole_policy(), notes={0: "Lean", 2: "</b> θ"})
    document = json.loads(to_json(noted))
    document["leaves"].reverse()
    assert from_json(json.dumps(document)).notes == {0: "Lean", 2: "</b> θ"}
    assert not noted.with_graph(noted.graph).notes


@pytest.mark.parametrize(
    ("actions", "options"),
    [
        (FAN, {"masked": True}),
        *(
            (heads, {"separate": form})
            for heads in SEVERAL_HEADS.values()
            for form in (False, True)
        ),
    ],
)
def test_signals_heads_and_masks_round_trip(actions, options):
    policy = random_policy_for(np.random.default_rng(0), actions, signals=EVERY_SIGNAL, **options)
    last = sum(graph.n_nodes for graph in policy.graphs) - 1
    policy = dataclasses.replace(policy, notes={0: "first", last: "last"})
    loaded = from_json(text := to_json(policy))
    assert (loaded, loaded.notes) == (policy, policy.notes)
    jsonschema.validate(json.loads(text), PUBLISHED)
    assert schema_from_json(schema_to_json(policy.schema), source="It") == policy.schema


@pytest.mark.parametrize("suffix", ["json", "txt"])
def test_stored_signals_heads_and_masks_act_as_they_did(suffix):
    folder = Path(__file__).parents[1] / "fixtures/v2"
    pump, game = (tp.load(folder / f"{name}.{suffix}") for name in ("heads", "mask"))
    assert (pump.rules_hash, game.rules_hash) == ("7c78d7b4c8049642", "e9b3b395e6aecf6a")
    controller = pump.controller()
    actions = [controller.act([tank, 0]) for tank in (47, 53, 53, 53, 49)]
    assert [action["enable"] for action in actions] == [1, 1, 1, 0, 0]
    assert [action["speed"][0] for action in actions] == [0.75, 0, 0, 0, 0.25]
    controller = game.controller()
    assert [controller.act([distance], [1, 1, 0]) for distance in (5, 4, 4)] == [0, 1, 0]
