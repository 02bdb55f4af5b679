"""Signals against their definitions, written out here over whole episodes."""

import itertools
import math
import pickle
from dataclasses import replace

import numpy as np
import pytest

from tests.policies import EVERY_SIGNAL, FAN, SEVERAL_HEADS, VALVES, random_policy_for
from treepolicy.errors import InputError, PolicyError
from treepolicy.policy import (
    BatchEncoder,
    ClassLeaves,
    DiscreteActions,
    EpisodeEncoder,
    Feature,
    Graph,
    Result,
    Schema,
    Signal,
    TreePolicy,
    encode_episode,
)

STAGES = DiscreteActions.named(["off", "low", "high"])
FEATURES = (
    Feature("a", low=-2, high=3),
    Feature("b", low=-1, high=1, clamp=(0, 0.5), excluded=True),
    Feature("mode", kind="category", categories=("eco", "full"), start=1),
)
HEADS = {"choice": FAN, "numbers": VALVES, **SEVERAL_HEADS}


def schema_with(**signals):
    return Schema(FEATURES, STAGES, signals=tuple(itertools.starmap(Signal, signals.items())))


def series(expression, a, actions=None):
    inputs = np.array([[value, 0.9, 1] for value in a], float)
    return encode_episode(schema_with(s=expression), inputs, actions)[:, -1].tolist()


def play(policy, observations):
    controller = policy.controller()
    steps = [(controller.act(observation), controller.x) for observation in observations]
    return [action for action, _ in steps], np.array([x for _, x in steps])


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("previous(a)", [1, 1, 3, 3, 3]),
        ("change(a)", [0, 2, 0, 0, -5]),
        ("change(change(a))", [0, 2, -2, 0, -5]),
        ("smooth(a, 2)", [1, 2, 2.5, 2.75, 0.375]),
        ("smooth(a, 1)", [1, 3, 3, 3, -2]),
        ("integral(a, 0, 5)", [1, 4, 5, 5, 3]),
        ("steps_since_change(a)", [0, 0, 1, 2, 0]),
        ("steps_since_change(a > 0)", [0, 1, 2, 3, 0]),
        ("steps_since_change(a > 5)", [0, 1, 2, 3, 4]),
        ("previous(action)", [0, 2, 1, 1, 0]),
        ("previous(action) != off", [0, 1, 1, 1, 0]),
        ("previous(action in (off, low))", [0, 0, 1, 1, 1]),
        ("previous(action * a)", [0, 2, 3, 3, 0]),
        ("change(action)", [0, 2, -1, 0, -1]),
        ("smooth(action, 2)", [0, 1, 1, 1, 0.5]),
        ("integral(action, 1, 4)", [1, 3, 4, 4, 4]),
        ("steps_since_change(action)", [0, 1, 1, 2, 1]),
        ("steps_since_change(action is not off)", [0, 1, 2, 3, 1]),
        ("previous(action == previous(action))", [0, 0, 0, 1, 0]),
        ("b + (mode is eco) - mode", [0.5] * 5),
        ("1 - a - 1 + 2 * -a / 4", [-1.5, -4.5, -4.5, -4.5, 3]),
        ("0 < a < 3 or not a + 2", [1, 0, 0, 0, 1]),
        (f"max(a{', 2' * 30})", [2, 3, 3, 3, 2]),
        ("atan2(0 * a, -1)", [math.pi] * 5),
    ],
)
def test_values_worked_out_by_hand(expression, expected):
    assert series(expression, [1, 3, 3, 3, -2], [2, 1, 1, 0, 0]) == expected


