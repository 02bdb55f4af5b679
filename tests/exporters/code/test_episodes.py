"""Whole episodes through every program, in both arithmetics, against the controller."""

from dataclasses import replace

import numpy as np
import pytest

from tests.exporters.episodes import (
    FALLBACK,
    OK,
    PLAYERS,
    PROGRAMS,
    REFUSED,
    Step,
    assert_same,
    each_program,
    reference,
    steps_for,
)
from tests.exporters.specimens import (
    MIXED,
    NAMES,
    TUPLE,
    boundary_inputs,
    continuous,
    discrete,
    ordinary_inputs,
)
from tests.policies import EVERY_SIGNAL, FAN, SEVERAL_HEADS, VALVES, random_policy_for
from treepolicy.policy import (
    ContinuousActions,
    DiscreteActions,
    Feature,
    Graph,
    LinearLeaves,
    Schema,
    Signal,
    TreePolicy,
)
from treepolicy.policy.single_precision import FLOAT32

pytestmark = pytest.mark.slow

EXACT_SIGNALS = tuple(signal for signal in EVERY_SIGNAL if "atan2" not in signal.expression)
SHUFFLED = DiscreteActions(("c", "a", "d", "b"), (7, -1, 9, 2))
# What the manual states: for tanh a share of the action's range, for atan2 radians.
TOLERANCES = {"float64": 1e-12, "float32": 1e-6}


def drawn(actions, n_splits=3, **options):
    return random_policy_for(np.random.default_rng(5), actions, n_splits, **options)


WITHOUT_MEMORY = {
    "discrete": lambda: discrete(MIXED, 12, start=-2, seed=3, **TUPLE),
    "continuous": lambda: continuous("clip", MIXED, 4, dtype="float32"),
    "shared heads": lambda: drawn(SEVERAL_HEADS["tuple"], 4),
}
WITH_MEMORY = {
    "masked": lambda: drawn(SHUFFLED, signals=EXACT_SIGNALS, masked=True),
    "continuous": lambda: drawn(VALVES, 1, signals=EXACT_SIGNALS),
    "separate heads": lambda: drawn(
        SEVERAL_HEADS["tuple"], 2, signals=EXACT_SIGNALS, separate=True
    ),
}


@each_program
@pytest.mark.parametrize("name", WITHOUT_MEMORY)
def test_same_action_on_and_next_to_every_boundary(program, numbers, name):
    policy = WITHOUT_MEMORY[name]()
    inputs, as_run = (
        ordinary_inputs(policy, 60),
        FLOAT32.rounded(policy) if numbers == "float32" else policy,
    )
    inputs = inputs.astype(numbers).astype(float)
    near = boundary_inputs(as_run, inputs, dtype=np.dtype(numbers).type)
    steps = steps_for(policy, np.vstack([inputs, near]))
    assert_same(PLAYERS[program](policy, steps, numbers=numbers), reference(policy, steps, numbers))


def test_those_boundaries_tell_the_two_arithmetics_apart():
    policy = WITHOUT_MEMORY["discrete"]()
    inputs = np.float32(ordinary_inputs(policy, 60)).astype(float)
    steps = steps_for(policy, boundary_inputs(FLOAT32.rounded(policy), inputs, dtype=np.float32))
    assert reference(policy, steps, "float32") != reference(policy, steps, "float64")


