"""Reset seeds. The test episodes are fixed, and no other purpose can land on them."""

import zlib

import numpy as np

from treepolicy.errors import InputError

FIRST_TEST_SEED = 50_000
TEST_EPISODES = 100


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
