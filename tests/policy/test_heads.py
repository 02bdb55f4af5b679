"""Each head's methods, against values worked out by hand."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from treepolicy.errors import InputError
from treepolicy.policy import ClassLeaves, ContinuousActions, DiscreteActions, Graph, LinearLeaves
from treepolicy.policy.editing import to_standard_units

# The values are neither sorted nor the classes' indices, so that a mix-up shows.
GEARS = DiscreteActions(("ahead", "back", "idle"), (5, -1, 0))
CLIPPED = ContinuousActions(("gas", "steer"), "clip", (0.0, -2.0), (10.0, 2.0), ("kW", ""))
SQUASHED = CLIPPED.with_rule("tanh")
FREE = ContinuousActions(("gas", "steer"))
COLUMN = ContinuousActions(("gas", "steer"), shape=(2, 1), dtype="float32")


def test_classes_decode_to_the_environments_values():
    assert GEARS.decode([2, 0, 1]).tolist() == [0, 5, -1]
    assert GEARS.decode_one(1) == -1
    assert GEARS.greedy(np.array([0.1, 0.7, 0.2])) == -1
    assert GEARS.greedy(np.array([[3.0, 1, 2], [1, 2, 3]])).tolist() == [5, 0]
    assert GEARS.encode([0, 5]).tolist() == [[0, 0, 1], [1, 0, 0]]


def test_numbers_decode_through_the_output_rule():
    assert FREE.decode([12, -3]).tolist() == [12, -3]
    assert CLIPPED.decode([[12, -3], [4, 1]]).tolist() == [[10, -2], [4, 1]]
    assert_allclose(SQUASHED.decode([math.atanh(0.6), math.atanh(-0.25)]), [8, -0.5])
    action = COLUMN.decode_one([1.0, 2.0])
    assert (action.tolist(), action.dtype) == ([[1], [2]], np.float32)
    assert COLUMN.encode([action]).tolist() == [[1, 2]]


def test_tanh_is_inverted_up_to_a_limit_at_the_bounds():
    outputs = SQUASHED.before_rule(np.array([[8, -0.5], [10, -2]]))
    assert_allclose(outputs, [[math.atanh(0.6), math.atanh(-0.25)], [2, -2]])


def test_a_choice_is_taken_by_name_or_value():
    assert [GEARS.checked(a) for a in ("back", "5", 0, np.array([-1]))] == [-1, 5, 0, -1]
    assert GEARS.parse("ahead") == 5
    assert DiscreteActions(("1", "0"), (0, 1)).parse("1") == 0


def test_numbers_are_taken_in_the_heads_shape():
    assert COLUMN.checked([1, 2]).tolist() == [[1], [2]]
    assert CLIPPED.parse("[3, -1]").tolist() == [3, -1]
    assert CLIPPED.parse("1").tolist() == [1, 1]


@pytest.mark.parametrize(
    ("read", "given", "message"),
    [
        (GEARS.checked, 1, r"ahead \(5\), back \(-1\), idle \(0\)"),
        (GEARS.checked, [0, 5], "is not an action"),
        (GEARS.parse, "bak", "Did you mean 'back'"),
        (FREE.checked, [1], "each of: gas, steer"),
        (FREE.checked, [1, math.nan], "finite"),
        (CLIPPED.parse, "3, 3", "gas from 0 to 10, steer from -2 to 2"),
        (CLIPPED.parse, "fast", "must give"),
    ],
)
def test_what_is_no_action_is_refused(read, given, message):
    with pytest.raises(InputError, match=message):
        read(given)


def test_targets_of_a_choice_soften_with_the_mean_gap():
    outputs = np.array([[1.0, 0, 0], [0, 3, 2]])
    hard, gaps = GEARS.targets(outputs, GEARS, 0.0)
    assert (hard.tolist(), gaps.tolist()) == ([[1, 0, 0], [0, 1, 0]], [1, 3])
    # The mean gap is 2, so the temperature is 1 / ln 2 and each unit of regret halves the odds.
    soft, _ = GEARS.targets(outputs, GEARS, 0.5 / math.log(2))
    assert_allclose(soft, [[2 / 4, 1 / 4, 1 / 4], [1 / 13, 8 / 13, 4 / 13]])


def test_the_gap_of_numbers_is_the_squared_distance_to_the_farthest_corner():
    targets, gaps = CLIPPED.targets(np.array([[12.0, 1], [4, 0]]), FREE, 0.0)
    assert targets.tolist() == [[10, 1], [4, 0]]
    assert gaps.tolist() == [(10 / 5) ** 2 + (3 / 2) ** 2, (6 / 5) ** 2 + (2 / 2) ** 2]
    targets, gaps = FREE.targets(np.zeros((1, 2)), SQUASHED, 0.0)
    assert (targets.tolist(), gaps.tolist()) == ([[5, 0]], [1])


def test_agreement():
    assert GEARS.agreement([5, 0, 0, -1], [[5], [0], [5], [-1]]) == {"agreement": 0.75}
    # Within a tenth of the range: 1 and 0.4 by the bounds, 2 and 0.1 by what was seen.
    ours, theirs = [[0.5, 0.25], [18.5, 1.25]], [[0, 0], [20, 1]]
    assert CLIPPED.agreement(ours, theirs) == {"agreement": 0.75, "mean_action_error": 0.625}
    assert FREE.agreement(ours, theirs)["agreement"] == 0.5


def test_noise_has_the_size_asked_for():
    rng = np.random.default_rng(0)
    assert GEARS.perturbed(5, 0.0, rng) == 5
    # A third of the random choices are the same again.
    kept = GEARS.perturbed(np.full(20_000, 5), 0.3, rng) == 5
    assert kept.mean() == pytest.approx(0.8, abs=0.01)
    middle = np.tile([5.0, 0.0], (20_000, 1))
    assert_allclose(CLIPPED.perturbed(middle, 0.1, rng).std(axis=0), [0.5, 0.2], rtol=0.03)
    assert CLIPPED.perturbed(middle, 9.0, rng).max(axis=0).tolist() == [10, 2]


def test_a_head_fits_an_environment_that_takes_its_actions():
    assert GEARS.fits(DiscreteActions(("a", "b", "c"), (-1, 0, 5)))
    assert not GEARS.fits(GEARS.counted_from_zero())
    assert CLIPPED.fits(SQUASHED)
    assert FREE.fits(CLIPPED)
    assert not CLIPPED.fits(FREE)
    assert not FREE.fits(ContinuousActions(("gas",)))
    assert not FREE.fits(GEARS)
    assert not GEARS.fits(FREE)


def test_names_are_no_part_of_the_meaning():
    assert GEARS.renamed(("a", "b", "c"), ()).meaning == GEARS.meaning == [5, -1, 0]
    renamed = CLIPPED.renamed(("a", "b"), ("", "rad"))
    assert [output.label for output in renamed.outputs] == ["a", "b [rad]"]
    assert renamed.meaning == CLIPPED.meaning != SQUASHED.meaning


def test_words_and_tables():
    assert (GEARS.size, FREE.size) == (1, 2)
    assert GEARS.describe(-1, str) == "back"
    assert COLUMN.describe([[1.26], [-2]], "{:.1f}".format) == "gas = 1.3, steer = -2.0"
    assert str(CLIPPED) == "2 continuous actions from [0, -2] to [10, 2]"
    assert GEARS.as_columns(GEARS.as_rows([[0], [5]])) == {"action": ["idle", "ahead"]}
    columns = COLUMN.as_columns(COLUMN.as_rows([[[1], [2]], [[3], [4]]]))
    assert {name: list(values) for name, values in columns.items()} == {
        "gas": [1, 3],
        "steer": [2, 4],
    }


def test_leaves_answer_for_their_kind():
    classes, linear = ClassLeaves([2, 0]), LinearLeaves([[[1, -2, 0], [-3, 0, 0]]], [[1, 0]])
    chooses = Graph([[1, 0, 0]], [0], [[2, 1]], classes)
    sums = Graph(np.zeros((0, 3)), [], [], linear)
    assert [answer.choices for answer in chooses.answers(0, GEARS)] == [("idle",)]
    assert [answer[1:] for answer in sums.answers(0, FREE)] == [
        ((), ((0, 1), (1, -2)), 1),
        ((), ((0, -3),), 0),
    ]
    assert chooses.magnitudes[1:].tolist() == [[0, 0, 0]] * 2
    assert sums.magnitudes.tolist() == [[4, 2, 0]]
    # 1 * (2a + 1) - 2 * (3b + 5) + 1, and -3 * (2a + 1).
    moved = to_standard_units(sums, np.array([1.0, 5, 9]), np.array([2.0, 3, 1]))
    assert moved.leaves.equations == [[(((0, 2), (1, -6)), -8), (((0, -6),), -3)]]
    assert [classes.fits(head) for head in (GEARS, FREE)] == [True, False]
    assert [linear.fits(head) for head in (GEARS, FREE)] == [False, True]
    assert not ClassLeaves([3]).fits(GEARS)
    assert not ClassLeaves([0]).fits(FREE)


def test_a_float32_bound_is_accepted_as_it_is_printed():
    least = float(np.float32(0.3))
    speed = ContinuousActions(("speed",), "clip", (least,), (1,), dtype="float32")
    assert speed.parse("0.3").tolist() == [least]
    with pytest.raises(InputError, match=r"speed from 0\.3 to 1"):
        speed.parse("0.2999")
