from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from treepolicy.distillation.dagger import State
from treepolicy.rollouts.statistics import mean_margin
from treepolicy.training.curve import LearningCurve, describe_kept, moments

FILE = Path("curve.csv")


def test_a_point_has_the_count_and_interval_of_the_episodes_played():
    played = np.random.default_rng(0).normal(5, 2, 7)
    LearningCurve(FILE).add(100, *moments(np.append(played, [np.nan] * 3)))
    expected = [100, played.mean(), 7, *stats.ttest_1samp(played, 0).confidence_interval()]
    assert pd.read_csv(FILE).iloc[0].tolist() == pytest.approx(expected, rel=1e-5)


def test_older_points_and_single_episodes_have_no_interval():
    FILE.write_text("env_steps,validation_return\n0,1.5\n50,2\n")
    LearningCurve(FILE).add(50, 3.0, 0.0, 1)
    LearningCurve(FILE).add(60, 4.0, 0.0, 2)
    assert FILE.read_text().splitlines()[1:] == ["0,1.5,,,", "50,3,1,,", "60,4,2,4,4"]


def test_the_progress_line_says_what_its_mean_rests_on():
    assert describe_kept(np.array([1, 2, 3, np.nan])) == "kept policy: 2 +/- 2.48 over 3 episodes"


def test_the_interval_of_a_student_that_left_early_covers_its_true_mean():
    rng, covered = np.random.default_rng(0), []
    for _ in range(1_000):
        best = rng.normal(10, 3, 40)
        returns = np.where(np.arange(40) < 10, best + rng.normal(-2, 1, 40), np.nan)
        mean, std, episodes = State(1, 0, 0, None, None, returns, None, best).validation
        covered.append(abs(mean - 8) < mean_margin(std, episodes))
    assert 0.92 < np.mean(covered) < 0.98
