"""A whole stress test, and what it found."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from treepolicy.environments.task import Task
from treepolicy.errors import ExitCode
from treepolicy.language import format_number
from treepolicy.language.conditions import ALWAYS
from treepolicy.policy import Controller, TreePolicy
from treepolicy.progress import progress
from treepolicy.rollouts.constraints import Constraints
from treepolicy.rollouts.episodes import Episodes, Recording
from treepolicy.rollouts.evaluator import HERE, Evaluator, Resources, as_controller
from treepolicy.rollouts.stress.widening import Widening, widenings
from treepolicy.rollouts.stress.worst_cases import LOWEST_RETURN, WorstCaseSearch
from treepolicy.rollouts.summaries import Cell, Table
from treepolicy.verification.proofs.breaches import breaches
from treepolicy.verification.proofs.claims import Claim
from treepolicy.verification.proofs.proving import prove
from treepolicy.verification.requirements.evidence import HEADLINES, IS_MET, Evidence, Status
from treepolicy.verification.requirements.limits import Limit
from treepolicy.verification.requirements.reading import Requirements
from treepolicy.verification.requirements.scenarios import RESET_SEEDS, Scenario, scenario_at

# Without a budget, the search ends at whichever comes first.
DEFAULT_STEPS, DEFAULT_EPISODES = 300_000, 3_000
_SHARE_FOR_WIDENING = 0.25

# The command that replays a reset seed in the scenario of these `--vary` words.
Replay = Callable[[int, list[str]], str]


@dataclass(frozen=True)
class WorstCase:
    """The worst episode found for a limit. A negative `margin` is how far it goes beyond it.

    `status` is the limit's. That of a mean or a share rests on `evidence`, the random episodes of
    its worst scenario.
    """

    limit: Limit
    value: float
    seed: int
    scenario: Scenario
    command: str
    status: Status
    evidence: Evidence | None

    @property
    def margin(self) -> float:
        return min(self.value - self.limit.low, self.limit.high - self.value)

    @property
    def answer(self) -> str:
        worst = self.limit.written(self.value)
        if self.limit is LOWEST_RETURN:
            return worst
        side = "beyond it by" if self.limit.shortfall(self.value) > 0 else "a margin of"
        episode = f"worst episode has {worst}, {side} {format_number(abs(self.margin), 3)}."
        bound = f"{self.evidence.bound}. The" if self.evidence else "the"
        return f"{HEADLINES[self.status]}: {bound} {episode}"

    def to_dict(self) -> dict[str, Any]:
        is_limit = self.limit is not LOWEST_RETURN
        return {
            "limit": self.limit.text if is_limit else None,
            "measure": self.limit.measure,
            "met": IS_MET[self.status] if is_limit else None,
            "value": self.value,
            "margin": self.margin if is_limit else None,
            "seed": self.seed,
            "scenario": self.scenario.name,
            "values": {f.label: f.redacted(value) for f, value in self.scenario.values.items()},
            "command": self.command,
        }


@dataclass(frozen=True)
class StressedClaim:
    """It is met if it is proved, and no step that was played broke it."""

    claim: str
    status: Status
    answer: str


@dataclass(frozen=True)
class Stress:
    """`idle_guards` names the claims whose guards never had to act, so that nothing tested them."""

    worst: tuple[WorstCase, ...]
    widening: tuple[Widening, ...]
    claims: tuple[StressedClaim, ...]
    idle_guards: tuple[str, ...]
    episodes: int
    env_steps: int

    @property
    def requirements_met(self) -> bool | None:
        """None if something is undecided, or nothing is required."""
        statuses = set(self._statuses.values())
        return False if "broken" in statuses else statuses == {"met"} or None

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.of(self.requirements_met) if self._statuses else ExitCode.OK

    @property
    def headline(self) -> str:
        played = f"{self.episodes:,} episodes of stress"
        if not self._statuses:
            return f"There is no claim or limit to judge in {played}."
        if self.requirements_met:
            return f"Requirements met in {played}."
        worst = "broken" if self.requirements_met is False else "undecided"
        texts = "; ".join(text for text, status in self._statuses.items() if status == worst)
        if worst == "broken":
            return f"Requirements NOT met in {played}. In the way: {texts}"
        return f"Undecided after {played}: {texts}"

    def tables(self) -> list[Table]:
        worst = [
            [
                Cell(one.limit.text),
                Cell(one.answer, is_notable=one.status != "met"),
                Cell(f"seed {one.seed}", one.scenario.name),
                Cell(one.command),
            ]
            for one in self.worst
        ]
        wider = [[Cell(str(part)) for part in (w.range, w.low, w.high)] for w in self.widening]
        tables = [
            Table("The worst episodes", ["limit", "result", "episode", "replay"], worst),
            Table("How far each range can widen", ["range", "down to", "up to"], wider),
            Table("Guards that never acted", ["claim"], [[Cell(one)] for one in self.idle_guards]),
        ]
        return [table for table in tables if table.rows]

    def to_dict(self) -> dict[str, Any]:
        return {
            "requirements_met": self.requirements_met,
            "worst": [one.to_dict() for one in self.worst],
            "widening": [one.to_dict() for one in self.widening],
            "claims": [vars(one) for one in self.claims],
            "idle_guards": list(self.idle_guards),
            "episodes": self.episodes,
            "env_steps": self.env_steps,
        }

    def __repr__(self) -> str:
        blocks = [[one.claim, one.answer] for one in self.claims]
        for one in self.worst:
            where = ", ".join(filter(None, [f"Seed {one.seed}", one.scenario.name]))
            is_shown = one.command and (one.status != "met" or one.limit is LOWEST_RETURN)
            blocks.append([one.limit.text, one.answer, where, *[one.command] * bool(is_shown)])
        blocks += [
            [f"vary {one.range}", f"Can widen down to {one.low}", f"Can widen up to {one.high}"]
            for one in self.widening
        ]
        if self.idle_guards:
            blocks.append(
                ["Guards that never acted, so that no episode tested them:", *self.idle_guards]
            )
        return "\n".join([*map("\n    ".join, blocks), self.headline])

    @property
    def _statuses(self) -> dict[str, Status]:
        limits = {
            one.limit.text: one.status for one in self.worst if one.limit is not LOWEST_RETURN
        }
        return {one.claim: one.status for one in self.claims} | limits


def stress_test(
    player: Controller | TreePolicy,
    task: Task,
    requirements: Requirements,
    *,
    steps: int | None = None,
    seed: int = 0,
    resources: Resources = HERE,
    quiet: bool = False,
    replay: Replay = lambda seed, vary: "",
) -> Stress:
    """The player plays as it is, with no guard added. `steps` is the budget for everything."""
    controller, budget = as_controller(player), steps or DEFAULT_STEPS
    most_episodes = math.inf if steps else DEFAULT_EPISODES
    watch = _ClaimWatch(
        requirements.claims, controller.policy, task, replay, requirements.scenarios
    )
    recording = Recording(visits=bool(requirements.claims), steps=bool(requirements.claims))

    def evaluator_of(asked: Requirements, resources: Resources) -> Evaluator:
        return Evaluator(task, resources, Constraints(asked, task.schema, guarded=False))

    with (
        evaluator_of(requirements, resources) as evaluator,
        progress("Stressing", budget, quiet=quiet) as advance,
    ):

        def on_episodes(episodes: Episodes) -> None:
            evaluator.constraints.check_reported(episodes, task)
            watch.add(episodes)

        def play_widened(scenarios: list[Scenario], seeds: list[int]) -> Episodes | None:
            if evaluator.steps + len(seeds) * evaluator.longest_episode > budget:
                return None
            with evaluator_of(replace(requirements, scenarios=tuple(scenarios)), HERE) as other:
                return evaluator.count(other.play(controller, seeds))

        evaluator.on_episodes = lambda: advance(evaluator.steps)
        search = WorstCaseSearch(controller, evaluator, seed, recording, on_episodes)
        has_ranges = requirements.limits and any(one.ranges for one in requirements.scenarios)
        search.run(budget * (1 - _SHARE_FOR_WIDENING * bool(has_ranges)), most_episodes)
        if any(_worst_case(search, limit, replay).status != "met" for limit in requirements.limits):
            has_ranges = False  # No range can widen, so the search goes on.
            search.run(budget - evaluator.steps, most_episodes)
        widening = widenings(search, play_widened) if has_ranges else ()
    worst = tuple(_worst_case(search, limit, replay) for limit in search.limits)
    return Stress(worst, widening, watch.claims(), watch.idle(), len(search.seeds), evaluator.steps)


def _worst_case(search: WorstCaseSearch, limit: Limit, replay: Replay) -> WorstCase:
    scenarios, seeds, values = (
        search.scenarios,
        np.array(search.seeds),
        search.measures[limit.measure],
    )
    counted = np.array(search.is_random) | limit.is_on_every_episode
    each = [
        Evidence.of(limit, values[here], seeds[here] % RESET_SEEDS, scenario.name)
        for index, scenario in enumerate(scenarios)
        if (here := counted & (seeds % len(scenarios) == index)).any()
    ]
    order = ["met", "undecided", "broken"]
    evidence = max(
        each,
        key=lambda one: (order.index(one.status), one.n_broken, float(limit.shortfall(one.mean))),
    )
    status = "undecided" if evidence.is_met and len(each) < len(scenarios) else evidence.status
    episode = search.ranked(limit)[0]
    scenario, seed = (
        scenario_at(scenarios, search.seeds[episode]),
        search.seeds[episode] % RESET_SEEDS,
    )
    shown = None if limit.is_on_every_episode else evidence
    return WorstCase(
        limit, float(values[episode]), seed, scenario, replay(seed, scenario.vary), status, shown
    )


class _ClaimWatch:
    """Follows the claims through the episodes, whose steps need not be kept."""

    def __init__(
        self,
        claims: tuple[Claim, ...],
        policy: TreePolicy | None,
        task: Task,
        replay: Replay,
        scenarios: tuple[Scenario, ...],
    ) -> None:
        self._claims, self._policy, self._task = claims, policy, task
        self._replay, self._scenarios = replay, scenarios
        self._broken_at: dict[Claim, int] = {}
        self._applied: set[Claim] = set()
        self._yes_visits = Counter[str]()

    def add(self, episodes: Episodes) -> None:
        if not self._claims:
            return
        inputs = self._task.schema.flatten_batch(episodes.observations)
        seeds, steps = (
            np.repeat(episodes.seeds, episodes.lengths),
            (inputs, episodes.actions, episodes.lengths),
        )
        for claim in self._claims:
            if (broken := breaches(claim, *steps, episodes.masks)).any():
                self._broken_at.setdefault(claim, int(seeds[broken][0]))
            if (
                claim not in self._applied
                and breaches(replace(claim, then=ALWAYS.negated()), *steps).any()
            ):
                self._applied.add(claim)
        if self._policy is not None and episodes.visits is not None:
            parts = self._policy.subpolicies
            notes = (part.notes.get(split, "") for part in parts for split in range(part.n_splits))
            for note, (_, yes) in zip(notes, episodes.visits.tolist(), strict=True):
                self._yes_visits.update(dict.fromkeys(note.splitlines(), yes))

    def idle(self) -> tuple[str, ...]:
        """A claim that always applies acts where a split under its name says yes."""
        return tuple(
            claim.name
            for claim in self._claims
            if claim not in self._applied
            or (claim.when == ALWAYS and self._yes_visits.get(claim.name) == 0)
        )

    def claims(self) -> tuple[StressedClaim, ...]:
        return tuple(StressedClaim(claim.text, *self._judged(claim)) for claim in self._claims)

    def _judged(self, claim: Claim) -> tuple[Status, str]:
        if (seed := self._broken_at.get(claim)) is not None:
            scenario, seed = scenario_at(self._scenarios, seed), seed % RESET_SEEDS
            where = ", ".join(filter(None, [f"seed {seed}", scenario.name]))
            return "broken", f"Broken at {where}. {self._replay(seed, scenario.vary)}".strip()
        if self._policy is None:
            return "undecided", "No step broke it, but only rules can be proved."
        verdict = prove(self._policy, claim)
        failure: Status = "undecided" if verdict.status == "undecided" else "broken"
        return "met" if verdict.is_kept else failure, verdict.answer
