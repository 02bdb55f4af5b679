"""`Comparison`: several players on the same seeds, with their differences."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from treepolicy.errors import ExitCode
from treepolicy.phrasing import did_you_mean
from treepolicy.printing import Cell, TextTable
from treepolicy.rollouts.evaluation import Evaluation, Seeds, list_seeds, results_table
from treepolicy.rollouts.statistics import Estimate

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from treepolicy.views.style import AxesLike


class Comparison:
    """Holds an `Evaluation` for each player: `comparison["random"]`, or `comparison[0]`."""

    def __init__(self, evaluations: Sequence[Evaluation]) -> None:
        self._evaluations = {evaluation.name: evaluation for evaluation in evaluations}

    def __getitem__(self, key: str | int) -> Evaluation:
        if not isinstance(key, str):
            return list(self)[key]
        if key not in self._evaluations:
            names = list(self._evaluations)
            raise KeyError(f"'{key}' is not among {names}.{did_you_mean(key, names)}")
        return self._evaluations[key]

    def __iter__(self) -> Iterator[Evaluation]:
        return iter(self._evaluations.values())

    def __len__(self) -> int:
        return len(self._evaluations)

    def to_frame(self) -> pd.DataFrame:
        """A row for each player and episode."""
        return _stack({one.name: one.to_frame() for one in self})

    def steps(self, seeds: Seeds | None = None) -> pd.DataFrame:
        """A row for each player and step, in the episodes with these seeds or in them all."""
        seeds = None if seeds is None else list_seeds(seeds)
        return _stack({one.name: one.steps(seeds) for one in self})

    @property
    def is_paired(self) -> bool:
        """Whether the players met the same episodes, which needs a seed to fix one."""
        return all(one.is_repeatable for one in self)

    @property
    def exit_code(self) -> ExitCode:
        return self[0].exit_code

    def difference(self, other: str | int, measure: str = "return") -> Estimate:
        """The first player minus this one."""
        first, second = (self[key].measures[measure] for key in (0, other))
        return Estimate.of_difference(first, second, paired=self.is_paired)

    def differences(self) -> pd.DataFrame:
        """The first player minus each other, for the return and each metric."""
        import pandas as pd

        return pd.DataFrame(self._differences(vars))

    def _differences(self, as_dict: Callable[[Estimate], Any]) -> list[dict[str, Any]]:
        first, *others = self
        return [
            {"policy": first.name, "minus": other.name, "measure": measure}
            | as_dict(self.difference(other.name, measure))
            | self._tally(other, measure)
            for other in others
            for measure in first.measures
        ]

    def _tally(self, other: Evaluation, measure: str) -> dict[str, int | None]:
        gaps = self[0].measures[measure] - other.measures[measure]
        sides = {"higher": gaps > 0, "same": gaps == 0, "lower": gaps < 0}
        return {side: int(are.sum()) if self.is_paired else None for side, are in sides.items()}

    def plot(self, *, ax: AxesLike = None) -> Figure:
        """The distribution of the returns and of each metric, for each player."""
        from treepolicy.views.returns import plot_returns

        return plot_returns(list(self), ax=ax)

    def to_dict(self) -> dict[str, Any]:
        policies = [one.to_dict() for one in self]
        verdict = {key: policies[0][key] for key in policies[0].keys() & {"requirements_met"}}
        differences = {"differences": self._differences(Estimate.to_dict), "paired": self.is_paired}
        return {"policies": policies, **differences, **verdict}

    def tables(self) -> list[TextTable]:
        tables = [results_table(list(self))]
        if len(self) > 1:
            kind = "Paired differences"
            if not self.is_paired:
                kind = "Unpaired differences, since a seed does not fix an episode"
            header = ["pair", *self[0].measures, *["return higher / same / lower"] * self.is_paired]
            rows = [self._row(other) for other in list(self)[1:]]
            tables.append(
                TextTable(f"{kind}: * marks an interval that excludes zero", header, rows)
            )
        return tables + [table for one in self for table in one.scenario_tables()]

    def __repr__(self) -> str:
        verdicts = (f"{one.name}\n{one.compliance}" for one in self if one.compliance)
        return "\n\n".join([*map(str, self.tables()), *verdicts])

    def _repr_html_(self) -> str:
        from treepolicy.views.pages import tables_html

        return tables_html(self.tables() + [t for one in self for t in one.compliance_tables()])

    def _row(self, other: Evaluation) -> list[Cell]:
        cells = [Cell(f"{self[0].name} - {other.name}")]
        for estimate in (self.difference(other.name, measure) for measure in other.measures):
            (mean, interval), is_clear = estimate.texts(sign="+"), estimate.excludes_zero
            cells.append(Cell(mean, interval + " *" * is_clear, is_clear))
        tally = " / ".join(map(str, self._tally(other, "return").values()))
        return cells + [Cell(tally)] * self.is_paired


def _stack(frames: dict[str, pd.DataFrame]) -> pd.DataFrame:
    import pandas as pd

    stacked = pd.concat(frames, names=["policy", None])
    stacked = stacked.rename(columns={"policy": "obs.policy"}).reset_index("policy")
    return stacked.reset_index(drop=True)
