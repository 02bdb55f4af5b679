"""The changes that growing proposes."""

import numpy as np

from tests.search.quizzes import SPREADS, Quiz, quiz_policy
from treepolicy.environments.loading import load_task
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.search import SearchSettings
from treepolicy.search.episodes import SearchEpisodes, States
from treepolicy.search.growth import Growth
from treepolicy.search.signals import Candidates
from treepolicy.search.sizes import Sizes

PARENT = quiz_policy([[1, 0, 0, 0]], [0.3])
X = np.random.default_rng(0).normal(size=(1_000, 4)) * SPREADS


def shares_changed(x, setbacks=None, *, screened):
    """Of the actions at `x`, by each of many proposals."""
    sizes = Sizes(SearchSettings(), SearchEpisodes(Evaluator(load_task(Quiz)), 0))
    states, sizes.episodes.rng = States(X, setbacks=setbacks), np.random.default_rng(1)
    growth = Growth(PARENT, states, Candidates(PARENT.schema), sizes, step=0.1)
    proposals = growth.proposals(300, screened=screened)
    return np.array([np.mean(one.act_batch(x) != PARENT.act_batch(x)) for one in proposals])


def test_screening_leaves_out_changes_that_change_no_action():
    assert (shares_changed(X, screened=False) == 0).any()
    assert (shares_changed(X, screened=True) > 0).all()


def test_screening_favours_changes_to_what_came_before_a_setback():
    setbacks = X[(X[:, 0] > 0.3) & (X[:, 0] < 0.6) & (X[:, 1] < -100)]
    blind = np.mean(shares_changed(setbacks, setbacks, screened=False) > 0)
    assert np.mean(shares_changed(setbacks, setbacks, screened=True) > 0) > 1.25 * blind