@pytest.mark.parametrize("head", HEADS)
def test_every_way_of_playing_gives_the_same_rows_and_actions(head):
    rng = np.random.default_rng(0)
    policy = random_policy_for(rng, HEADS[head], signals=EVERY_SIGNAL)
    schema, as_rows = policy.schema, policy.schema.actions.as_rows
    episodes = rng.normal(size=(3, 25, 4))
    played = [play(policy, episode) for episode in episodes]
    for episode, (actions, x) in zip(episodes, played, strict=True):
        assert np.array_equal(encode_episode(schema, episode, actions), x)
    batch, state = BatchEncoder(schema, 3), None
    for step in range(25):
        x = batch.encode(episodes[:, step])
        batch.record(actions := policy.decide_batch(x))
        predicted, state = policy.predict(episodes[:, step], state)
        assert np.array_equal(x, [rows[step] for _, rows in played])
        assert np.array_equal(as_rows(actions), as_rows([own[step] for own, _ in played]))
        assert np.array_equal(as_rows(predicted), as_rows(actions))


def test_copies_start_and_step_on_their_own():
    encoder = BatchEncoder(schema_with(s="change(a)", t="steps_since_change(action)"), 3)

    def step(values, copies=(True,) * 3):
        x = encoder.encode([[value, 0, 1] for value in values], list(copies))
        encoder.record([1] * len(values), list(copies))
        return x[:, -2:].tolist()

    step([1, 1, 1])
    assert step([2, 4], [0, 2]) == [[1, 1], [3, 1]]
    encoder.reset(np.array([False, False, True]))
    assert step([0, 0, 0]) == [[-2, 2], [-1, 1], [0, 0]]


def test_predict_forgets_where_an_episode_starts():
    policy = TreePolicy(
        Graph([[0, 0, 0, 1]], [0], [[1, 2]], ClassLeaves([0, 2])), schema_with(s="change(a)")
    )
    _, state = policy.predict([[0, 0, 1]] * 2, None)
    before = np.copy(state)
    actions, _ = policy.predict([[1, 0, 1]] * 2, state, episode_start=[False, True])
    assert actions.tolist() == [2, 0]
    assert np.array_equal(state, before)
    assert policy.predict([1, 0, 1], policy.predict([0, 0, 1], None)[1])[0] == 2
    with pytest.raises(InputError, match="what predict last returned"):
        policy.predict([1, 0, 1], state)
    for act in (policy.act, lambda one: policy.act_batch([one])):
        with pytest.raises(InputError, match=r"controller\(\)"):
            act([0, 0, 1])


def test_a_later_record_replaces_the_action_and_a_missing_one_is_refused():
    encoder = EpisodeEncoder(schema_with(s="integral(action, 0, 9)"))
    encoder.encode([0, 0, 1])
    encoder.record(2)
    encoder.record(1)
    assert encoder.encode([0, 0, 1])[-1] == 1
    with pytest.raises(InputError, match="must be recorded"):
        encoder.encode([0, 0, 1])
    with pytest.raises(InputError, match="actions are needed"):
        series("previous(action)", [0, 1])


def test_a_refused_step_leaves_the_memory_as_it_was():
    schema = schema_with(total="integral(1, 0, 9)", square="a * a", last="previous(action)")
    graph = Graph(np.ones((1, 6)), [0], [[1, 2]], ClassLeaves([1, 1]))
    controller = TreePolicy(graph, replace(schema, masked=True)).controller()
    controller.act([1, 0, 1], [1, 1, 1])
    for observation, mask, problem in [
        ([math.nan, 0, 1], [1, 1, 1], "'a' is nan"),
        ([1e200, 0, 1], [1, 1, 1], "signal 'square' comes to inf"),
        ([1, 0, 1], [0, 0, 0], "allows no action"),
    ]:
        with pytest.raises(InputError, match=problem):
            controller.act(observation, mask)
    controller.act([1, 0, 1], [1, 1, 1])
    assert controller.x[-3:] == [2, 1, 1]
    with pytest.raises(InputError, match="signal 'square' comes to inf"):
        BatchEncoder(schema, 2).encode([[1, 0, 1], [1e200, 0, 1]])


