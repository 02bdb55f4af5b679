"""Evaluates finished controllers as they are, in each scenario of their requirements."""

import dataclasses
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from treepolicy.environments.task import Task
from treepolicy.errors import EnvError
from treepolicy.phrasing import counted
from treepolicy.policy import TreePolicy
from treepolicy.progress import progress
from treepolicy.rollouts.compliance import Compliance
from treepolicy.rollouts.constraints import Constraints
from treepolicy.rollouts.episodes import STEPS, Episodes, Metric, Recording, check_reported
from treepolicy.rollouts.evaluation import Evaluation, numbers_of
from treepolicy.rollouts.evaluator import HERE, Evaluator, Player, Resources, as_controller
from treepolicy.verification.proofs.breaches import breaches
from treepolicy.verification.proofs.proving import prove
from treepolicy.verification.proofs.verdicts import Verdict
from treepolicy.verification.requirements.evidence import Evidence
from treepolicy.verification.requirements.reading import Requirements, read_requirements
from treepolicy.verification.requirements.scenario_env import in_scenarios

# To decide a limit, up to this many times the episodes that were asked for are played.
_MOST_EPISODES_FACTOR = 30
# Steps that only claims need are kept for this many episodes at a time.
_EPISODES_AT_ONCE = 100


def evaluate_all(
    players: Sequence[Player],
    task: Task,
    requirements: Requirements,
    seeds: Sequence[int],
    *,
    resources: Resources = HERE,
    metrics: tuple[Metric, ...] = (),
    trace: bool = False,
    title: str = "Testing",
    quiet: bool = False,
) -> list[Evaluation]:
    """Each plays every seed in every scenario, with no guard added. A policy is named "test".

    If a limit is then undecided for the first, it plays further seeds, as evidence only.
    """
    unguarded = Constraints(requirements, task.schema, guarded=False)
    recording = Recording(metrics, visits=True, steps=trace).with_metrics(unguarded.metrics)
    tasks = {one.name: in_scenarios(task, [one]) for one in requirements.scenarios}
    total = len(players) * len(seeds) * len(tasks)
    with Evaluator(task, resources) as evaluator, progress(title, total, quiet=quiet) as advance:
        evaluator.on_episodes = lambda: advance(min(evaluator.episodes, total))
        tests = [_Test(one, evaluator, tasks, unguarded, recording) for one in players]
        played = [{name: test.play(name, seeds) for name in tasks} for test in tests]
        keys = {key for own in played for episodes in own.values() for key in episodes.info_keys}
        check_reported(recording.metrics, keys, task.environment.name)
        tests[0].decide_limits(seeds)
        is_repeatable = len(tests) == 1 or tests[0].repeats(*next(iter(played[0].items())))
    evaluations = []
    for test, own in zip(tests, played, strict=True):
        episodes = own.get("") or _averaged(own)
        evaluations.append(result := Evaluation(test.controller, task, episodes, recording.metrics))
        result.is_repeatable = is_repeatable
        for name in filter(None, own):
            scenario = Evaluation(test.controller, tasks[name], own[name], recording.metrics)
            result.scenarios[name], scenario.name = scenario, name
        result.compliance = test.compliance(result.policy) if requirements else None
        if test is tests[0] and test.controller.policy is not None:
            _warn_if_outside_bounds(test.controller.policy, episodes)
    return evaluations


