"""Evaluates a finished controller as it is, in each scenario of its requirements."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from treepolicy.environments.task import Task
from treepolicy.errors import EnvError
from treepolicy.policy import Controller, TreeController, TreePolicy
from treepolicy.progress import progress
from treepolicy.rollouts.compliance import Audit
from treepolicy.rollouts.constraints import check_limited, metrics_of
from treepolicy.rollouts.episodes import STEPS, Episodes, Recording
from treepolicy.rollouts.evaluation import Evaluation, numbers_of
from treepolicy.rollouts.evaluator import Evaluator, Resources
from treepolicy.rollouts.metrics import Metric, check_reported
from treepolicy.verification.requirements.evidence import Evidence
from treepolicy.verification.requirements.reading import Requirements
from treepolicy.verification.requirements.scenario_env import in_scenarios

# To decide a limit, up to this many times the episodes that were asked for are played.
_MOST_EPISODES_FACTOR = 30
# Steps that only claims need are kept for this many episodes at a time.
_EPISODES_AT_ONCE = 100


def evaluate_result(
    policy: TreePolicy,
    task: Task,
    requirements: Requirements,
    seeds: list[int],
    *,
    scheduler: str | None,
    quiet: bool,
) -> Evaluation:
    """The test that ends a search."""
    controller = TreeController(policy)
    controller.name = "test"
    total = len(seeds) * len(requirements.scenarios)
    with (
        Evaluator(task, Resources(scheduler=scheduler)) as evaluator,
        progress("Testing", total, quiet=quiet) as advance,
    ):
        evaluator.on_episodes = lambda: advance(min(evaluator.episodes, total))
        return evaluate_all([controller], evaluator, seeds, requirements)[0]


def evaluate_all(
    controllers: Sequence[Controller],
    evaluator: Evaluator,
    seeds: Sequence[int],
    requirements: Requirements,
    *,
    metrics: tuple[Metric, ...] = (),
    trace: bool = False,
) -> list[Evaluation]:
    """Each plays every seed in every scenario, with no guard added.

    If a limit is then undecided for the first, it plays further seeds, as evidence only.
    """
    task, metrics = evaluator.task, tuple(dict.fromkeys(metrics + metrics_of(requirements)))
    test = _Test(evaluator, requirements, Recording(metrics, visits=True, steps=trace))
    audits = [Audit(requirements, one.policy, numbers_of(one)) for one in controllers]
    try:
        played = [
            {name: test.play(one, name, seeds, audit) for name in test.tasks}
            for one, audit in zip(controllers, audits, strict=True)
        ]
        keys = {key for own in played for episodes in own.values() for key in episodes.info_keys}
        check_reported(metrics, keys, task.environment.name)
        for name, count in _episodes_to_decide(audits[0].evidence(), len(seeds)).items():
            further = range(max(seeds) + 1, max(seeds) + 1 + count - len(seeds))
            test.play(controllers[0], name, further, audits[0], keeps_steps=False)
        is_repeatable = len(controllers) == 1 or test.repeats(controllers[0], played[0])
    finally:
        evaluator.task = task
    evaluations = []
    for controller, own, audit in zip(controllers, played, audits, strict=True):
        evaluation = Evaluation(controller, task, own.get("") or _averaged(own), metrics)
        evaluation.is_repeatable = is_repeatable
        for name in filter(None, own):
            evaluation.add_scenario(name, test.tasks[name], own[name])
        if requirements:
            evaluation.compliance = audit.compliance(evaluation.policy)
        evaluations.append(evaluation)
    if (policy := controllers[0].policy) is not None:
        _warn_if_outside_bounds(policy, list(played[0].values()))
    return evaluations


class _Test:
    def __init__(
        self, evaluator: Evaluator, requirements: Requirements, recording: Recording
    ) -> None:
        self._evaluator, self._requirements, self._recording = evaluator, requirements, recording
        self.tasks = {
            one.name: in_scenarios(evaluator.task, [one]) for one in requirements.scenarios
        }

    def play(
        self,
        controller: Controller,
        scenario: str,
        seeds: Sequence[int],
        audit: Audit,
        *,
        keeps_steps: bool = True,
    ) -> Episodes:
        keeps_steps, has_claims = keeps_steps and self._recording.steps, self._requirements.claims
        recording = dataclasses.replace(self._recording, steps=keeps_steps or bool(has_claims))
        size, parts = _EPISODES_AT_ONCE if has_claims else len(seeds), []
        self._begin(scenario)
        for start in range(0, len(seeds), size):
            try:
                episodes = self._evaluator.play(controller, seeds[start : start + size], recording)
            except EnvError as error:
                raise EnvError(f"Cannot evaluate '{controller.name}'. {error}") from error
            check_limited(
                metrics_of(self._requirements), episodes, self.tasks[scenario].environment.name
            )
            audit.add(scenario, episodes)
            parts.append(episodes if keeps_steps else episodes.without_steps())
        return Episodes.join(parts)

    def repeats(self, controller: Controller, played: dict[str, Episodes]) -> bool:
        """Whether a seed fixes an episode: the last one, played twice more, is the same."""
        scenario, episodes = next(iter(played.items()))
        self._begin(scenario)
        seeds, flatten = episodes.seeds[-1:].tolist(), self.tasks[scenario].schema.flatten_batch
        first, second = (self._evaluator.play(controller, seeds, STEPS) for _ in range(2))
        return bool(episodes.returns[-1] == first.mean == second.mean) and np.array_equal(
            flatten(first.observations), flatten(second.observations), equal_nan=True
        )

    def _begin(self, scenario: str) -> None:
        self._evaluator.task = self.tasks[scenario]
        self._evaluator.release_environments()  # So that none meets what another has left behind.


def _episodes_to_decide(evidence: Sequence[Evidence], n_played: int) -> dict[str, int]:
    """For each scenario that needs more. There is one second look, since each could pass a limit
    by chance, so it takes twice what seems enough.
    """
    undecided = [one for one in evidence if one.status == "undecided"]
    needed, most = [one.episodes_needed for one in undecided], _MOST_EPISODES_FACTOR * n_played
    pairs = sorted(zip(needed, (one.scenario for one in undecided), strict=True))
    return {scenario: min(2 * count, most) for count, scenario in pairs if count <= most}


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


def _warn_if_outside_bounds(policy: TreePolicy, played: Sequence[Episodes]) -> None:
    """Of these episodes alone, whatever the policy has recorded before."""
    outside = Episodes.join([one.without_steps() for one in played]).outside_bounds(policy.schema)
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