# Parsing is slow, and LREAL differs from REAL in nothing that the other tests leave out.
@pytest.mark.parametrize(("program", "numbers"), [p for p in PROGRAMS if p != ("st", "float64")])
@pytest.mark.parametrize("name", WITH_MEMORY)
def test_same_episodes_with_memory_which_a_refused_step_leaves_alone(program, numbers, name):
    policy = WITH_MEMORY[name]()
    inputs = ordinary_inputs(policy, 75)
    inputs[1::3] = inputs[:-1:3]  # So that some things do not change.
    steps, huge = steps_for(policy, inputs), float(np.finfo(numbers).max)
    steps[7] = steps[7]._replace(entries=[0, np.nan, 0, 0])
    steps[9] = steps[9]._replace(entries=[huge, -huge, 1, 1])
    if policy.schema.masked:
        steps[12] = steps[12]._replace(mask=[False] * 4)
    expected = reference(policy, steps, numbers)
    assert sum(status == REFUSED for status, _ in expected) == 2 + policy.schema.masked
    assert len({str(action) for _, action in expected}) > 3
    assert_same(PLAYERS[program](policy, steps, numbers=numbers), expected)


def showing(features, signals, head=None):
    """A policy whose actions are its signals, or with a `head` its first input."""
    schema = Schema(features, head or ContinuousActions(tuple(f"{s.name} shown" for s in signals)))
    schema = replace(schema, signals=tuple(signals))
    width, size = len(schema.columns), schema.actions.size
    leaves = LinearLeaves([np.eye(width)[-size:]], [np.zeros(size)])
    return TreePolicy(Graph(np.zeros((0, width)), [], [], leaves), schema)


@each_program
def test_tanh_and_atan2_are_within_the_stated_tolerance(program, numbers):
    values = [-1e30, -30, -3.3, -1, -0.3, -1e-30, -0.0, 0, 1e-4, 0.09, 0.5, 1, 2, 7.7, 1e30]
    policy = showing((Feature("y"), Feature("x")), [Signal("angle", "atan2(y, x)")])
    steps = [Step([y, x], None, True) for y in values for x in values]
    found = PLAYERS[program](policy, steps, numbers=numbers)
    assert_same(found, reference(policy, steps, numbers), TOLERANCES[numbers])

    policy = showing((Feature("y"),), [], ContinuousActions(("u",), "tanh", (-1,), (3,)))
    steps = [Step([y], None, True) for y in [*values, *np.linspace(-9, 9, 301)]]
    found = PLAYERS[program](policy, steps, numbers=numbers)
    assert_same(found, reference(policy, steps, numbers), 4 * TOLERANCES[numbers])


@each_program
def test_signals_read_digits_categories_clamps_and_excluded_inputs(program, numbers):
    features = (
        Feature("floor", kind="integer", low=-1, high=2, digit_of="place"),
        Feature("door", kind="category", categories=("shut", "ajar", "wide"), digit_of="place"),
        Feature("speed", clamp=(-0.3, 0.7), excluded=True),
    )
    texts = ["floor * (door is ajar) - -speed", "0.1 - (speed - (floor + 0.2)) * -3", "2 / 3"]
    policy = showing(features, [Signal(f"s{k}", text) for k, text in enumerate(texts)])
    steps = steps_for(policy, ordinary_inputs(policy, 30))
    steps += [Step([place, 0]) for place in (-1, 12, 0.5, 1e30)]
    expected = reference(policy, steps, numbers)
    assert [status for status, _ in expected[-5:]] == [OK, *[REFUSED] * 4]
    assert_same(PLAYERS[program](policy, steps, numbers=numbers), expected)


@pytest.mark.parametrize("program", PLAYERS)
def test_float32_matches_in_every_bit_with_tiny_numbers_and_zeros(program):
    policy = showing((Feature("a"), Feature("b")), [Signal("s", "-(0.3 * a * b) / 7 + a - b")])
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 2)) * 10.0 ** rng.integers(-44, 10, (300, 1))
    steps = [Step(row, None, True) for row in [*rows.tolist(), [-0.0, 0.0], [0.0, 0.0]]]
    found = PLAYERS[program](policy, steps, numbers="float32")
    assert repr(found) == repr(reference(policy, steps, "float32"))


def with_bounds(policy):
    bounds = [(-4, 4), (-4.1, None), (None, 4.1), (None, None)]
    features = (
        replace(f, low=a, high=b) for f, (a, b) in zip(policy.schema.features, bounds, strict=True)
    )
    return replace(policy, schema=replace(policy.schema, features=tuple(features)))


