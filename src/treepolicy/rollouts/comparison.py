"""`Comparison`: several players on the same episodes, with paired differences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Floats
from treepolicy.rollouts.evaluation import Evaluation, Seeds, list_seeds, results_table
from treepolicy.rollouts.summaries import Cell, Estimate, Table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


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

    def differences(self) -> pd.DataFrame:
        """The first player minus each other, for the return and each metric."""
        import pandas as pd

        rows = [
            {"policy": pair.first, "minus": pair.second, "measure": measure}
            | vars(Estimate.of(values))
            | _tally(values)
            for pair in self._pairs()
            for measure, values in pair.differences.items()
        ]
        return pd.DataFrame(rows)

    def plot(self) -> Figure:
        """The distribution of the returns and of each metric, for each player."""
        from treepolicy.views.returns import plot_returns

        return plot_returns(list(self))

    def to_dict(self) -> dict[str, Any]:
        differences = [
            {"policy": pair.first, "minus": pair.second, "measure": measure}
            | Estimate.of(values).to_dict()
            | _tally(values)
            for pair in self._pairs()
            for measure, values in pair.differences.items()
        ]
        policies = [one.to_dict() for one in self]
        verdict = {key: policies[0][key] for key in policies[0].keys() & {"requirements_met"}}
        return {"policies": policies, "differences": differences, **verdict}

    def tables(self) -> list[Table]:
        tables = [results_table(list(self))]
        if len(self) > 1:
            title = "Paired differences: * marks an interval that excludes zero"
            header = ["pair", *self[0].measures, "return higher / same / lower"]
            tables.append(Table(title, header, [_row(pair) for pair in self._pairs()]))
        return tables + [table for one in self for table in one.scenario_tables()]

    def __repr__(self) -> str:
        verdicts = (f"{one.name}\n{one.compliance}" for one in self if one.compliance)
        return "\n\n".join([*map(str, self.tables()), *verdicts])

    def _repr_html_(self) -> str:
        from treepolicy.views.pages import tables_html

        return tables_html(self.tables() + [t for one in self for t in one.compliance_tables()])

    def _pairs(self) -> Iterator[_Pair]:
        first, *others = self
        for other in others:
            differences = {key: ours - other.measures[key] for key, ours in first.measures.items()}
            yield _Pair(first.name, other.name, differences)


class _Pair(NamedTuple):
    """For each measure, the first player's value minus the second's in each episode."""

    first: str
    second: str
    differences: dict[str, Floats]


def _tally(differences: Floats) -> dict[str, int]:
    sides = {"higher": differences > 0, "same": differences == 0, "lower": differences < 0}
    return {side: int(np.count_nonzero(episodes)) for side, episodes in sides.items()}


def _row(pair: _Pair) -> list[Cell]:
    cells = [Cell(f"{pair.first} - {pair.second}")]
    for estimate in map(Estimate.of, pair.differences.values()):
        mean, interval = estimate.texts(sign="+")
        cells.append(Cell(mean, interval + " *" * estimate.excludes_zero, estimate.excludes_zero))
    return [*cells, Cell(" / ".join(map(str, _tally(pair.differences["return"]).values())))]


def _stack(frames: dict[str, pd.DataFrame]) -> pd.DataFrame:
    import pandas as pd

    stacked = pd.concat(frames, names=["policy", None])
    stacked = stacked.rename(columns={"policy": "obs.policy"}).reset_index("policy")
    return stacked.reset_index(drop=True)
