import numpy as np
import pytest
from scipy.special import softmax

from treepolicy.distillation.dagger import Dataset
from treepolicy.distillation.settings import DistillationSettings
from treepolicy.learners.leaves import refit_leaves
from treepolicy.policy import ContinuousActions, DiscreteActions, Graph, LinearLeaves

X = np.zeros((3, 1))
SCORES = np.array([[1.0, 4, 2], [5, 5, 5], [0, -9, -1]])  # The gaps are 3, 0 and 9.


def choice_samples(x, scores, settings):
    actions = DiscreteActions.named("abc"[: scores.shape[1]])
    return Dataset(x, scores, np.zeros(len(x))).samples(actions, actions, settings)


def control_samples(x, wanted, actions, settings):
    teacher = actions.with_rule("identity")
    return Dataset(x, wanted, np.zeros(len(x))).samples(actions, teacher, settings)


def test_a_state_weighs_as_much_as_its_action_gap():
    samples = choice_samples(X, SCORES, DistillationSettings())
    np.testing.assert_allclose(samples.weights, [0.75, 0, 2.25])
    np.testing.assert_array_equal(samples.targets, [[0, 1, 0], [1, 0, 0], [1, 0, 0]])
    assert (choice_samples(X, SCORES, DistillationSettings(gap_power=0)).weights == 1).all()


@pytest.mark.parametrize("scale", [1, 1e6])
def test_soft_targets_do_not_depend_on_the_scale_of_the_scores(scale):
    samples = choice_samples(X, scale * SCORES, DistillationSettings(softness=0.5))
    np.testing.assert_allclose(samples.targets, softmax(SCORES / (0.5 * 4), axis=1))


def test_a_teacher_without_a_preference_still_gives_usable_samples():
    samples = choice_samples(X, np.ones((3, 2)), DistillationSettings(softness=0.5))
    assert (samples.weights == 1).all() and np.isfinite(samples.targets).all()


@pytest.mark.parametrize("softness", [0, 0.5])
def test_a_masked_action_has_no_part_in_a_target_or_a_gap(softness):
    allowed = np.array([[1, 0, 1], [0, 0, 1], [1, 0, 1]], bool)
    actions, settings = DiscreteActions.named("abc"), DistillationSettings(softness=softness)
    samples = Dataset(X, SCORES, np.zeros(3), allowed).samples(actions, actions, settings)
    np.testing.assert_allclose(samples.weights, [1.5, 0, 1.5], atol=1e-12)
    np.testing.assert_allclose(samples.targets.sum(axis=1), 1)
    assert samples.targets.argmax(axis=1).tolist() == [2, 2, 0]
    assert not samples.targets[~allowed].any()


def test_a_continuous_action_weighs_as_its_squared_distance_from_the_farthest():
    wanted, settings = np.array([[0.0], [2], [3]]), DistillationSettings()
    bounded = control_samples(X, wanted, ContinuousActions(("a",), "clip", (0,), (4,)), settings)
    np.testing.assert_allclose(bounded.weights, np.array([16, 4, 9]) * 3 / 29)
    assert (control_samples(X, wanted, ContinuousActions(("a",)), settings).weights == 1).all()


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["clip", "tanh"])
def test_refitting_finds_the_steep_line_that_least_squares_flattens(rule):
    actions = ContinuousActions(("a",), rule, (-1.0,), (3.0,))
    x = np.random.default_rng(0).uniform(-1, 1, (2_000, 2))
    wanted = actions.apply_rule(5 * x[:, :1] + 0.5)
    samples = control_samples(x, wanted, actions, DistillationSettings())
    slope, bias = np.polyfit(x[:, 0], samples.targets[:, 0], 1)
    plain = Graph(
        np.zeros((0, 2)), [], np.zeros((0, 2), int), LinearLeaves([[[slope, 0]]], [[bias]])
    )
    refitted = refit_leaves(plain, x, wanted, actions)
    before, after = (
        np.abs(actions.decode(g.outputs(x)) - wanted).mean() for g in (plain, refitted)
    )
    assert after < before / 4
    assert refitted.leaves.weights[0, 0, 1] == 0


@pytest.mark.parametrize(("memory", "share_of_new"), [(1.0, 0.5), (0.25, 0.8)])
def test_drawing_keeps_rows_whole_and_favours_recent_rounds(memory, share_of_new):
    rows = np.arange(40_000.0)[:, None]
    dataset = Dataset(rows, -rows, np.repeat([0, 1], 20_000))
    drawn = dataset.draw(1_000, memory, np.random.default_rng(0))
    assert len(np.unique(drawn.x)) == 1_000 and (drawn.outputs == -drawn.x).all()
    assert drawn.round_of_row.mean() == pytest.approx(share_of_new, abs=0.05)
