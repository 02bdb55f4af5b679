"""`Evaluation`: how one player did. Its steps are replayed from the seeds when asked for."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from treepolicy.environments.settings import describe_settings, settings_of
from treepolicy.environments.task import Task
from treepolicy.errors import ExitCode, InputError
from treepolicy.phrasing import counted
from treepolicy.policy import Controller, Floats, Provenance, TreePolicy
from treepolicy.policy.single_precision import Numbers, SinglePrecisionController
from treepolicy.printing import Cell, TextTable
from treepolicy.rollouts.episodes import Episodes, Metric, Recording
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.rollouts.statistics import Estimate, Interval, mean_interval, size_of
from treepolicy.rollouts.trace import Trace, step_seconds

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from treepolicy.rollouts.compliance import Compliance
    from treepolicy.views.style import AxesLike

Seeds = int | Iterable[int]

# What JSON holds of each scenario.
_KEYS = "mean_return", "std_return", "interval", "worst_seed", "metrics", "ranges", "faults"
_NOT_REPEATED = (
    "The same seeds gave other returns this time, so these are not the steps that were "
    "evaluated: the environment or the player has chance or state that reset(seed=) does "
    "not set. evaluate(..., trace=True) keeps the steps as they are played."
)


class Evaluation:
    """`seeds`, `returns`, `lengths` and each of `metrics` hold one value for each episode.
    `measures` has the returns and each metric. `faults` counts, for each input, the steps at which
    it made the fallback act. `made` is what the policy recorded before this evaluation, and
    `policy` records where it played.

    Under requirements it has `compliance`. With `scenarios`, each an `Evaluation` too, its values
    are each seed's mean over those, and its steps those of the scenario with the worst episode.
    """

    compliance: Compliance | None = None
    is_repeatable = True  # Unless a comparison has found that a seed does not fix an episode.

    def __init__(
        self, controller: Controller, task: Task, episodes: Episodes, metrics: tuple[Metric, ...]
    ) -> None:
        self.name, self.env = controller.name, task.environment.name
        self.numbers = numbers_of(controller)
        self.scenarios: dict[str, Evaluation] = {}
        self.policy: TreePolicy | None = None
        if controller.policy is not None:
            played = controller.policy.with_provenance(**task.environment.provenance())
            self.policy = episodes.recorded_in(played)
        self.seeds, self.returns, self.lengths = episodes.seeds, episodes.returns, episodes.lengths
        self.metrics, self.faults = episodes.metrics, dict(episodes.faults or {})
        self._controller, self._task, self._wanted_metrics = controller, task, metrics
        self._summary, self.measures = episodes.summary(), episodes.by_measure
        self.mean, self.std = episodes.mean, float(episodes.returns.std())
        self.made = Provenance() if controller.policy is None else controller.policy.provenance
        self._trace = Trace.of(episodes, task.schema, self.policy) if episodes.rewards else None

    @property
    def interval(self) -> Interval:
        """The 95% interval of the mean return."""
        return mean_interval(self.returns)

    @property
    def worst_seed(self) -> int:
        return int(self.seeds[(self.worst_scenario or self).returns.argmin()])

    @property
    def worst_scenario(self) -> Evaluation | None:
        return min(self.scenarios.values(), key=lambda one: one.returns.min(), default=None)

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.OK if self.compliance is None else self.compliance.exit_code

    @property
    def episode_values(self) -> dict[str, Floats]:
        """As `measures`, with every episode apart even where those are means over scenarios."""
        rows = [one.measures for one in self.scenarios.values()] or [self.measures]
        return {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}

    def requirements_dict(self) -> dict[str, Any]:
        if self.compliance is None:
            return {}
        dicts = ((name, one.to_dict()) for name, one in self.scenarios.items())
        scenarios = [{"scenario": name} | {k: own[k] for k in _KEYS} for name, own in dicts]
        data = self.compliance.to_dict()
        data["requirements"]["text"] = self.requirements_text()
        return data | {"scenarios": scenarios}

    def requirements_text(self) -> str:
        return "\n\n".join(map(str, [*self.scenario_tables(), self.compliance or ""]))

    def compliance_tables(self) -> list[TextTable]:
        return [] if self.compliance is None else [self.compliance.table(self.name)]

    def scenario_tables(self) -> list[TextTable]:
        if not self.scenarios:
            return []
        table = results_table(list(self.scenarios.values()))
        rows = [row[:-1] for row in table.rows]  # The size is the same in all.
        return [
            TextTable(f"{self.name}, in each scenario", ["scenario", *table.header[1:-1]], rows)
        ]

    @property
    def size(self) -> dict[str, Any]:
        """Of a graph or a network; empty for any other player."""
        if self.policy is not None:
            return size_of(self.policy)
        n_parameters = self._controller.n_parameters
        return {} if n_parameters is None else {"n_parameters": n_parameters}

    def trace(self, seeds: Seeds | None = None) -> Trace:
        """The steps, as arrays, of the episodes with these seeds, or of them all."""
        if self.worst_scenario is not None:
            return self.worst_scenario.trace(seeds)
        wanted = self.seeds.tolist() if seeds is None else list_seeds(seeds)
        returns = dict(zip(self.seeds.tolist(), self.returns.tolist(), strict=True))
        if not wanted or not set(wanted) <= returns.keys():
            raise InputError(
                f"The episodes have the seeds {self.seeds[0]} to {self.seeds[-1]}, not {wanted}."
            )
        if self._trace is None and seeds is not None:
            trace = self._replay(wanted)
            if np.allclose(trace.episodes.returns, [returns[seed] for seed in wanted]):
                return trace
        if self._trace is None:
            # An episode may depend on those before it, so all are played again, in order.
            self._trace = self._replay(self.seeds.tolist())
            if not np.allclose(self._trace.episodes.returns, self.returns):
                warnings.warn(_NOT_REPEATED, stacklevel=2)
        return self._trace.of_seeds(wanted)

    def _replay(self, seeds: list[int]) -> Trace:
        with Evaluator(self._task) as evaluator:
            recording = Recording(self._wanted_metrics, steps=True)
            episodes = evaluator.play(self._controller, seeds, recording)
        return Trace.of(episodes, self._task.schema, self.policy)

    def to_frame(self) -> pd.DataFrame:
        """A row for each episode, in each scenario."""
        import pandas as pd

        if frames := [one.to_frame().assign(scenario=name) for name, one in self.scenarios.items()]:
            return pd.concat(frames, ignore_index=True)
        columns = {"seed": self.seeds, "return": self.returns, "length": self.lengths}
        return pd.DataFrame(columns | self.metrics)

    def steps(self, seeds: Seeds | None = None) -> pd.DataFrame:
        """A row for each step of the episodes with these seeds, or of them all."""
        return self.trace(seeds).to_frame()

    def plot(self, *, ax: AxesLike = None) -> Figure:
        """The distribution of the returns and of each metric, in each scenario, with any limits."""
        from treepolicy.views.returns import plot_returns

        limits = [one.limit for one in self.compliance.limits] if self.compliance else []
        return plot_returns(list(self.scenarios.values()) or [self], limits, ax=ax)

    def plot_trajectory(
        self, seed: int | None = None, features: Sequence[str] | None = None, *, ax: AxesLike = None
    ) -> Figure:
        """Features over the steps of one episode, the worst by default, coloured by leaf."""
        from treepolicy.views.trajectory import plot_trajectory

        trace = self.trace(self.worst_seed if seed is None else seed)
        return plot_trajectory(trace, features, step_seconds=step_seconds(self._task), ax=ax)

    def plot_leaf_use(self, worst: float = 0.1, *, ax: AxesLike = None) -> Figure:
        """Each leaf's share of the steps in the `worst` fraction of episodes, and in the rest."""
        from treepolicy.views.returns import plot_leaf_use

        return plot_leaf_use(self.trace(), worst, ax=ax)

    def plot_regions(
        self,
        x: str | None = None,
        y: str | None = None,
        at: Mapping[str, Any] | None = None,
        *,
        action: str | None = None,
        ax: AxesLike = None,
    ) -> Figure:
        """The action over two features, under the visited states. `action` names one actuator.

        The other features are held at their medians, or at the values in `at`.
        """
        from treepolicy.views.regions import plot_regions

        player = self._controller
        return plot_regions(self.trace(), x, y, at, controller=player, action=action, ax=ax)

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "env": self.env,
            **settings_of(self._task.environment.provenance()),
            **({"action_mask": True} if self._task.environment.action_mask else {}),
            **({"numbers": self.numbers} if self.numbers == "float32" else {}),
            **self._summary,
            "interval": Estimate.of(self.returns).to_dict()["interval"],
            "first_seed": int(self.seeds[0]),
            "worst_seed": self.worst_seed,
            "mean_length": float(self.lengths.mean()),
            **self.size,
            "metrics": {name: Estimate.of(v).to_dict() for name, v in self.metrics.items()},
            "ranges": {name: _range(values) for name, values in self.episode_values.items()},
            "returns": self.returns.tolist(),
            "faults": self.faults,
            **self.requirements_dict(),
        }

    def tables(self) -> list[TextTable]:
        return [results_table([self]), *self.scenario_tables()]

    def __repr__(self) -> str:
        return "\n\n".join(filter(None, [str(results_table([self])), self.requirements_text()]))

    def _repr_html_(self) -> str:
        from treepolicy.views.pages import tables_html

        return tables_html(self.tables() + self.compliance_tables())


