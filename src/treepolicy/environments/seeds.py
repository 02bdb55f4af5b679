"""Reset seeds, and the process's own generators, from which an environment may draw too.

The test episodes are fixed, and no other purpose can land on them.
"""

import contextlib
import itertools
import random
import sys
import threading
import zlib
from collections.abc import Iterator

import numpy as np

from treepolicy.errors import InputError

FIRST_TEST_SEED = 50_000
TEST_EPISODES = 100
_turn = threading.RLock()


def evaluation_seeds(episodes: int = TEST_EPISODES, first: int = FIRST_TEST_SEED) -> list[int]:
    if episodes < 1:
        raise InputError(f"The number of episodes must be at least 1, not {episodes}.")
    check_seed(first)
    return list(range(first, first + episodes))


def derived_seeds(seed: int, purpose: str, count: int) -> list[int]:
    """Seeds from 2**31 to 2**32 for one purpose of one run. A longer list extends a shorter."""
    check_seed(seed)
    sequence = np.random.SeedSequence([seed, zlib.crc32(purpose.encode())])
    return [int(state) | 2**31 for state in sequence.generate_state(count)]


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**32:
        raise InputError(f"A seed must be from 0 to {2**32 - 1}, not {seed}.")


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
    from gymnasium.utils import seeding

    with own_generators():
        seed_generators(0)
        from_seed, seeds = seeding.np_random, itertools.count()
        # An environment's `np_random` comes from here, and before a reset it would be unseeded.
        seeding.np_random = lambda seed=None: from_seed(next(seeds) if seed is None else seed)
        try:
            yield
        finally:
            seeding.np_random = from_seed