def random_expression(rng, depth, in_memory=False):
    if depth == 0:
        return rng.choice(["a", "b", "mode", "-1.5", "2", "0.1", *["action"] * 2 * in_memory])
    forms = ["({}) + ({})", "({}) - ({})", "({0}) * ({0})", "({}) * ({})", "({}) / -3", "-({})"]
    forms += ["abs({})", "min({}, {})", "max({}, {})", "clip({}, -1, 0.5)", "atan2({}, {})"]
    forms += ["({}) > ({})", "({}) == ({})", "({}) and not ({})", "({}) or ({})"]
    forms += ["sqrt(abs({}))", "({}) / (abs({}) + 0.5)", "({}) / min({}, -0.1)", "tanh({})"]
    memory = ["delay({}, 3)", "previous({})", "change({})", "smooth({}, 1.2)", "smooth({}, 3)"]
    memory += ["integral({}, 1, 4)", "steps_since_change({})"]
    form = rng.choice(forms + memory)
    return form.format(
        *(random_expression(rng, depth - 1, in_memory or form in memory) for _ in "ab")
    )


@pytest.mark.parametrize("seed", range(4))
def test_random_signals_keep_their_bounds_and_their_spelling(seed):
    rng = np.random.default_rng(seed)
    schema = schema_with(**{f"s{i}": random_expression(rng, 3) for i in range(60)})
    assert replace(schema).expressions == schema.expressions
    inputs = np.column_stack(
        [rng.normal(0, 4, 60).clip(-2, 3), rng.uniform(-1, 1, 60), rng.integers(1, 3, 60)]
    )
    actions = rng.integers(3, size=60)
    x = encode_episode(schema, inputs, actions)
    for feature, values in zip(schema.signal_features, x[:, 3:].T, strict=True):
        assert feature.bounds[0] <= values.min() <= values.max() <= feature.bounds[1]
        assert feature.kind == "number" or (values % 1 == 0).all()
    batch = BatchEncoder(schema, 1)
    for step in range(10):
        assert np.array_equal(batch.encode_inputs(inputs[[step]])[0], x[step])
        batch.record(actions[[step]])


@pytest.mark.parametrize(
    ("expression", "kind", "bounds"),
    [
        ("0.5 * a * a", "number", (0, 4.5)),
        ("change(a)", "number", (-5, 5)),
        ("2 * b", "number", (0, 1)),
        ("previous(action != off)", "flag", (0, 1)),
        ("min(600 * steps_since_change(action), 14400)", "integer", (0, 14400)),
    ],
)
def test_bounds_are_tight(expression, kind, bounds):
    (feature,) = schema_with(s=expression).signal_features
    assert (feature.kind, feature.bounds) == (kind, bounds)


@pytest.mark.parametrize(
    ("signals", "problem"),
    [
        ({"s": "change(mod)"}, "no feature or signal 'mod'. Did you mean 'mode'"),
        ({"s": "chnage(a)"}, "no function 'chnage'. Did you mean 'change'"),
        ({"s": "previous(action == of)"}, "no value 'of'. Did you mean 'off'"),
        ({"s": "t + 1", "t": "u", "u": "2 * s"}, "cycle: s -> t -> u -> s"),
        ({"s": "previous(s)"}, "cycle: s -> s"),
        ({"s": "t", "t": "a"}, "Declare it before 's'"),
        ({"s": "a + action"}, r"Write previous\(action\)"),
        ({"s": "delay(a, 1.5)"}, "whole steps"),
        ({"s": "delay(a, b)"}, "must be a number"),
        ({"s": "sqrt(-1) * a"}, "give no number"),
        ({"s": "a / (1 - 1)"}, "divides by zero"),
        ({"s": "1e200 * 1e200 * a"}, "too large"),
        ({"s": "integral(a, 0, inf)"}, "must be finite"),
        ({"s": "integral(a, 1, 0)"}, "lower bound"),
        ({"s": "integral(a)"}, r"write integral\(x, low, high\)"),
        ({"s": "smooth(a, b)"}, "'steps' of smooth must be a number"),
        ({"s": "smooth(a, 0.1)"}, "1 step or more"),
        ({"s": "__import__('os')"}, "no function '__import__'"),
        ({"s": "a.real"}, "has no meaning"),
        ({"s": ""}, "must be one expression"),
        ({"a": "b"}, "name 'a' is used 2 times"),
        ({"s": "(" * 17 + "a" + ")" * 17}, "nests at most 16"),
        ({"s": "+".join("a" * 101)}, "at most 200 names"),
        ({"s": "(" * 12 + "a" + " in (0, 1, 2))" * 12}, "at most 200 names"),
        ({"s": f"a in {tuple(range(60))}".replace(", ", ",")}, "at most 200 names"),
        ({f"s{i}": "a" for i in range(201)}, "at most 200 signals"),
    ],
)
def test_a_wrong_signal_is_refused_with_its_cause(signals, problem):
    with pytest.raises(InputError, match=problem):
        schema_with(**signals)


