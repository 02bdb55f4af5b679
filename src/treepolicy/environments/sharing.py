"""Finds out whether two environments from one source are really two simulators."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

from treepolicy.environments.adapter import Env, snapshot
from treepolicy.environments.generators import own_generators, seed_generators
from treepolicy.environments.seeds import derived_seeds

_STEPS = 4


def share_a_simulator(make: Callable[[], Env], *, is_one_open: bool) -> bool:
    """Whether a second one cannot be opened, or its steps or its closing disturb the first.

    Where a seed does not fix an episode, only an error can tell.
    """
    seed, other_seed = derived_seeds(0, "sharing", 2)
    has_played = False
    try:
        with own_generators(), make() as first:
            alone = _record(_steps(first, seed))
            is_repeatable, has_played = _record(_steps(first, seed)) == alone, True
            with make() as second:
                if second.unwrapped is first.unwrapped:
                    return True
                beside = _record(_steps(first, seed), meanwhile=_steps(second, other_seed))
            after = _record(_steps(first, seed))
    except Exception:  # One that fails even alone will fail again, where the error has a context.
        return has_played or is_one_open
    return is_repeatable and not alone == beside == after


def _steps(env: Env, seed: int) -> Iterator[Any]:
    actions = copy.deepcopy(env.action_space)
    actions.seed(seed)
    yield env.reset(seed=seed)[0]
    for _ in range(_STEPS):
        observation, reward, terminated, truncated, _ = env.step(actions.sample())
        yield observation, reward
        if terminated or truncated:
            return


def _record(steps: Iterator[Any], meanwhile: Iterator[Any] | None = None) -> str:
    seed_generators(0)
    seen = []
    for step in steps:
        seen.append(snapshot(step))
        if meanwhile is not None:
            with own_generators():  # To share those alone does no harm.
                next(meanwhile, None)
    return repr(seen)
