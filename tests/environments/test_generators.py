"""A seed fixes an episode, wherever the environment draws from."""

import random

import numpy as np
import pytest
import torch

import treepolicy as tp
from tests.walk import Walk

DRAWS = {
    "numpy": lambda _: np.random.normal(),
    "python": lambda _: random.gauss(0, 1),
    "torch": lambda _: torch.randn(1).item(),
    "own, never seeded": lambda env: env.np_random.normal(),
}


class Careless(Walk):
    """Its constructor draws a part of the task, and its `reset` ignores the seed."""

    def __init__(self, source):
        super().__init__()
        self.draw = DRAWS[source]
        self.offset = self.draw(self)

    def reset(self, *, seed=None, options=None):
        self.left = 3
        return np.zeros(2), {}

    def step(self, action):
        self.left -= 1
        return np.zeros(2), self.offset + self.draw(self), not self.left, False, {}


def returns(source, seed, episodes):
    options = {"env_kwargs": {"source": source}, "episodes": episodes, "seed": seed, "quiet": True}
    return tp.evaluate("constant:left", Careless, **options).returns.tolist()


@pytest.mark.parametrize("source", DRAWS)
def test_an_episode_depends_on_its_seed_alone(source):
    in_a_row = returns(source, 5, 3)
    assert len(set(in_a_row)) == 3 and returns(source, 7, 1) == in_a_row[2:]


@pytest.mark.parametrize("source", ["numpy", "python", "torch"])
def test_the_users_generators_go_on_as_if_nothing_was_played(source):
    def drawn_around(work):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        first = DRAWS[source](None)  # A normal draw leaves a second one waiting.
        work()
        return first, DRAWS[source](None), DRAWS[source](None)

    assert drawn_around(lambda: returns(source, 0, 2)) == drawn_around(lambda: None)
