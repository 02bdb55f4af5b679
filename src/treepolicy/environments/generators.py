"""Makes a seed fix the episode of an environment that draws from the process's own generators."""

import contextlib
import itertools
import random
import sys
import threading
from collections.abc import Iterator

import numpy as np
from gymnasium.utils import seeding

_turn = threading.RLock()


@contextlib.contextmanager
def own_generators() -> Iterator[None]:
    """Within this, one thread has the global generators to itself. They are then put back.

    That costs as much as twenty seedings, so enter it once for many episodes.
    """
    with _turn, contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state(legacy=False))
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_rng_state, torch.get_rng_state())
        yield


def seed_generators(seed: int) -> None:
    """Those of Python, NumPy and torch. Call it within `own_generators`, before each reset."""
    seed %= 2**32
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        # With the same seed, it would repeat NumPy's draws.
        torch.default_generator.manual_seed(seed ^ 0x9E3779B9)


@contextlib.contextmanager
def seeded_construction() -> Iterator[None]:
    """A constructor may draw a part of the task, such as a map, which every copy must share."""
    with own_generators():
        seed_generators(0)
        from_seed, seeds = seeding.np_random, itertools.count()
        # An environment's `np_random` comes from here, and before a reset it would be unseeded.
        seeding.np_random = lambda seed=None: from_seed(next(seeds) if seed is None else seed)
        try:
            yield
        finally:
            seeding.np_random = from_seed
