"""Which round comes next: the start, the parent, the move and its steps."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from treepolicy.search.archive import NEGLIGIBLE, Archive, Entry
from treepolicy.search.starts import MOST_EXCESS

# Shares of the budget: the size comes down to `max_terms`, starts stop competing, polishing ends.
_SIZED, EXPLORED, POLISHED = 0.66, 0.72, 0.92
_TIGHTENING = (0.2, 0.5)  # Between these shares, limits come to rank first.
# Of the lead: what a parent must earn more for twice the terms, or a large tree keeps the budget
# from its students. Grown rules pay next to nothing until `_GROWN`.
PRICE_OF_DOUBLING = 0.02
_FIRST_PRICE_OF_A_BREACH, _SLIGHTEST_BREACH = 0.04, 0.05  # Of the lead.
_TRIES_TO_IMPROVE, _TRIES_TO_SHRINK, _TRIES_TO_POLISH = 7, 4, 2  # In a row, without a gain.
_SHARPNESS = 3.0  # By the end, each start gets e^-3 of the steps of the one ahead of it.
_EFFORT, _MOST_EFFORT = 1.5, 1e3  # After each failure, rounds get so much longer.
# Until this share of the budget, growing comes first: rules are pruned, or get a new start beside
# them, only after so many failures to improve.
_GROWN, _PATIENCE, _TRIES_TO_RESTART = 0.6, 1.5, 2
_CATCHING_UP = 0.15  # Of the gap to the best start.
_SHARE_TO_CATCH_UP = 1 / 3  # Of the steps that are left for exploring.
_SHARE_PRUNED = 0.25
_EPISODES_A_ROUND, _EPISODES_AFTER_A_CUT = 150, 600  # Winning back a cut takes many generations.
MOST_TERMS_TO_GROW = 40
_MOVES = ("grow", "widen", "grow", "polish")
# Of the widest step, in turn. Noise widens the step, and a wide one ends beside a sharp peak.
_STEP_CAPS = (1, 1 / 3, 1 / 9)
# What follows a first move that gained. A proportional loop is offered its integral.
_NEXT = {"gain": "errors", "ratio": "grow", "switch": "grow"}
# First moves that open every term of some kinds of column at once.
FIRST_TERMS = {"errors": ("error", "integral"), "features": ("error", "feature")}


@dataclass
class Start:
    """One line of descent. It repeats a `move` for as long as that gains.

    It has spent `idle_steps` since it last closed much of its gap to the best start, and if it is
    grown, in that round too. If that round was its last, `pace` is what it gained in a step.
    """

    move: str
    turn: int = 0
    idle_steps: int = -1  # So that every start has a round before any has two.
    pace: float = 0.0
    effort: float = 1.0
    failed_to_improve: int = 0
    failed_to_shrink: int = 0
    shrank_last: bool = False


class Job(NamedTuple):
    """To "prune" or "clip" is to try for less at the same return. To "cut" takes `n_terms` away,
    whatever that costs.
    """

    parent: Entry
    move: str
    n_terms: int = 0
    is_last_polish: bool = False

    @property
    def is_shrinking(self) -> bool:
        return self.move in ("prune", "clip")

    @property
    def is_growing(self) -> bool:
        """Until they shrink or get their last polish, grown rules have far to go."""
        settles = self.is_shrinking or self.move == "cut" or self.is_last_polish
        return self.parent.is_grown and not settles


class Schedule:
    def __init__(self, archive: Archive) -> None:
        self.archive, self._settings = archive, archive.settings
        self.starts: dict[str, Start] = {}

    @property
    def strictness(self) -> float:
        """From 0 to 1. A structure that earns more is easier to find first and to mend after."""
        return float(np.interp(self.archive.progress, _TIGHTENING, (0, 1)))

    def _promise(self, entry: Entry) -> float:
        """As a parent: its return, less a price for its size and for any breach."""
        lead, breach = self.archive.lead, entry.violation.amount
        is_early = entry.is_grown and self.archive.progress < _GROWN
        share = NEGLIGIBLE if is_early else PRICE_OF_DOUBLING
        mean = self.archive.merit(entry, share * lead)[1]
        price = lead * math.pow(_FIRST_PRICE_OF_A_BREACH, 1 - self.strictness)
        return mean - price * (_SLIGHTEST_BREACH + math.log1p(breach) if breach else 0)

    def _entries(self, start: str | None = None) -> list[Entry]:
        """Those that may be parents: of one start, or of any."""
        names = self.starts if start is None else [start]
        return [one for one in self.archive.entries if one.start in names and one.has_its_shape]

    def _parent(self, entries: list[Entry], most_terms: float = math.inf) -> Entry | None:
        fitting = (entry for entry in entries if entry.size.terms <= most_terms)
        return max(fitting, key=self._promise, default=None)

    def _leaders(self) -> list[Entry]:
        """The best parent of each start, the best first."""
        parents = filter(None, (self._parent(self._entries(name)) for name in self.starts))
        return sorted(parents, key=self._promise, reverse=True)

    def needs_new_start(self, job: Job) -> bool:
        """Whether this job found the best grown rules stuck, with time left to outgrow them."""
        name = job.parent.start
        is_stuck = self.starts[name].failed_to_improve >= _TRIES_TO_RESTART and not job.is_shrinking
        is_best = job.parent.is_grown and name == self._leaders()[0].start
        return is_stuck and is_best and self.archive.progress < _GROWN

    def exploring_job(self, until: float) -> Job | None:
        """The start that is furthest behind its share of the idle steps goes next."""
        leaders, progress = self._leaders(), self.archive.progress
        # If every start stalls before the size has come down, it comes down at once.
        for sized in (progress, 1.0) if progress < until else ():
            jobs = [self._job(leader.start, sized) for leader in leaders]
            if any(jobs) and not self._is_settled(leaders, jobs):
                steps = [self._idle_steps(leader, leaders[0]) for leader in leaders]
                spent = steps * np.exp(_SHARPNESS * progress * np.arange(len(leaders)))
                ordered: list[Job | None] = [jobs[rank] for rank in spent.argsort(kind="stable")]
                return next(filter(None, ordered))
        # A size that was asked for is met even without a budget.
        return self._cut_to_size(leaders[0].start, 1.0) if leaders and until >= EXPLORED else None

    def _idle_steps(self, entry: Entry, best: Entry) -> int:
        """None count against a start that, at its pace, catches up while there is time."""
        start, archive = self.starts[entry.start], self.archive
        reach = start.pace * _SHARE_TO_CATCH_UP * (EXPLORED - archive.progress) * archive.budget
        return 0 if reach > self._promise(best) - self._promise(entry) else start.idle_steps

    def _is_settled(self, leaders: list[Entry], jobs: list[Job | None]) -> bool:
        """The chosen start and those ahead of it have stalled; if grown, another agrees."""
        archive, ranked = self.archive, [leader.start for leader in leaders]
        chosen = archive.goal().chosen
        if chosen.start not in ranked or any(jobs[: ranked.index(chosen.start) + 1]):
            return False
        if archive.given or archive.is_perfect(chosen):
            return True
        return self.starts_agree(max(self._settings.tolerance, NEGLIGIBLE))

    def starts_agree(self, share: float) -> bool:
        """Whether two have come within this share of the lead of the chosen policy."""
        archive, chosen = self.archive, self.archive.goal().chosen
        near = {
            one.start for one in self._entries() if one.reaches(chosen.mean - share * archive.lead)
        }
        return len(near) > 1 and archive.is_clear_gain(chosen, archive.constant)

    def _most_terms(self, start: str, progress: float) -> float:
        if (most := self._settings.max_terms) is None:
            return self.archive.most_terms(start)
        return math.floor(most * math.pow(MOST_EXCESS, max(1 - progress / _SIZED, 0)))

    def _job(self, start: str, progress: float) -> Job | None:
        """Improving and shrinking take turns, but the one that has failed less goes first."""
        if job := self._cut_to_size(start, progress):
            return job
        own, is_early = self.starts[start], start.startswith("grown") and progress < _GROWN
        patience = _PATIENCE if is_early else 0
        jobs = {
            (own.failed_to_improve, not own.shrank_last): self._improving(start, progress),
            (own.failed_to_shrink + patience, own.shrank_last): self._shrinking(start),
            (1, 0.5): self._along_the_frontier(start),
        }
        return next((jobs[order] for order in sorted(jobs) if jobs[order]), None)

    def _cut_to_size(self, start: str, progress: float) -> Job | None:
        most, entries = self._most_terms(start, progress), self._entries(start)
        fitting = self._parent(entries, most)
        larger = self._parent([one for one in entries if one.size.terms > most and not one.is_cut])
        if not larger or (fitting and self.archive.merit(larger) <= self.archive.merit(fitting)):
            return None
        return Job(larger, "cut", int(larger.size.terms - most))

    def _improving(self, start: str, progress: float) -> Job | None:
        archive, own, tries = self.archive, self.starts[start], _TRIES_TO_IMPROVE
        if not (parent := self._parent(self._entries(start), self._most_terms(start, progress))):
            return None
        if archive.is_perfect(chosen := archive.goal().chosen):  # Only a smaller student can win.
            tries = bool(archive.given and parent.size < chosen.size)
        is_fixed = self._settings.polish_only or parent.size.terms > MOST_TERMS_TO_GROW
        job = Job(parent, "polish" if is_fixed else own.move)
        return job if own.failed_to_improve < tries else None

    def _shrinking(self, start: str) -> Job | None:
        archive, settings = self.archive, self._settings
        failures = self.starts[start].failed_to_shrink
        bar, chosen = archive.goal()
        good = [one for one in self._entries(start) if one is chosen or one.reaches(bar)]
        if settings.polish_only or chosen.violation.amount or not good:
            return None
        parent = min(good, key=lambda entry: entry.size)
        if parent.size.terms > (settings.max_terms or math.inf):  # Cuts will see to that.
            return None
        is_quick = archive.is_perfect(chosen) or settings.max_terms is not None
        tries = min(_TRIES_TO_SHRINK // (1 + is_quick), parent.policy.n_terms - 1)
        if parent.size.has_tanh and failures == min(max(tries, 0), 1):
            return Job(parent, "clip")
        n_terms = max(round(_SHARE_PRUNED * parent.policy.n_terms / 2**failures), 1)
        return Job(parent, "prune", n_terms) if failures < tries else None

    def _along_the_frontier(self, start: str) -> Job | None:
        least = min(self._entries(start), key=lambda entry: entry.size)
        if not self._settings.frontier or least.policy.n_terms < 2 or least.is_cut:
            return None
        return Job(least, "cut", math.ceil(_SHARE_PRUNED * least.policy.n_terms))

    def confirm(self) -> None:
        """Those near the goal were picked for doing well on these episodes, so they play more."""
        archive = self.archive
        chosen, spare = archive.goal().chosen, (POLISHED - archive.progress) * archive.budget
        if self._settings.frontier or spare <= 0:
            return
        fitting = [
            one for one in archive.entries if one.size.terms <= archive.most_terms(one.start)
        ]
        smaller = [one for one in fitting if one.size < chosen.size]
        larger = [one for one in fitting if one.size > chosen.size]
        kept = [chosen, self._parent([one for one in self._entries() if one in fitting]) or chosen]
        kept += sorted(smaller, key=archive.merit)[-1:]
        kept += sorted(larger, key=lambda entry: (-entry.mean, entry.size))[:1]
        affordable = int(spare / 2 / chosen.length / (len(set(kept)) + 1))
        most = archive.count * (3 if archive.has_limits else 1)
        archive.resize(archive.count + min(affordable, most), kept)
        for start in self.starts.values():
            start.failed_to_improve, start.effort, start.turn = 0, _MOST_EFFORT, 0

    def polishing_job(self) -> Job | None:
        """On the chosen policy, or on a smaller one that is nearly as good."""
        archive = self.archive
        chosen = archive.goal().chosen
        parent = self._parent(self._entries(), chosen.size.terms) or chosen
        tries = _TRIES_TO_IMPROVE if parent.violation.amount else _TRIES_TO_POLISH
        failures = self.starts.setdefault(parent.start, Start("polish")).failed_to_improve
        is_over = archive.progress >= POLISHED or archive.is_perfect(chosen) or failures >= tries
        return None if is_over else Job(parent, "polish", is_last_polish=True)

    def steps_of(self, job: Job) -> float:
        """Few at first, and never so few that tuning gets nowhere or validation costs more."""
        archive, length = self.archive, job.parent.length
        budget, effort = archive.budget, self.starts[job.parent.start].effort
        episodes = _EPISODES_A_ROUND if self._settings.max_terms is None else _EPISODES_AFTER_A_CUT
        least = min(max(episodes, 1.5 * archive.count) * length, budget / 12)
        if archive.is_batched:
            least = max(least, min(3_000 * length, budget / 40))
        first = max(min(budget / 100, 1_000 * length), least)
        steps = first * (math.sqrt(effort) if job.is_shrinking else effort)
        spare = (POLISHED + 0.03 - archive.progress) * budget
        most = max(budget / (25 if archive.progress < EXPLORED else 10), least)
        return max(min(steps, most, spare), 0)

    def step_cap_of(self, job: Job) -> float:
        """Grown rules change it after each failure to improve."""
        turn = self.starts[job.parent.start].turn * job.parent.is_grown
        return _STEP_CAPS[turn % len(_STEP_CAPS)] if job.parent.policy.n_terms else 1

    def record(self, job: Job, child: Entry | None, steps: int) -> None:
        archive, parent, start = self.archive, job.parent, self.starts[job.parent.start]
        start.idle_steps, start.shrank_last = start.idle_steps + steps, job.is_shrinking
        start.pace = 0.0
        if job.move == "cut":
            parent.is_cut, start.failed_to_improve = True, 0
            for larger in () if self._settings.max_terms is None else self._entries(parent.start):
                larger.is_cut |= larger.size > parent.size  # No budget is left for going back.
        elif job.is_shrinking:
            holds = child and child.size < parent.size and child.reaches(archive.goal().min_return)
            start.failed_to_shrink = 0 if holds else start.failed_to_shrink + 1
        elif child and self._is_progress(child, parent):
            gap = self._promise(self._leaders()[0]) - self._promise(parent)
            if (gain := self._promise(child) - self._promise(parent)) >= _CATCHING_UP * gap:
                start.idle_steps, start.pace = steps * parent.is_grown, gain / steps
            start.failed_to_improve = 0
            start.failed_to_shrink *= child.size <= parent.size
            start.move = start.move if job.move in _MOVES else _NEXT.get(job.move, "polish")
        else:
            start.failed_to_improve, start.turn = start.failed_to_improve + 1, start.turn + 1
            start.effort = min(start.effort * _EFFORT, _MOST_EFFORT)
            start.move = _MOVES[start.turn % len(_MOVES)] if parent.policy.n_terms else "grow"

    def _is_progress(self, child: Entry, parent: Entry) -> bool:
        is_clear = child.violation != parent.violation or self.archive.is_clear_gain(child, parent)
        return is_clear and self._promise(child) > self._promise(parent)
