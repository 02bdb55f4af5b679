"""The best policy of each start at each size, and the choice among them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from treepolicy.policy import Floats, Ints, TreePolicy
from treepolicy.rollouts.episodes import Episodes
from treepolicy.rollouts.evaluator import Player
from treepolicy.rollouts.racing import paired_gain
from treepolicy.search.distribution import Tuned
from treepolicy.search.episodes import SearchEpisodes
from treepolicy.search.settings import SearchSettings
from treepolicy.search.sizes import Size, Sizes
from treepolicy.verification.requirements.margins import Violation, violation

NEGLIGIBLE = 0.002  # Of the lead.
_GROWN_TERMS, _GROWN_TERMS_AN_OUTPUT = 20, 6
_MOST_EPISODES, _BASELINE_EPISODES = 400, 100
# Among so many, a policy that falls once in ten escapes notice once in a hundred searches.
_EPISODES_THAT_SHOW_A_FALL = 44
_EPISODES_TO_FORGIVE_ONE = 60  # Whoever set a floor may have been spared rare falls by luck.
_FIRST_LOOK, _ERRORS_TO_GIVE_UP = 10, 2.5
_RESERVES = 3


@dataclass(eq=False)
class Entry:
    """`measures` holds the return, the length and each metric of the validation episodes.

    It `has_its_shape` if the settings allow its splits and its features.
    """

    policy: TreePolicy
    start: str
    size: Size
    measures: dict[str, Floats]
    violation: Violation
    has_its_shape: bool
    tuned: Tuned | None = None
    is_cut: bool = False

    @property
    def is_grown(self) -> bool:
        return self.start.startswith("grown")

    @property
    def returns(self) -> Floats:
        return self.measures["return"]

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def tail(self) -> float:
        return _lowest_tenth(self.returns)

    @property
    def length(self) -> float:
        return float(self.measures["length"].mean())

    def reaches(self, bar: float) -> bool:
        return self.mean >= bar and not self.violation.amount


def _lowest_tenth(returns: Floats, forgiven: int = 0) -> float:
    return float(np.sort(returns)[forgiven : forgiven + math.ceil(len(returns) / 10)].mean())


def measures_of(played: Episodes) -> dict[str, Floats]:
    return played.by_measure | {"length": played.lengths.astype(float)}


class Goal(NamedTuple):
    """The bar for the mean, and the smallest entry that reaches it, or else the best."""

    min_return: float
    chosen: Entry


class Archive:
    """Nothing is tuned or raced on its validation episodes, which are the user's own environment's.

    `constant` is the best constant action. `given` sets the goal, unless rules are grown.
    `result` is the chosen policy once it has been tidied. The `reserves` are the last entries that
    kept the limits and lost their place.
    """

    constant: Entry
    random_return: float

    def __init__(self, episodes: SearchEpisodes, settings: SearchSettings) -> None:
        self.episodes, self._constraints = episodes, episodes.constraints
        self.sizes, self.settings = Sizes(settings, episodes), settings
        self._evaluator, kind = episodes.evaluator, episodes.evaluator.backend_kind
        self.has_limits, self.is_batched = bool(episodes.constraints.limits), kind != "single"
        self.budget = self.settings.budget(kind, has_limits=self.has_limits)
        self.given: Entry | None = None
        self.entries: list[Entry] = []
        self.reserves: list[Entry] = []
        self.result: Entry | None = None
        self.count = self.affordable_count(episodes.length)

    @property
    def progress(self) -> float:
        return self.episodes.spent / self.budget

    @property
    def _all_entries(self) -> list[Entry]:
        return list(dict.fromkeys(filter(None, [self.given, *self.entries])))

    def affordable_count(self, length: float) -> int:
        affordable = self.budget / length
        count = max(
            min(affordable / 150, _MOST_EPISODES),
            min(affordable / 30, _MOST_EPISODES, 4_000 / length),  # Short episodes are noisy.
            min(affordable / 12, _EPISODES_THAT_SHOW_A_FALL),
        )
        return self._constraints.enough_episodes(max(round(count), 10))

    def seeds(self, count: int) -> list[int]:
        return self._constraints.seeds(self.episodes.seed, "simplification validation", count)

    def scenarios(self, count: int) -> Ints:
        return np.asarray(np.array(self.seeds(count)) % self._constraints.n_scenarios)

    def entry(self, policy: TreePolicy, start: str, measures: dict[str, Floats]) -> Entry:
        scenarios = self.scenarios(len(measures["return"]))
        breach = violation(self._constraints.limits, measures, scenarios)
        size, is_allowed = self.sizes.of(policy), self.sizes.has_an_allowed_shape(policy)
        return Entry(policy, start, size, measures, breach, is_allowed)

    def _measured(
        self, policy: TreePolicy, known: dict[str, Floats], count: int
    ) -> dict[str, Floats]:
        if (first := len(known.get("return", ()))) >= count:
            return {key: values[:count] for key, values in known.items()}
        whole, seeds = self.episodes.complete(policy), self.seeds(count)[first:]
        played = self._evaluator.play(whole, seeds, fast=self._evaluator.fast_is_exact)
        return {key: np.append(known.get(key, ()), new) for key, new in measures_of(played).items()}

    def sample(self, player: Player) -> Episodes:
        """The first episodes, which are enough for a baseline however long it lasts."""
        evaluator, seeds = self._evaluator, self.seeds(min(self.count, _BASELINE_EPISODES))
        return evaluator.play_within_budget(
            player, seeds, steps=self.budget / 100, fast=evaluator.fast_is_exact
        )

    def completed(self, entry: Entry) -> Entry:
        measures = self._measured(entry.policy, entry.measures, self.count)
        return self.entry(entry.policy, entry.start, measures)

    def validate(self, policy: TreePolicy, start: str) -> Entry:
        return self.entry(policy, start, self._measured(policy, {}, self.count))

    def challenge(self, rival: Entry, policy: TreePolicy, margin: float) -> Entry | None:
        """Its entry, unless the first episodes show that it trails by more than `margin`."""
        measures: dict[str, Floats] = {}
        count = _FIRST_LOOK
        while count < 0.7 * self.count and not rival.violation.amount:
            measures = self._measured(policy, measures, count)
            gain = paired_gain(measures["return"], rival.returns)
            if gain.mean + _ERRORS_TO_GIVE_UP * gain.error < -margin:
                return None
            if self.is_perfect(rival) and gain.mean < -margin:
                return None
            # Better policies may last far longer, and then fewer episodes are affordable.
            affordable = self.affordable_count(float(measures["length"].mean()))
            before = min(self.count, self.affordable_count(rival.length))
            if gain.mean > 0 and affordable < 0.6 * before:
                self.resize(affordable, self.entries)
            count *= 3
        return self.entry(policy, rival.start, self._measured(policy, measures, self.count))

    def file(self, entry: Entry) -> None:
        """It takes its start's place for its size, if it is better than the one that has it."""
        same = [old for old in self.entries if (old.start, old.size) == (entry.start, entry.size)]
        if all(self.merit(entry) > self.merit(old) for old in same):
            self.entries = [old for old in self.entries if old not in same] + [entry]
            safe = [old for old in same if self.has_limits and not old.violation.amount]
            self.reserves = [*self.reserves, *safe][-_RESERVES:]

    def fall_back(self) -> None:
        """The best policy lies at a limit's edge, and more episodes may show it to be beyond."""
        while self.reserves and self.goal().chosen.violation.amount:
            self.file(self.completed(self.reserves.pop()))

    def resize(self, count: int, kept: Iterable[Entry]) -> None:
        """To so many validation episodes, and only these entries."""
        self.count, self.entries = count, list(dict.fromkeys(kept))
        for entry in self._all_entries:
            new = self.completed(entry)
            entry.measures, entry.violation = new.measures, new.violation

    def is_perfect(self, entry: Entry) -> bool:
        return self._evaluator.task.is_perfect(entry.returns) and not entry.violation.amount

    @property
    def lead(self) -> float:
        """Over the best constant action: the scale of every tolerance, which no unit changes."""
        gain = paired_gain(max(self.entries, key=self.merit).returns, self.constant.returns)
        return abs(gain.mean) or float(self.constant.returns.std()) or 1.0

    def is_clear_gain(self, entry: Entry, before: Entry, errors: float = 1.0) -> bool:
        if entry.violation.amount != before.violation.amount:
            return entry.violation.amount < 0.9 * before.violation.amount
        gain = paired_gain(entry.returns, before.returns)
        return gain.mean > max(errors * gain.error, NEGLIGIBLE / 2 * self.lead)

    def merit(self, entry: Entry, price: float = 0.0) -> tuple[float, float]:
        """The limits first, and then the return, less `price` for each doubling of the terms."""
        terms = max(entry.size.terms, self.settings.max_terms or 0)
        return -entry.violation.amount, entry.mean - price * math.log2(1 + terms)

    @property
    def _standard(self) -> Entry | None:
        """The given policy, if the goal is to keep its return."""
        is_asked = self.settings.min_return is not None or self.settings.max_terms is not None
        return None if is_asked or not self.given or self.given.violation.amount else self.given

    def most_terms(self, start: str) -> float:
        """Simplifying never makes a policy larger, unless a goal or a limit needs that. Grown rules
        stay as short as a person would read.
        """
        if self.settings.max_terms is not None:
            return self.settings.max_terms
        if start.startswith("grown") and self.settings.min_return is None:
            n_outputs = self.constant.policy.schema.actions.size
            return self.constant.size.terms + max(_GROWN_TERMS, _GROWN_TERMS_AN_OUTPUT * n_outputs)
        return self._standard.size.terms if self._standard else math.inf

    def keeps_tail(self, entry: Entry, lead: float) -> bool:
        """Whether its worst episodes lose no more than the tolerance against the standard's."""
        if self._standard is None:
            return True
        forgiven = len(entry.returns) // _EPISODES_TO_FORGIVE_ONE
        tail = _lowest_tenth(entry.returns, forgiven)
        return tail >= self._standard.tail - self.settings.tolerance * lead

    def goal(self) -> Goal:
        settings, lead, standard = self.settings, self.lead, self._standard
        slack = settings.tolerance * lead

        def standing(entry: Entry) -> tuple[float, ...]:
            excess = max(entry.size.terms - self.most_terms(entry.start), 0)
            falls = not self.keeps_tail(entry, lead)
            return not entry.has_its_shape, excess, entry.violation.amount, falls

        standings = {entry: standing(entry) for entry in self._all_entries}
        entries = [entry for entry, own in standings.items() if own == min(standings.values())]
        best = max(entries, key=self.merit)
        if settings.min_return is not None:
            bar = settings.min_return
        elif self.is_perfect(best) or settings.polish_only:
            bar = best.mean
        elif settings.max_terms is not None:
            bar = best.mean - NEGLIGIBLE * lead
        elif standard is not None:  # Of what tuning has gained, half is kept.
            bar = standard.mean - slack + max(best.mean - standard.mean, 0) / 2
        else:
            bar = max(entries, key=lambda entry: self.merit(entry, slack)).mean - slack
        reaching = [entry for entry in entries if entry.mean >= bar] or [best]
        return Goal(bar, self.result or min(reaching, key=lambda entry: (entry.size, -entry.mean)))

    def frontier(self, chosen: Entry) -> list[Entry]:
        """Largest first. Among policies with as many splits, more terms must buy more return."""
        ranked = [*sorted(self._all_entries, key=self.merit), chosen]
        at_size = {(entry.size.splits, entry.size.terms): entry for entry in ranked}
        kept: list[Entry] = []
        for _, entry in sorted(at_size.items()):
            is_first = not kept or kept[-1].size.splits < entry.size.splits
            if is_first or entry.mean > kept[-1].mean or entry is chosen:
                kept.append(entry)
        return kept[::-1]