class _Test:
    """Holds one player to the requirements as it plays. `tasks` has one for each scenario."""

    def __init__(
        self,
        player: Player,
        evaluator: Evaluator,
        tasks: dict[str, Task],
        constraints: Constraints,
        recording: Recording,
    ) -> None:
        self.controller, self._evaluator, self._tasks = as_controller(player), evaluator, tasks
        self.controller.name = getattr(player, "name", "test")
        self._constraints, self._claims = constraints, constraints.requirements.claims
        self._lines = constraints.requirements.lines
        self._recording, self._numbers = recording, numbers_of(self.controller)
        if (policy := self.controller.policy) is not None and self._claims:
            # Read again, since this policy may encode the observation in a way of its own.
            self._claims = read_requirements(policy.schema, recorded=self._lines).claims
        self._played: dict[str, list[Episodes]] = defaultdict(list)
        self._n_broken, self._first_breaches = Counter[int](), dict[int, str]()

    def _begin(self, scenario: str) -> None:
        self._evaluator.task = self._tasks[scenario]
        self._evaluator.release_environments()  # So that none meets what another has left behind.

    def play(self, scenario: str, seeds: Sequence[int], *, is_further: bool = False) -> Episodes:
        keeps_steps, name = self._recording.steps and not is_further, self.controller.name
        recording = dataclasses.replace(self._recording, steps=keeps_steps or bool(self._claims))
        size, parts = _EPISODES_AT_ONCE if self._claims else len(seeds), []
        self._begin(scenario)
        for start in range(0, len(seeds), size):
            try:
                part = self._evaluator.play(self.controller, seeds[start : start + size], recording)
            except EnvError as error:
                raise EnvError(f"Cannot evaluate '{name}'. {error}") from error
            self._constraints.check_reported(part, self._evaluator.task)
            self._find_breaches(scenario, part)
            self._played[scenario].append(part.without_steps())
            parts.append(part if keeps_steps else part.without_steps())
        return Episodes.join(parts)

    def _find_breaches(self, scenario: str, played: Episodes) -> None:
        inputs, lengths = None, played.lengths
        for place, claim in enumerate(self._claims):
            inputs = claim.schema.flatten_batch(played.observations) if inputs is None else inputs
            broken = breaches(claim, inputs, played.actions, lengths, played.masks, self._numbers)
            self._n_broken[place] += int(broken.sum())
            if broken.any() and place not in self._first_breaches:
                episode = np.searchsorted(lengths.cumsum(), broken.argmax(), "right")
                self._first_breaches[place] = (
                    f"step {broken.argmax() - lengths[:episode].sum()} of the episode with seed "
                    f"{played.seeds[episode]}{f' ({scenario})' if scenario else ''}"
                )

    def decide_limits(self, seeds: Sequence[int]) -> None:
        """There is one second look, since each could pass a limit by chance, so it takes twice the
        episodes that seem enough.
        """
        most, start, counts = _MOST_EPISODES_FACTOR * len(seeds), max(seeds) + 1, Counter[str]()
        for one in self._evidence():
            if one.status == "undecided" and one.episodes_needed <= most:
                counts[one.scenario] = max(counts[one.scenario], min(2 * one.episodes_needed, most))
        for scenario, count in counts.items():
            self.play(scenario, range(start, start + max(count - len(seeds), 1)), is_further=True)

    def repeats(self, scenario: str, episodes: Episodes) -> bool:
        """Whether a seed fixes an episode: the last one, played twice more, is the same."""
        self._begin(scenario)
        seeds, flatten = episodes.seeds[-1:].tolist(), self._tasks[scenario].schema.flatten_batch
        first, second = (self._evaluator.play(self.controller, seeds, STEPS) for _ in range(2))
        return bool(episodes.returns[-1] == first.mean == second.mean) and np.array_equal(
            flatten(first.observations), flatten(second.observations), equal_nan=True
        )

    def _evidence(self) -> tuple[Evidence, ...]:
        played = {scenario: Episodes.join(parts) for scenario, parts in self._played.items()}
        return tuple(
            Evidence.of(limit, limit.values(episodes.by_measure), episodes.seeds, scenario)
            for limit in self._constraints.limits
            for scenario, episodes in played.items()
        )

    def compliance(self, policy: TreePolicy | None) -> Compliance:
        """`policy` records what it saw, and is proved for that too."""
        n_steps = sum(part.steps for parts in self._played.values() for part in parts)
        verdicts, steps = [], f"the {counted(n_steps, 'step')} played"
        for place, claim in enumerate(self._claims):
            note = f"Only rules can be proved. It held in {steps}."
            verdict = Verdict(claim.text, "undecided", None, note, 0)
            if policy is not None:
                verdict = prove(policy, claim, numbers=self._numbers)
            if first := self._first_breaches.get(place):
                note = f"Broken in {self._n_broken[place]:,} of {steps}, first at {first}."
                verdict = dataclasses.replace(verdict, status="counterexample", note=note)
            verdicts.append(verdict)
        return Compliance(self._lines, tuple(verdicts), self._evidence())


def _averaged(played: dict[str, Episodes]) -> Episodes:
    """Each seed's mean over the scenarios, so that an interval counts a seed once."""
    joined = Episodes.join([part.without_steps() for part in played.values()])

    def mean(values: Any) -> Any:
        return values.reshape(len(played), -1).mean(axis=0)

    return dataclasses.replace(
        joined,
        seeds=joined.seeds[: len(joined.seeds) // len(played)],
        returns=mean(joined.returns),
        lengths=mean(joined.lengths).round().astype(np.int64),
        metrics={name: mean(values) for name, values in joined.metrics.items()},
    )


def _warn_if_outside_bounds(policy: TreePolicy, played: Episodes) -> None:
    """Of these episodes alone, whatever the policy has recorded before."""
    outside = played.outside_bounds(policy.schema)
    bounds = {feature.name: feature.bounds for feature in policy.schema.features}
    ranges = "; ".join(
        "{} from {:.5g} to {:.5g}, declared {:.5g} to {:.5g}".format(name, *seen, *bounds[name])
        for name, seen in outside.items()
    )
    if outside:
        warnings.warn(
            f"In these episodes, observations left their declared bounds: {ranges}. Widen the "
            "bounds of the observation space, since proofs and exports rest on them.",
            stacklevel=4,
        )