def test_size_counts_what_is_read_and_the_rest_is_dropped():
    schema = schema_with(unread="change(a)", error="2 - a - b", total="integral(error, 0, 1)")
    graph = Graph([[1, 0, 0, 0, 0, 2]], [1], [[1, 2]], ClassLeaves([0, 1]))
    policy = TreePolicy(graph, schema, notes={0: "why"})
    policy = policy.with_provenance(result=Result(policy.rules_hash, 1.0, 0.0, 5, 0))
    smaller = policy.played
    assert policy.n_terms == smaller.n_terms == 2 + 2 + 1
    assert [signal.name for signal in smaller.schema.signals] == ["error", "total"]
    assert (smaller.notes, smaller.provenance.result.mean_return) == ({0: "why"}, 1.0)
    episode = [[value, 0.2, 1] for value in (2, 1.9, 0.1, -2, 3)]
    assert play(smaller, episode)[0] == play(policy, episode)[0] == [1, 1, 1, 0, 1]
    assert smaller.with_schema(schema) == policy
    with pytest.raises(PolicyError, match="read 'total'"):
        policy.with_schema(schema_with())


def test_the_hash_covers_arithmetic_and_no_name():
    def policy(schema):
        return TreePolicy(Graph([[0, 0, 0, 1]], [0], [[1, 2]], ClassLeaves([0, 1])), schema)

    schema = schema_with(s="b * previous(action == low)")
    features = (FEATURES[0], replace(FEATURES[1], name="the b"), FEATURES[2])
    renamed = schema.renamed(features=features, actions=DiscreteActions.named("xyz"))
    assert renamed.signals[0].expression == '"the b" * previous(action == y)'
    assert policy(renamed).rules_hash == policy(schema).rules_hash
    unclamped = replace(
        schema, features=(FEATURES[0], replace(FEATURES[1], clamp=None), FEATURES[2])
    )
    others = (schema, unclamped, schema_with(s="b * previous(action == high)"))
    assert len({policy(other).rules_hash for other in others}) == 3


def test_a_policy_that_has_played_can_be_sent_to_another_process():
    rng = np.random.default_rng(1)
    policy = random_policy_for(rng, FAN, signals=EVERY_SIGNAL)
    episode = rng.normal(size=(10, 4))
    actions = play(policy, episode)[0]
    assert play(pickle.loads(pickle.dumps(policy.controller())).policy, episode)[0] == actions


def test_rules_may_read_nothing_but_signals():
    schema = Schema((Feature("a", excluded=True),), STAGES, signals=(Signal("s", "a * a"),))
    assert schema.encode(np.array([3.0])) == schema.encode([3]) == [9]
    assert schema.encode_batch([[2], [3]]).tolist() == [[4], [9]]
    assert schema.signals_as_inputs.columns == schema.columns


def test_a_controller_remembers_the_action_that_overruled_its_own():
    graph = Graph(np.ones((1, 4)), [0], [[1, 2]], ClassLeaves([1, 1]))
    controller = TreePolicy(graph, schema_with(s="previous(action)")).controller()
    controller.act([0, 0, 1])
    with pytest.raises(InputError, match="is not an action"):
        controller.record(7)
    controller.record("high")
    controller.act([0, 0, 1])
    assert controller.x[-1] == 2