@each_program
@pytest.mark.parametrize("masked", [False, True])
def test_a_faulty_input_gives_the_fallback(program, numbers, masked):
    signals = [signal for signal in EXACT_SIGNALS if signal.name in ("before", "total", "turn")]
    head, fallback = (FAN, "ahead") if masked else (SEVERAL_HEADS["tuple"], "ahead,0.5,-1")
    policy = with_bounds(drawn(head, 2, signals=signals, masked=masked))
    good = steps_for(policy, ordinary_inputs(policy, 20))
    good[1] = good[1]._replace(entries=[4, -4.1, 4.1, 50])
    just_above = float(np.nextafter(np.dtype(numbers).type(4), np.inf))
    faults = [(0, -127), (0, just_above), (1, -4.2), (1, np.inf), (2, -np.inf), (3, np.nan)]
    steps, expected = list(good), {}
    for turn, (index, value) in enumerate(faults):
        mask = [[True, True, True], [False, True, False]][turn % 2] if masked else None
        steps.insert(3 * turn + 2, Step([value if i == index else 1 for i in range(4)], mask))
        expected[3 * turn + 2] = FALLBACK, [1 - turn % 2] if masked else [1, 0.5, -1]
    if masked:
        steps.append(Step([np.nan] * 4, [False] * 3))
        expected[len(steps) - 1] = REFUSED, None
    found = PLAYERS[program](policy.with_fallback(fallback), steps, numbers=numbers)
    assert {step: result for step, result in enumerate(found) if result[0] != OK} == expected
    assert_same(found, reference(policy.with_fallback(fallback), steps, numbers))


@each_program
def test_a_wrong_category_and_an_overflow_give_the_fallback_too(program, numbers):
    policy, huge = continuous("identity", MIXED, 0), float(np.finfo(numbers).max)
    policy = policy.with_graph(
        policy.graph.replace(leaves=LinearLeaves(np.full((1, 2, 7), 2.0), [[0, 0]]))
    )
    rows = [[0, 0, 0.5, 0, 0, 0], [0, 0, 2, 0, 0, 0], [0, 0, -2, 0, 0, 0], [0, 0, 0, 0, 0, huge]]
    steps = [Step(row, None, True) for row in [*rows, [0] * 6]]
    found = PLAYERS[program](policy.with_fallback([1, -2]), steps, numbers=numbers)
    assert found == [(FALLBACK, [1, -2])] * 4 + [(OK, [2, 2])]


ST_WORDS = ("Temp", "temp", "TEMP", "time", "Step", "on", "limit", "R", "status", "reset", "policy")
ST_WORDS += ("max_time", "dref", "manual", "faulty_input", "check", "over")


@pytest.mark.parametrize("program", ["python", "onnx", "st", "c"])
def test_no_name_or_comment_breaks_out_into_code(program):
    hostile = (*NAMES, *ST_WORDS, "(*", "*)", "(*)", "{x}", "'", "//", "state", "mask", "self")
    hostile = ("http://x", *hostile)
    inputs, signals, choices = hostile[:-12], hostile[-12:], hostile[::3]
    schema = Schema(tuple(Feature(n, n) for n in inputs), DiscreteActions.named(choices))
    signals = tuple(Signal(name, "previous(Temp) - temp", name) for name in signals)
    schema = replace(schema, signals=signals, masked=True)
    rng, width = np.random.default_rng(0), len(schema.columns)
    graph = drawn(schema.actions, 1, masked=True).graph.replace(weights=rng.normal(size=(1, width)))
    policy = TreePolicy(graph, schema, notes={0: "\n".join(hostile), 1: " ".join(hostile)})
    steps = steps_for(policy, ordinary_inputs(policy, 10))
    found = PLAYERS[program](policy, steps, numbers="float32")
    assert_same(found, reference(policy, steps, "float32"))