def numbers_of(controller: Controller) -> Numbers:
    return "float32" if isinstance(controller, SinglePrecisionController) else "float64"


def list_seeds(seeds: Seeds) -> list[int]:
    return list(seeds) if isinstance(seeds, Iterable) else [seeds]


def results_table(evaluations: Sequence[Evaluation]) -> TextTable:
    first, environment = evaluations[0], evaluations[0]._task.environment
    episodes = f"{len(first.seeds):,} episodes, seeds {first.seeds[0]} to {first.seeds[-1]}"
    env = f"{first.env} {describe_settings(environment.provenance())}".rstrip()
    env += ", with action masks" * bool(environment.action_mask)
    env += ", rules in float32" * any(one.numbers == "float32" for one in evaluations)
    title = f"{env}, {episodes}: mean [95% interval]"
    title += " (lowest to highest episode)" * bool(first.metrics)
    has_faults = any(one.faults for one in evaluations)
    if len(first.seeds) == 1:
        title = f"{env}, the episode with seed {first.seeds[0]}"
    rows = [_cells(one, with_faults=has_faults) for one in evaluations]
    header = ["policy", *first.measures, "return std", "worst return"]
    return TextTable(title, [*header, *["fallback steps"] * has_faults, "size"], rows)


def _cells(one: Evaluation, *, with_faults: bool) -> list[Cell]:
    faults = ", ".join(f"{count:,} ({name})" for name, count in one.faults.items())
    nouns = {"n_splits": "split", "n_terms": "term", "n_parameters": "parameter"}
    sizes = (counted(one.size[key], noun) for key, noun in nouns.items() if key in one.size)
    return [
        Cell(one.name),
        Cell(*Estimate.of(one.returns).texts()),
        *(_metric_cell(one, name) for name in one.metrics),
        Cell(f"{one.std:.4g}"),
        Cell(f"{one.episode_values['return'].min():.5g}"),
        *[Cell(faults or "0")] * with_faults,
        Cell(", ".join(sizes)),
    ]


def _range(values: Floats) -> list[float] | None:
    known = values[np.isfinite(values)]
    return [float(known.min()), float(known.max())] if known.size else None


def _metric_cell(evaluation: Evaluation, name: str) -> Cell:
    """With its worst episode. Of a sum or a mean, either end may be the bad one."""
    mean, note = Estimate.of(evaluation.metrics[name]).texts()
    if ends := _range(evaluation.episode_values[name]):
        worst = {"max": "worst {1:.4g}", "min": "worst {0:.4g}"}.get(name.rpartition(":")[2])
        note = f"{note} ({worst or '{0:.4g} to {1:.4g}'})".format(*ends).lstrip()
    return Cell(mean, note)
