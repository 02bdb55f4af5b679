"""The last tuning of a policy's numbers, on many episodes and with an eye on rare failures."""

import math

from treepolicy.search.distribution import PolicyDistribution
from treepolicy.search.limit_polishing import LimitPolisher
from treepolicy.search.state import SearchState
from treepolicy.search.tuning import POLISHING, tune

_MAX_LOOKS = 6
_LOOKS_WITHOUT_GAIN = 3
_SHARE_OF_THE_RACE = 0.12
_LONG = 50  # Validations' worth of steps.


def polish(search: SearchState, current: PolicyDistribution, steps: float) -> PolicyDistribution:
    """The best of a few looks along one run is proposed. Gives that one, kept or not."""
    if steps < 2 * search.episodes.validation_steps or not current.gaussian.n_directions:
        return current
    if search.has_limits:
        return _polish_under_limits(search, current, steps)
    episodes, looks, failures = search.episodes, [current], 0
    end = search.spent + (1 - _SHARE_OF_THE_RACE) * steps - episodes.validation_steps
    n_looks = min(math.ceil(steps / episodes.validation_steps / 3), _MAX_LOOKS)
    for looks_left in range(n_looks, 0, -1):
        tuned = tune(looks[-1], episodes, (end - search.spent) / looks_left, POLISHING)
        if tuned is looks[-1]:
            break
        best = max(search.screened(look.policy) for look in looks)
        failures = 0 if search.screened(tuned.policy) > best else failures + 1
        looks.append(tuned)
        if failures == _LOOKS_WITHOUT_GAIN and search.settings.max_terms is None:
            break
        if steps > _LONG * episodes.validation_steps and looks_left % 2 == 0 and not failures:
            search.propose(tuned.policy)  # So that a long run has something to show early.
        if search.is_perfect:
            return tuned
    by_policy = {look.policy: look for look in looks}
    winner = episodes.best_of(list(by_policy)[::-1], _SHARE_OF_THE_RACE * steps)
    search.propose(winner)
    return by_policy[winner]


def _polish_under_limits(
    search: SearchState, current: PolicyDistribution, steps: float
) -> PolicyDistribution:
    """A point near a limit passes only some of the time, so each look is validated."""
    episodes, end, failures = search.episodes, search.spent + steps, 0
    polisher = LimitPolisher(current, episodes, steps, search.settings.polish_step)
    n_looks = min(math.ceil(steps / episodes.validation_steps / 3), _MAX_LOOKS)
    for looks_left in range(n_looks, 0, -1):
        allowance = (end - search.spent) / looks_left - episodes.validation_steps
        tuned = polisher.run_until(search.spent + allowance)
        is_better = search.propose(tuned.policy)
        current, failures = (tuned, 0) if is_better else (current, failures + 1)
        if not search.best.violation.amount:
            if failures >= _LOOKS_WITHOUT_GAIN or search.is_perfect:
                break
        elif looks_left <= n_looks / 2 + 1:
            polisher.tighten()
    return current
