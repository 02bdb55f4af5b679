"""A whole stress test, and what it found."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from treepolicy.environments.task import Task
from treepolicy.errors import ExitCode, InputError
from treepolicy.language import format_number
from treepolicy.language.conditions import ALWAYS
from treepolicy.phrasing import counted
from treepolicy.policy import Controller, TreePolicy
from treepolicy.printing import Cell, TextTable
from treepolicy.progress import progress
from treepolicy.rollouts.compliance import Compliance
from treepolicy.rollouts.constraints import Constraints
from treepolicy.rollouts.episodes import Episodes, Recording
from treepolicy.rollouts.evaluator import HERE, Evaluator, Resources, as_controller
from treepolicy.rollouts.stress.worst_cases import (
    LOWEST_RETURN,
    Widening,
    WorstCaseSearch,
    widenings,
)
from treepolicy.verification.proofs.breaches import breaches
from treepolicy.verification.proofs.claims import Claim
from treepolicy.verification.proofs.proving import prove
from treepolicy.verification.proofs.verdicts import Verdict
from treepolicy.verification.requirements.evidence import HEADLINES, IS_MET, Evidence
from treepolicy.verification.requirements.limits import Limit
from treepolicy.verification.requirements.reading import Requirements
from treepolicy.verification.requirements.scenarios import RESET_SEEDS, Scenario, scenario_at

# Without a budget, the search ends at whichever comes first.
DEFAULT_STEPS, DEFAULT_EPISODES = 300_000, 3_000
_SHARE_FOR_WIDENING = 0.25

# The command that replays a reset seed in the scenario of these `--vary` words.
Replay = Callable[[int, list[str]], str]


class Place(NamedTuple):
    """An episode, and the command that replays it."""

    seed: int
    scenario: Scenario
    command: str

    def __str__(self) -> str:
        return ", ".join(filter(None, [f"seed {self.seed}", self.scenario.name]))


@dataclass(frozen=True)
class WorstCase:
    """The worst episode found for a limit. A negative `margin` is how far it goes beyond it.

    `evidence` is that of the limit's worst scenario: for a mean or a share, its random episodes.
    """

    limit: Limit
    value: float
    place: Place
    evidence: Evidence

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
        bound = "the" if self.limit.is_on_every_episode else f"{self.evidence.bound}. The"
        return f"{HEADLINES[self.evidence.status]}: {bound} {episode}"

    def to_dict(self) -> dict[str, Any]:
        is_limit, (seed, scenario, command) = self.limit is not LOWEST_RETURN, self.place
        return {
            "limit": self.limit.text if is_limit else None,
            "measure": self.limit.measure,
            "met": IS_MET[self.evidence.status] if is_limit else None,
            "value": self.value,
            "margin": self.margin if is_limit else None,
            "seed": seed,
            "scenario": scenario.name,
            "values": {f.label: f.redacted(value) for f, value in scenario.values.items()},
            "command": command,
        }


@dataclass(frozen=True)
class Stress:
    """`idle_guards` names the claims whose guards never had to act, so that nothing tested them."""

    worst: tuple[WorstCase, ...]
    widening: tuple[Widening, ...]
    compliance: Compliance
    idle_guards: tuple[str, ...]
    episodes: int
    env_steps: int

    @property
    def requirements_met(self) -> bool | None:
        return self.compliance.is_met

    @property
    def exit_code(self) -> ExitCode:
        return self.compliance.exit_code

    @property
    def headline(self) -> str:
        return f"After {counted(self.episodes, 'episode')} of stress: {self.compliance.headline}"

    def tables(self) -> list[TextTable]:
        def row(one: WorstCase) -> list[Cell]:
            answer = Cell(one.answer, is_notable=not one.evidence.is_met)
            return [Cell(one.limit.text), answer, Cell(str(one.place)), Cell(one.place.command)]

        worst = list(map(row, self.worst))
        wider = [[Cell(str(part)) for part in (w.range, w.low, w.high)] for w in self.widening]
        tables = [
            TextTable("The worst episodes", ["limit", "result", "episode", "replay"], worst),
            TextTable("How far each range can widen", ["range", "down to", "up to"], wider),
            TextTable(
                "Guards that never acted", ["claim"], [[Cell(one)] for one in self.idle_guards]
            ),
        ]
        return [table for table in tables if table.rows]

    def to_dict(self) -> dict[str, Any]:
        return {
            "requirements_met": self.requirements_met,
            "worst": [one.to_dict() for one in self.worst],
            "widening": list(map(asdict, self.widening)),
            "claims": [one.to_dict() for one in self.compliance.claims],
            "idle_guards": list(self.idle_guards),
            "episodes": self.episodes,
            "env_steps": self.env_steps,
        }

    def __repr__(self) -> str:
        blocks = [[one.claim, one.answer] for one in self.compliance.claims]
        blocks += [[w.limit.text, w.answer, f"At {w.place}", w.place.command] for w in self.worst]
        blocks += [
            [f"vary {one.range}", f"Can widen down to {one.low}", f"Can widen up to {one.high}"]
            for one in self.widening
        ]
        if idle := self.idle_guards:
            blocks.append(["Guards that never acted, so that no episode tested them:", *idle])
        return "\n".join([*("\n    ".join(block).rstrip() for block in blocks), self.headline])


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
    watch = _ClaimWatch(requirements.claims, controller.policy)
    recording = Recording(visits=bool(requirements.claims), steps=bool(requirements.claims))

    def place_of(seed: int) -> Place:
        scenario, seed = scenario_at(requirements.scenarios, seed), seed % RESET_SEEDS
        return Place(seed, scenario, replay(seed, scenario.vary))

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
        if not all(_evidence(search, limit).is_met for limit in requirements.limits):
            has_ranges = False  # No range can widen, so the search goes on.
            search.run(budget - evaluator.steps, most_episodes)
        widening = widenings(search, play_widened) if has_ranges else ()
    if len(search.seeds) < len(requirements.scenarios):
        raise InputError(f"{budget:,} steps are too few for an episode in each scenario. Raise -n.")

    def worst_case(limit: Limit) -> WorstCase:
        episode = search.ranked(limit)[0]
        value = float(limit.values(search.measures)[episode])
        return WorstCase(limit, value, place_of(search.seeds[episode]), _evidence(search, limit))

    worst = tuple(map(worst_case, search.limits))
    evidence = tuple(one.evidence for one in worst if requirements.limits)
    compliance = Compliance(requirements.lines, watch.verdicts(place_of), evidence)
    return Stress(worst, widening, compliance, watch.idle(), len(search.seeds), evaluator.steps)


def _evidence(search: WorstCaseSearch, limit: Limit) -> Evidence:
    """In the scenario where it is worst."""
    seeds, values = np.array(search.seeds), limit.values(search.measures)
    is_counted = np.array(search.is_random) | limit.is_on_every_episode
    each = (
        Evidence.of(limit, values[here], seeds[here] % RESET_SEEDS, scenario.name)
        for index, scenario in enumerate(search.scenarios)
        if (here := is_counted & (seeds % len(search.scenarios) == index)).any()
    )
    return max(each, key=lambda e: (e.status == "broken", not e.is_met, limit.shortfall(e.mean)))


class _ClaimWatch:
    """Follows the claims through the episodes, whose steps need not be kept."""

    def __init__(self, claims: tuple[Claim, ...], policy: TreePolicy | None) -> None:
        self._claims, self._policy = claims, policy
        self._broken_at: dict[Claim, int] = {}
        self._never_applied, self._yes_visits = set(claims), Counter[str]()

    def add(self, episodes: Episodes) -> None:
        if not self._claims:
            return
        inputs, seeds = self._claims[0].schema.flatten_batch(episodes.observations), episodes.seeds
        steps = (inputs, episodes.actions, episodes.lengths)
        for claim in self._claims:
            if (broken := breaches(claim, *steps, episodes.masks)).any():
                self._broken_at.setdefault(claim, int(seeds.repeat(episodes.lengths)[broken][0]))
            never = replace(claim, then=ALWAYS.negated())
            if claim in self._never_applied and breaches(never, *steps).any():
                self._never_applied.remove(claim)
        if self._policy is not None and episodes.visits is not None:
            parts = self._policy.subpolicies
            self._policy = episodes.recorded_in(self._policy)  # A proof covers what it has seen.
            notes = (part.notes.get(split, "") for part in parts for split in range(part.n_splits))
            for note, (_, yes) in zip(notes, episodes.visits.tolist(), strict=True):
                self._yes_visits.update(dict.fromkeys(note.splitlines(), yes))

    def idle(self) -> tuple[str, ...]:
        """A claim that always applies acts where a split under its name says yes."""
        always = {c for c in self._claims if c.when == ALWAYS and self._yes_visits.get(c.name) == 0}
        return tuple(claim.name for claim in self._claims if claim in always | self._never_applied)

    def verdicts(self, place_of: Callable[[int], Place]) -> tuple[Verdict, ...]:
        def verdict(claim: Claim) -> Verdict:
            if claim in self._broken_at:
                place = place_of(self._broken_at[claim])
                note = f"Broken at {place}.\n    {place.command}".strip()
                return Verdict(claim.text, "counterexample", None, note, 0)
            if self._policy is None:
                return Verdict(claim.text, "undecided", None, "Only rules can be proved.", 0)
            return prove(self._policy, claim)

        return tuple(map(verdict, self._claims))
