"""How far each end of a range can move before a limit breaks, while the other ranges stay."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from treepolicy.errors import EnvError
from treepolicy.language import format_number
from treepolicy.rollouts.episodes import Episodes
from treepolicy.rollouts.stress.worst_cases import WorstCaseSearch
from treepolicy.verification.requirements.scenarios import (
    MAX_DELAY,
    RESET_SEEDS,
    Factor,
    Range,
    Scenario,
    seed_for,
    shares_at,
)

# An end moves by these shares of the range's width until a limit breaks, and then back by halves.
_STRIDES, _HALVINGS = (0.25, 0.5, 1.0, 2.0), 3
_WORST_SEEDS, _RANDOM_SEEDS = 3, 10

# Plays these seeds in these scenarios, or gives None if the budget does not allow it.
Play = Callable[[list[Scenario], list[int]], Episodes | None]


@dataclass(frozen=True)
class End:
    """The limits hold with the end at `kept`. At `broken`, if that is known, `cause` does not."""

    kept: float
    broken: float | None = None
    cause: str | None = None

    def __str__(self) -> str:
        if self.broken is None:
            return f"{format_number(self.kept)}, and no further was tried"
        return f"{format_number(self.kept)}; {format_number(self.broken)} breaks {self.cause}"


@dataclass(frozen=True)
class Widening:
    range: str
    low: End
    high: End

    def to_dict(self) -> dict[str, Any]:
        return {"range": self.range, "low": vars(self.low), "high": vars(self.high)}


def widenings(search: WorstCaseSearch, play: Play) -> tuple[Widening, ...]:
    """The ends take turns, so that a budget that runs out leaves each with some answer."""
    ranges = list(dict.fromkeys(item for one in search.scenarios for item in one.ranges.items()))
    ends = [End(end) for _, own in ranges for end in own]
    movers = [_moving(search, play, *item, side) for item in ranges for side in (0, 1)]
    for latest in itertools.zip_longest(*movers):
        ends = [new or old for new, old in zip(latest, ends, strict=True)]
    return tuple(
        Widening(factor.with_values([own]), low, high)
        for (factor, own), low, high in zip(ranges, ends[::2], ends[1::2], strict=True)
    )


def _moving(
    search: WorstCaseSearch, play: Play, factor: Factor, own: Range, side: int
) -> Iterator[End]:
    """What is known after each trial."""
    width, sign = own.high - own.low, 2 * side - 1
    decimals = 0 if factor.kind == "delay" else 2 - math.floor(math.log10(width))
    # A range of one sign keeps it: a negative mass or gain would be another plant.
    least = 0 if own.low >= 0 and factor.kind != "bias" else -math.inf
    most = MAX_DELAY if factor.kind == "delay" else 0 if own.high < 0 else math.inf
    end, strides = End(own[side]), iter(_STRIDES)
    halvings = _HALVINGS
    while halvings:
        if end.broken is not None:
            value, halvings = (end.kept + end.broken) / 2, halvings - 1
        elif stride := next(strides, None):
            value = own[side] + sign * stride * width
        else:
            return
        value = min(max(round(value, decimals), least), most)
        if value == end.broken or sign * (value - end.kept) <= 0:
            continue
        wider = Range(own.low, value) if side else Range(value, own.high)
        if (cause := _broken_by(search, play, factor, own, wider)) is None:
            return
        yield (end := End(end.kept, value, cause) if cause else End(value, end.broken, end.cause))


def _broken_by(
    search: WorstCaseSearch, play: Play, factor: Factor, own: Range, wider: Range
) -> str | None:
    """What breaks in the wider range; empty if nothing does, and None without the budget to see.

    It plays each limit's worst episodes at the new end, and for a mean or a share random ones.
    """
    before, count = search.scenarios, len(search.scenarios)
    has_range = [one.values[factor] == own for one in before]
    scenarios = [
        Scenario(one.values | {factor: wider}) if has_it else one
        for one, has_it in zip(before, has_range, strict=True)
    ]

    def at_new_end(seed: int) -> int:
        shares = dict(zip(before[seed % count].ranges, shares_at(before, seed), strict=True))
        shares[factor] = float(wider.low == own.low)
        return seed_for(count, seed % RESET_SEEDS, list(shares.values()))

    for limit in search.limits:
        ranked = [e for e in search.ranked(limit) if has_range[search.seeds[e] % count]]
        if not ranked:
            return None
        worst = search.seeds[ranked[0]]
        if limit.is_on_every_episode:
            unlike = [s for s in search.worst_seeds(limit, _WORST_SEEDS) if has_range[s % count]]
            seeds = list(map(at_new_end, dict.fromkeys([worst, *unlike])))
        else:
            random = itertools.compress(search.seeds, search.is_random)
            seeds = [seed for seed in random if (seed - worst) % count == 0][:_RANDOM_SEEDS]
        try:
            if (episodes := play(scenarios, seeds)) is None:
                return None
        except EnvError:
            return "the environment"
        values = episodes.by_measure[limit.measure]
        if limit.over == "mean":
            is_broken = bool(limit.shortfall(values.mean()) > 0)
        else:
            is_broken = bool(np.mean(limit.shortfall(values) <= 0) < limit.share)
        if is_broken:
            return f"'{limit.text}'"
    return ""
