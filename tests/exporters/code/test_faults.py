"""Faulty steps in the library and in every program, against actions worked out by hand."""

import math

import numpy as np
import pytest

import treepolicy as tp
from tests.exporters.episodes import (
    FALLBACK,
    OK,
    OUTSIDE,
    PLAYERS,
    REFUSED,
    Step,
    assert_same,
    reference,
)
from treepolicy.errors import PolicyError
from treepolicy.exporters.code import to_c, to_onnx, to_python, to_structured_text

NAN = math.nan
PLAYS = {"library": reference, **{name: PLAYERS[name] for name in ("python", "onnx", "st", "c")}}
each_player = pytest.mark.parametrize(
    ("player", "numbers"),
    [
        pytest.param(name, numbers, marks=[pytest.mark.slow] * (name in ("st", "c")))
        for name in PLAYS
        for numbers in ("float32", "float64")
    ],
)

REACTOR = """
input temp from 250 to 450
input conc from 0 to 1
input spare from 0 to 1
output valve from 0 to 100
signal total = integral(conc, -100, 100)
signal rise = change(temp)
signal unread = spare * spare
if temp > 365:
    valve = 100
else:
    valve = 8 * total + rise
"""
HOT = '"hot": when temp > 365 then valve >= 100'


def play(player, policy, rows, numbers, masks=None, **options):
    masks = masks or [None] * len(rows)
    steps = [Step(row, mask, k == 0) for k, (row, mask) in enumerate(zip(rows, masks, strict=True))]
    return PLAYS[player](policy, steps, numbers=numbers, **options)


def requiring(rules, *lines):
    return tp.from_rules(rules + "\n".join(lines))


@each_player
def test_a_healthy_guard_acts_and_only_the_faulty_inputs_memory_waits(player, numbers):
    steps = [
        ([NAN, 0.5, 0], FALLBACK, 20, 0),  # `total` is 0.5, and `rise` has not started.
        ([300, 0.5, NAN], OK, 8, -1),
        ([370, NAN, 0], FALLBACK, 100, 1),
        ([310, 1.5, 0], FALLBACK, 20, 1),
        ([312, 0.25, 1e30], OK, 12, -1),  # `total` is 1.25, and `rise` is from 310.
        ([451, -1, 0], FALLBACK, 20, 0),
    ]
    policy, named = requiring(REACTOR, HOT).with_fallback("20"), []
    found = play(player, policy, [row for row, *_ in steps], numbers, named=named)
    assert found == [(status, [valve]) for _, status, valve, _ in steps]
    assert named == [place for *_, place in steps]


@each_player
def test_without_a_fallback_a_guard_still_acts_and_nothing_outside_is_ok(player, numbers):
    rows = [[300, 0.5, 0], [370, NAN, 0], [300, NAN, 0], [NAN, 0.5, 0], [360, 2, 0], [360, 0, 9]]
    found = play(player, requiring(REACTOR, HOT), rows, numbers)
    refused = [(REFUSED, None)] * 2
    assert found == [(OK, [4]), (FALLBACK, [100]), *refused, (OUTSIDE, [10]), (OK, [20])]


HEATER = """
input tank from 0 to 100
input flow from 0 to 10
input price from 0 to 1
actions off, low, high
if tank > 58 or flow < 1:
    action = off
elif price < 0.5:
    action = high
else:
    action = low
"no trip": when tank > 58 then action == off
"no dry run": when flow < 1 then action == off
"""


@each_player
def test_each_guard_acts_whichever_other_is_blind(player, numbers):
    rows = [[NAN, 0, 0], [70, NAN, 0], [NAN, 5, 0], [50, -1, 0], [70, 5, 2], [NAN] * 3, [50, 5, 0]]
    found = play(player, tp.from_rules(HEATER).with_fallback("low"), rows, numbers)
    assert found == [*((FALLBACK, [action]) for action in (0, 0, 1, 1, 0, 1)), (OK, [2])]


