"""The race between checkpoints."""

import gymnasium as gym

from treepolicy.training.selection import Candidate, Selector


class Payout(gym.Env):
    """An episode is one step. It shows its own seed, and pays whatever the action asks."""

    def reset(self, *, seed=None, options=None):
        return seed, {}

    def step(self, action):
        return 0, action, True, False, {}


def racing_a_steady_100():
    selector = Selector(Payout(), seed=0, episodes=100, best_return=None)
    selector.consider(Candidate(lambda _: 100))
    return selector


def test_a_slightly_better_checkpoint_that_sometimes_crashes_is_refused():
    selector = racing_a_steady_100()
    crashes = selector.seeds[30::25]
    assert not selector.consider(Candidate(lambda seed: -200 if seed in crashes else 103))
    assert selector.consider(Candidate(lambda _: 101))


def test_a_wide_gap_is_settled_in_ten_episodes():
    selector = racing_a_steady_100()
    assert not selector.consider(Candidate(lambda _: 50))
    assert selector.consider(Candidate(lambda _: 150))
    assert selector.env_steps == 3 * 10
