"""Evaluates a finished controller as it is, in each scenario of its requirements."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from treepolicy.environments.task import Task
from treepolicy.errors import EnvError
from treepolicy.policy import Controller, Floats, TreeController, TreePolicy
from treepolicy.progress import progress
from treepolicy.rollouts.compliance import Compliance
from treepolicy.rollouts.constraints import metrics_of
from treepolicy.rollouts.episodes import Episodes, Recording
from treepolicy.rollouts.evaluation import Evaluation, Seeds, results_table
from treepolicy.rollouts.evaluator import Evaluator, Resources
from treepolicy.rollouts.metrics import Metric, check_reported
from treepolicy.rollouts.summaries import Table
from treepolicy.rollouts.trace import Trace
from treepolicy.verification.requirements.reading import Requirements
from treepolicy.verification.requirements.scenario_env import in_scenarios

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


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
    with (
        Evaluator(task, Resources(scheduler=scheduler)) as evaluator,
        progress("Testing", len(seeds) * len(requirements.scenarios), quiet=quiet) as advance,
    ):
        evaluator.on_episodes = lambda: advance(evaluator.episodes)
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
    """Each plays every seed in every scenario, with no guard added."""
    task, metrics = evaluator.task, tuple(dict.fromkeys(metrics + metrics_of(requirements)))
    tasks = {one.name: in_scenarios(task, [one]) for one in requirements.scenarios}
    recording = Recording(metrics, visits=True, steps=trace)
    played = [
        {name: _play(evaluator, one, tasks[name], seeds, recording) for name in tasks}
        for one in controllers
    ]
    evaluator.task = task
    keys_seen = {key for own in played for episodes in own.values() for key in episodes.info_keys}
    check_reported(metrics, keys_seen, task.environment.name)
    evaluations = [
        RequirementsEvaluation(one, task, own, metrics, requirements, tasks)
        if requirements
        else Evaluation(one, task, own[""], metrics)
        for one, own in zip(controllers, played, strict=True)
    ]
    _warn_if_outside_bounds(evaluations[0])
    return evaluations


def _play(
    evaluator: Evaluator,
    controller: Controller,
    task: Task,
    seeds: Sequence[int],
    recording: Recording,
) -> Episodes:
    evaluator.task = task
    evaluator.release_environments()  # So that no player meets what another has left behind.
    try:
        return evaluator.play(controller, seeds, recording)
    except EnvError as error:
        raise EnvError(f"Cannot evaluate '{controller.name}'. {error}") from error


def _warn_if_outside_bounds(evaluation: Evaluation) -> None:
    if evaluation.policy is None or not (outside := evaluation.policy.provenance.outside_bounds):
        return
    bounds = {feature.name: feature.bounds for feature in evaluation.policy.schema.features}
    ranges = "; ".join(
        "{} from {:.5g} to {:.5g}, declared {:.5g} to {:.5g}".format(name, *seen, *bounds[name])
        for name, seen in outside.items()
        if name in bounds
    )
    warnings.warn(
        f"Observations left their declared bounds: {ranges}. A proof by `check` says nothing of "
        "those. Widen the bounds of the observation space.",
        stacklevel=4,
    )


class RequirementsEvaluation(Evaluation):
    """With `compliance`, and an `Evaluation` for each of its `scenarios`, if it has any.

    Its own returns and metrics are each seed's mean over the scenarios, so that intervals count a
    seed once. Its steps are those of the scenario with the worst episode.
    """

    compliance: Compliance

    def __init__(
        self,
        controller: Controller,
        task: Task,
        played: dict[str, Episodes],
        metrics: tuple[Metric, ...],
        requirements: Requirements,
        tasks: dict[str, Task],
    ) -> None:
        parts = list(played.values())
        super().__init__(
            controller, task, _averaged(parts) if "" not in played else parts[0], metrics
        )
        self.compliance = Compliance.of(requirements, controller.policy, played, self.numbers)
        self.scenarios = {
            name: Evaluation(controller, tasks[name], episodes, metrics)
            for name, episodes in played.items()
            if name
        }
        for name, evaluation in self.scenarios.items():
            evaluation.name = name
        if self.policy is not None:
            self.policy = self.policy.with_provenance(requirements=requirements.lines)

    @property
    def episode_values(self) -> dict[str, Floats]:
        rows = [one.measures for one in self.scenarios.values()] or [self.measures]
        return {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}

    @property
    def worst_scenario(self) -> Evaluation | None:
        return min(self.scenarios.values(), key=lambda one: one.returns.min(), default=None)

    @property
    def worst_seed(self) -> int:
        return super().worst_seed if self.worst_scenario is None else self.worst_scenario.worst_seed

    def trace(self, seeds: Seeds | None = None) -> Trace:
        if self.worst_scenario is None:
            return super().trace(seeds)
        return self.worst_scenario.trace(seeds)

    def plot(self) -> Figure:
        """The return and each metric in each scenario, against the limits."""
        from treepolicy.views.returns import plot_returns

        limits = [evidence.limit for evidence in self.compliance.limits]
        return plot_returns(list(self.scenarios.values()) or [self], limits)

    def to_frame(self) -> pd.DataFrame:
        """A row for each scenario and episode."""
        import pandas as pd

        frames = [one.to_frame().assign(scenario=name) for name, one in self.scenarios.items()]
        return pd.concat(frames, ignore_index=True) if frames else super().to_frame()

    def requirements_dict(self) -> dict[str, Any]:
        kept = ("mean_return", "std_return", "interval", "worst_seed", "metrics", "ranges")
        scenarios = [
            {"scenario": name} | {key: one.to_dict()[key] for key in kept}
            for name, one in self.scenarios.items()
        ]
        data = self.compliance.to_dict()
        data["requirements"]["text"] = self.requirements_text()
        return data | {"scenarios": scenarios}

    def requirements_text(self) -> str:
        return "\n\n".join(map(str, [*self.scenario_tables(), self.compliance]))

    def scenario_tables(self) -> list[Table]:
        if not self.scenarios:
            return []
        table = results_table(list(self.scenarios.values()))
        rows = [row[:-1] for row in table.rows]  # The size is the same in all.
        return [Table(f"{self.name}, in each scenario", ["scenario", *table.header[1:-1]], rows)]


def _averaged(parts: Sequence[Episodes]) -> Episodes:
    joined = Episodes.join(
        [
            dataclasses.replace(part, observations=[], actions=[], rewards=[], masks=None)
            for part in parts
        ]
    )

    def mean(values: Any) -> Any:
        return values.reshape(len(parts), -1).mean(axis=0)

    metrics = {name: mean(values) for name, values in joined.metrics.items()}
    lengths = mean(joined.lengths).round().astype(np.int64)
    return dataclasses.replace(
        joined, seeds=parts[0].seeds, returns=mean(joined.returns), lengths=lengths, metrics=metrics
    )