@each_player
def test_under_a_mask_the_guard_comes_before_the_fallback(player, numbers):
    policy = tp.from_rules("mask required" + HEATER).with_fallback("high")
    rows = [[70, 5, NAN], [50, 5, NAN], [50, 5, NAN], [50, 5, NAN]]
    masks = [[True] * 3, [True] * 3, [False, True, False], [False] * 3]
    found = play(player, policy, rows, numbers, masks)
    assert found == [(FALLBACK, [0]), (FALLBACK, [2]), (FALLBACK, [1]), (REFUSED, None)]


@each_player
def test_a_rate_claim_ramps_to_the_fallback(player, numbers):
    from treepolicy.verification.guards.guards import Guards
    from treepolicy.verification.requirements.reading import read_requirements

    free = tp.from_rules("input temp from 0 to 100\noutput valve from 0 to 100\nvalve = 0.5 * temp")
    required = read_requirements(free.schema, require=["always abs(valve - previous(valve)) <= 10"])
    policy = required.recorded_in(Guards.of(required.claims, free.schema).finish(free))
    found = play(player, policy.with_fallback("45"), [[80], [30], *[[NAN]] * 4, [0]], numbers)
    ramp = [(FALLBACK, [valve]) for valve in (25, 35, 45, 45)]
    assert_same(found, [(OK, [10]), (OK, [15]), *ramp, (OK, [35])], tolerance=1e-3)
    assert np.abs(np.diff([valve for _, (valve,) in found])).max() <= 10


@each_player
def test_roots_quotients_delays_and_constants(player, numbers):
    rules = """
input a
input b
output root
output ratio
output late
output bent
const scale = 2 * pi / pi
signal r = sqrt(a)
signal q = scale / (b - 1)
signal d = delay(a, 2)
signal t = tanh(b - 3)
root = r
ratio = q
late = d
bent = t
"""
    rows = [[4, 3], [-1, 3], [9, 1], [9, 5], [16, 2], [0, 3]]
    expected = [
        [2, 1, 4, 0],
        None,
        None,
        [3, 0.5, 4, math.tanh(2)],
        [4, 2, 4, -math.tanh(1)],
        [0, 1, 9, 0],
    ]
    found = play(player, tp.from_rules(rules), rows, numbers)
    assert_same(found, [(OK if row else REFUSED, row) for row in expected], tolerance=1e-6)


@each_player
def test_whole_actions_round_halves_to_even_and_are_then_clipped(player, numbers):
    rules = (
        "input x\noutput n as int16 from -3 to 40\noutput m as int16 from 0\nn = x\nm = 1000 * x"
    )
    values = [-7, -2.5, -1.5, -0.5, -0.25, 0.5, 0.75, 1.5, 2.5, 39.5, 40.5, 1e20]
    expected = [[min(max(round(x), -3), 40), min(max(round(1000 * x), 0), 32767)] for x in values]
    found = play(player, tp.from_rules(rules), [[x] for x in values], numbers)
    assert found == [(OK, row) for row in expected]


@each_player
def test_bounds_and_weights_beyond_float32s_range(player, numbers):
    huge = 1e300 if numbers == "float64" else float(np.finfo(np.float32).max)
    rules = (
        f"input x from -{huge} to {huge}\noutput u\nu = {2.0 ** (-200 if huge > 1e39 else -9)} * x"
    )
    policy = tp.from_rules(rules).with_fallback("7")
    found = play(player, policy, [[huge], [-huge], [2 * huge]], numbers)
    size = huge * 2.0 ** (-200 if huge > 1e39 else -9)
    assert found == [(OK, [size]), (OK, [-size]), (FALLBACK, [7])]


@pytest.mark.parametrize("write", [to_python, to_c, to_structured_text, to_onnx])
def test_no_program_is_written_for_a_broken_claim_or_a_fallback_that_always_breaks_one(write):
    with pytest.raises(PolicyError, match="claim is proved"):
        write(requiring(REACTOR, "when temp > 360 then valve >= 100"))
    capped = "input x from 0 to 1\noutput u from 0 to 9\nu = x\nalways u <= 5"
    assert write(tp.from_rules(capped).with_fallback("5"))
    with pytest.raises(PolicyError, match="The fallback breaks a claim"):
        write(tp.from_rules(capped).with_fallback("6"))
