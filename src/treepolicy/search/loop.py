"""The search as one loop: pick a start, a parent and a move; tune the child; validate; file it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from treepolicy.rollouts.stress import worst_seeds
from treepolicy.search.archive import NEGLIGIBLE, Archive, Entry
from treepolicy.search.distribution import PolicyDistribution
from treepolicy.search.episodes import SearchEpisodes
from treepolicy.search.fitness import Fitness
from treepolicy.search.parameters import ParameterSpace
from treepolicy.search.rounds import Rounds
from treepolicy.search.signals import Candidates
from treepolicy.search.starts import MOST_EXCESS

# Shares of the budget: the size comes down to `max_terms`, starts stop competing, polishing ends.
SIZED, EXPLORED, POLISHED = 0.55, 0.72, 0.92
_PATIENCE = {"improve": 7, "shrink": 4}  # Rounds in a row without a gain.
_PRICE_OF_DOUBLING = 0.02  # Of the lead: what a parent with twice the terms must earn more.
_TIGHTENING = (0.2, 0.5)  # Between these shares of the budget, limits come to rank first.
_FIRST_PRICE_OF_A_BREACH, _SLIGHTEST_BREACH = 0.04, 0.05  # Of the lead.
_SHARPNESS = 3.0  # By the end, each start gets e^-3 of the steps of the one ahead of it.
_EFFORT = 1.5  # After each failure, rounds get so much longer.
_SHARE_PRUNED = 0.25
_MOST_TERMS_TO_GROW = 40
_MOVES = ("grow", "widen", "grow", "polish")
_FIRST_TERMS = {"errors": ("error", "integral"), "features": ("error", "feature")}


@dataclass
class Start:
    """One line of descent. It repeats a `move` for as long as that gains."""

    move: str
    turn: int = 0
    steps: int = 0
    effort: float = 1.0
    failed_to_improve: int = 0
    failed_to_shrink: int = 0
    shrank_last: bool = False


class Job(NamedTuple):
    """`n_terms` is how many a job that prunes takes away."""

    parent: Entry
    move: str
    n_terms: int = 0


class Loop:
    def __init__(
        self,
        archive: Archive,
        episodes: SearchEpisodes,
        candidates: Candidates,
        budget: int,
        space: ParameterSpace | None,
    ) -> None:
        self._archive, self._episodes, self._candidates = archive, episodes, candidates
        self._settings, self._budget, self._space = archive.settings, budget, space
        self.starts: dict[str, Start] = {}
        self.number = 0

    @property
    def progress(self) -> float:
        return self._episodes.spent / self._budget

    def explore(self, until: float) -> Iterator[None]:
        """Rounds among all starts, until they stall or this share of the budget is spent."""
        while job := self._next_job(until):
            self._run(job)
            yield

    def confirm(self) -> None:
        """Those near the goal were picked for doing well on these episodes, so they play more."""
        archive = self._archive
        chosen = archive.goal().chosen
        if self._settings.frontier or self.progress >= POLISHED:
            return
        kept = [chosen, self._parent(archive.entries, archive.most_terms) or chosen]
        smaller = [entry for entry in archive.entries if entry.size < chosen.size]
        larger = [
            e
            for e in archive.entries
            if chosen.size < e.size and e.size.terms <= archive.most_terms
        ]
        kept += sorted(smaller, key=archive.merit)[-1:]
        kept += sorted(larger, key=lambda entry: (-archive.merit(entry)[1], entry.size))[:1]
        affordable = (
            (POLISHED - self.progress) * self._budget / 2 / chosen.length / (len(set(kept)) + 1)
        )
        most = archive.count * (3 if self._episodes.constraints.limits else 1)
        archive.resize(archive.count + min(int(affordable), most), kept)
        for start in self.starts.values():
            start.failed_to_improve, start.effort = 0, math.inf

    def polish(self) -> Iterator[None]:
        """The last rounds, on the chosen policy or on a smaller one that is nearly as good."""
        archive = self._archive
        while self.progress < POLISHED and not archive.is_perfect(chosen := archive.goal().chosen):
            parent = self._parent(archive.entries, chosen.size.terms) or chosen
            patience = _PATIENCE["improve"] if parent.violation.amount else 2
            if self.starts[parent.start].failed_to_improve >= patience:
                return
            self._run(Job(parent, "polish"))
            yield

    @property
    def _strictness(self) -> float:
        """From 0 to 1. A structure that earns more is easier to find first and to mend after."""
        return float(np.interp(self.progress, _TIGHTENING, (0, 1)))

    def _merit(self, entry: Entry) -> float:
        """As a parent: its return, less a price for its size and for any breach."""
        lead, breach = self._archive.lead, entry.violation.amount
        mean = self._archive.merit(entry, _PRICE_OF_DOUBLING * lead)[1]
        price = lead * _FIRST_PRICE_OF_A_BREACH ** (1 - self._strictness)
        return mean - price * (_SLIGHTEST_BREACH + math.log1p(breach) if breach else 0)

    def _parent(self, entries: list[Entry], most_terms: float) -> Entry | None:
        archive = self._archive
        fitting = (
            entry
            for entry in entries
            if entry.size.terms <= most_terms
            and entry.start in self.starts
            and archive.sizes.has_an_allowed_shape(entry.policy)
        )
        return max(fitting, key=self._merit, default=None)

    def _next_job(self, until: float) -> Job | None:
        """The start that is furthest behind its share of the steps goes next."""
        archive = self._archive
        by_start = {name: [e for e in archive.entries if e.start == name] for name in self.starts}
        tops = {name: top for name, own in by_start.items() if (top := self._parent(own, math.inf))}
        ranked = sorted(tops, key=lambda name: self._merit(tops[name]), reverse=True)
        for progress in (self.progress, 1.0) if self.progress < until else ():
            jobs = {name: self._job(name, by_start[name], progress) for name in ranked}
            if not any(jobs.values()) or self._is_settled(ranked, jobs, tops):
                continue
            behind = {
                name: self.starts[name].steps * math.exp(_SHARPNESS * self.progress * rank)
                for rank, name in enumerate(ranked)
                if jobs[name]
            }
            return jobs[min(behind, key=behind.__getitem__)]
        # A size that was asked for is met even without a budget.
        return self._cut_to_size(by_start[ranked[0]], 1.0) if ranked and until >= EXPLORED else None

    def _is_settled(
        self, ranked: list[str], jobs: dict[str, Job | None], tops: dict[str, Entry]
    ) -> bool:
        """The chosen start and those ahead of it have stalled; if grown, another agrees."""
        archive = self._archive
        chosen = archive.goal().chosen
        if chosen.start not in ranked or any(
            map(jobs.get, ranked[: ranked.index(chosen.start) + 1])
        ):
            return False
        if archive.given or archive.is_perfect(chosen):
            return True
        floor = chosen.mean - max(self._settings.tolerance, NEGLIGIBLE) * archive.lead
        agreeing = [top for top in tops.values() if top.mean >= floor and not top.violation.amount]
        return len(agreeing) > 1 and archive.is_clear_gain(chosen, archive.constant)

    def _ceiling(self, progress: float) -> float:
        if (most := self._settings.max_terms) is None:
            return self._archive.most_terms
        return math.floor(most * math.pow(MOST_EXCESS, max(1 - progress / SIZED, 0)))

    def _cut_to_size(self, entries: list[Entry], progress: float) -> Job | None:
        archive, ceiling = self._archive, self._ceiling(progress)
        parent = self._parent(entries, ceiling)
        larger = [e for e in entries if e.size.terms > ceiling and not e.is_pruned]
        best = self._parent(larger, math.inf)
        if (
            self._settings.max_terms is None
            or not best
            or (parent and archive.merit(parent) >= archive.merit(best))
        ):
            return None
        return Job(best, "cut", int(best.size.terms - ceiling))

    def _job(self, name: str, entries: list[Entry], progress: float) -> Job | None:
        archive, settings, start = self._archive, self._settings, self.starts[name]
        if job := self._cut_to_size(entries, progress):
            return job
        (bar, chosen), jobs = archive.goal(), {}
        is_perfect = archive.is_perfect(chosen)
        parent = self._parent(entries, self._ceiling(progress))
        may_win = parent and (not is_perfect or (archive.given and parent.size < chosen.size))
        if (
            parent
            and may_win
            and start.failed_to_improve < (1 if is_perfect else _PATIENCE["improve"])
        ):
            is_fixed = settings.polish_only or parent.size.terms > _MOST_TERMS_TO_GROW
            jobs[start.failed_to_improve, not start.shrank_last, 0] = Job(
                parent, "polish" if is_fixed else start.move
            )
        shapely = [e for e in entries if archive.sizes.has_an_allowed_shape(e.policy)]
        good = [
            e for e in shapely if e is chosen or (e.mean >= bar and e.violation <= chosen.violation)
        ]
        smallest = min(good, key=lambda entry: entry.size, default=None)
        if settings.polish_only or not smallest or chosen.violation.amount:
            return jobs[min(jobs)] if jobs else None
        failures = start.failed_to_shrink
        if smallest.size.has_tanh and failures == 1:
            jobs[failures, start.shrank_last, 1] = Job(smallest, "clip")
        elif failures < min(
            2 if is_perfect or settings.max_terms else _PATIENCE["shrink"],
            smallest.policy.n_terms - 1,
        ):
            n_terms = max(round(_SHARE_PRUNED * smallest.policy.n_terms / 2**failures), 1)
            jobs[failures, start.shrank_last, 1] = Job(smallest, "prune", n_terms)
        least = min(shapely, key=lambda entry: entry.size)
        if settings.frontier and least.policy.n_terms > 1 and not least.is_pruned:
            jobs[1, False, 2] = Job(least, "cut", math.ceil(_SHARE_PRUNED * least.policy.n_terms))
        return jobs[min(jobs)] if jobs else None

    def _steps_of_a_round(self, effort: float, length: float) -> float:
        """Short at first, and never so short that tuning gets nowhere."""
        budget = self._budget
        is_batched = self._episodes.evaluator.backend_kind != "single"
        least = min(max(150, 1.5 * self._archive.count) * length, budget / 12)
        least = max(least, min(3_000 * length, budget / 50) * is_batched)
        first = max(min(budget / 100, 1_000 * length), least)
        spare = (POLISHED + 0.03) * budget - self._episodes.spent
        return max(min(first * effort, max(budget / 25, least), spare), 0)

    def _run(self, job: Job) -> None:
        archive, episodes, parent = self._archive, self._episodes, job.parent
        start, before, lead = self.starts[parent.start], episodes.spent, archive.lead
        self.number += 1
        episodes.begin(f"round {self.number}")
        effort = math.sqrt(start.effort) if job.move == "prune" else start.effort
        episodes.length, steps = parent.length, self._steps_of_a_round(effort, parent.length)
        scenarios = archive.scenarios(len(parent.returns))
        episodes.fitness = Fitness(
            episodes.constraints.limits,
            parent.policy,
            parent.measures,
            scenarios,
            lead,
            self._strictness,
        )
        whole, seed = episodes.complete(parent.policy), int(episodes.rng.integers(2**32))
        episodes.worst_seeds = worst_seeds(whole, episodes.evaluator, int(steps / 4), seed)
        is_shrinking = job.move in ("prune", "cut", "clip")
        afresh = not is_shrinking and start.failed_to_improve > 0
        rounds = Rounds(parent, archive, episodes, self._candidates, steps=steps, afresh=afresh)
        child = None
        if found := self._child(rounds, job, start):
            margin = math.inf if job.move == "cut" else 0.0
            if job.move in ("prune", "clip") and not archive.is_perfect(parent):
                margin = max(2 * _PRICE_OF_DOUBLING * lead, parent.mean - archive.goal().min_return)
            if (policy := found.policy) != parent.policy and (
                child := archive.challenge(parent, policy, margin)
            ):
                child.tuned = found.tuned
                archive.file(child)
        self._learn_from(job, start, child)
        start.steps += episodes.spent - before

    def _child(self, rounds: Rounds, job: Job, start: Start) -> PolicyDistribution | None:
        if self._space is not None:
            return rounds.polish_within(self._space)
        if job.move in _FIRST_TERMS:
            return rounds.widen(_FIRST_TERMS[job.move], _MOST_TERMS_TO_GROW)
        if job.n_terms:
            skipped = start.failed_to_shrink if job.move == "prune" and job.n_terms == 1 else 0
            return rounds.prune(job.n_terms, min(skipped, int(self._episodes.rng.integers(3))))
        moves = {
            "grow": rounds.grow,
            "widen": rounds.widen,
            "polish": rounds.polish,
            "clip": rounds.clip,
        }
        return moves[job.move]()

    def _learn_from(self, job: Job, start: Start, child: Entry | None) -> None:
        archive, parent = self._archive, job.parent
        start.shrank_last = job.move in ("prune", "clip")
        if job.move == "cut":
            parent.is_pruned = True
            start.failed_to_improve = 0
        elif start.shrank_last:
            bar, chosen = archive.goal()
            holds = (
                child
                and child.size < parent.size
                and child.mean >= bar
                and child.violation <= chosen.violation
            )
            start.failed_to_shrink = 0 if holds else start.failed_to_shrink + 1
        elif (
            child
            and (child.violation != parent.violation or archive.is_clear_gain(child, parent))
            and self._merit(child) > self._merit(parent)
        ):
            start.failed_to_improve = 0
            start.failed_to_shrink *= child.size <= parent.size
            start.move = "polish" if job.move in _FIRST_TERMS else start.move
        else:
            start.failed_to_improve += 1
            start.effort = float(np.minimum(start.effort * _EFFORT, 1e6))
            start.turn += 1
            start.move = _MOVES[start.turn % len(_MOVES)] if parent.policy.n_terms else "grow"
