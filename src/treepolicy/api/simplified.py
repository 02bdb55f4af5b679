"""What `simplify` returns: the policy, how it compares with the original, and its frontier."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treepolicy.errors import InputError
from treepolicy.evaluation.statistics import mean_interval
from treepolicy.files import write_file
from treepolicy.graph import TreePolicy
from treepolicy.search import Outcome, Scored

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def frontier_plot_path(out: Path) -> Path:
    """The frontier's policies lie beside it."""
    return out.with_name(f"{out.stem}-frontier") / "frontier.png"


@dataclass(frozen=True, repr=False)
class Simplified:
    """`policy` holds its test result, unless the test was left out or the work `interrupted`."""

    policy: TreePolicy
    original: TreePolicy
    outcome: Outcome
    path: Path | None
    interrupted: bool

    @property
    def goal_met(self) -> bool:
        return not self.outcome.unmet

    @property
    def frontier(self) -> tuple[Scored, ...]:
        """The best policy at each size, largest first, with its validation returns."""
        return self.outcome.frontier

    def plot(self) -> Figure:
        """Validation return against size."""
        from treepolicy.views.frontier import plot_frontier

        if not self.frontier:
            raise InputError("There is no frontier to plot. Simplify with frontier=True.")
        floor = self.outcome.bar.mean if self.outcome.bar else None
        points = [(scored.policy, scored.returns) for scored in self.frontier]
        return plot_frontier(points, chosen=self.policy, floor=floor)

    def save_frontier(self, out: Path) -> None:
        from treepolicy.views.style import figure_bytes

        for scored in self.frontier:
            scored.policy.save(_frontier_file(out, scored.policy))
        write_file(frontier_plot_path(out), figure_bytes(self.plot()))

    def to_dict(self) -> dict[str, Any]:
        outcome, test = self.outcome, self.policy.provenance.result
        return {
            "mean_return": test and test.mean_return,
            "std_return": test and test.std_return,
            "episodes": test.episodes if test else 0,
            **_summary(self.policy, outcome.after),
            "before": _summary(self.original, outcome.before),
            "min_validation_return": outcome.bar and outcome.bar.mean,
            "goal_met": self.goal_met,
            "unmet": list(outcome.unmet),
            "interrupted": self.interrupted,
            "env_steps": outcome.env_steps,
            "path": self.path and str(self.path),
            "frontier": [
                _summary(scored.policy, scored)
                | {"path": self.path and str(_frontier_file(self.path, scored.policy))}
                for scored in self.frontier
            ],
        }

    def __str__(self) -> str:
        from treepolicy.graph.rules import format_rules

        rules = format_rules(self.policy, header=False).rstrip("\n")
        return "\n".join([rules, "", *self._table(), "", *self._verdicts(), *self._files()])

    def __repr__(self) -> str:
        return str(self)

    def _table(self) -> Iterator[str]:
        rows = [
            ("before", self.original, self.outcome.before),
            ("after", self.policy, self.outcome.after),
            *(("frontier", scored.policy, scored) for scored in self.frontier),
        ]
        yield f"{'':8} {'splits':>6} {'terms':>6} {'validation return':>18} {'lowest tenth':>13}"
        for name, policy, scored in rows:
            returns = f" {scored.mean:18.5g} {scored.tail:13.5g}" if scored else ""
            yield f"{name:8} {policy.n_splits:6} {policy.n_terms:6}{returns}"

    def _verdicts(self) -> Iterator[str]:
        outcome, test = self.outcome, self.policy.provenance.result
        bar, after = outcome.bar, outcome.after
        if bar and after:
            tail = f", and {bar.tail:.5g} in their lowest tenth" if math.isfinite(bar.tail) else ""
            yield f"The bar: a mean of {bar.mean:.5g} on {len(after.returns)} episodes{tail}."
            if self.goal_met and not bar.is_cleared_by(after):
                yield "The limits are met, but at a return below that bar."
        if not self.goal_met:
            yield "The goal was not met; this is the best policy found. " + " ".join(outcome.unmet)
        elif self.policy == self.original and not self.interrupted:
            yield "Nothing simpler or better was found. A larger --n-timesteps may find more."
        if test:
            yield (
                f"Test return: {test.mean_return:.5g} ± {test.std_return:.3g} "
                f"(standard deviation) over {test.episodes} episodes."
            )
        if self.interrupted:
            yield "Interrupted: this is the best policy so far, and it has not been tested."

    def _files(self) -> Iterator[str]:
        if self.path is not None:
            yield f"Saved {self.path} after {self.outcome.env_steps:,} steps."
            if self.frontier:
                yield f"Saved the frontier in {frontier_plot_path(self.path).parent}."


def _frontier_file(out: Path, policy: TreePolicy) -> Path:
    name = f"{policy.n_splits}-splits-{policy.n_terms}-terms.json"
    return frontier_plot_path(out).with_name(name)


def _summary(policy: TreePolicy, scored: Scored | None) -> dict[str, Any]:
    validation = scored and {
        "mean_return": scored.mean,
        "interval": list(mean_interval(scored.returns)),
        "lowest_tenth": scored.tail,
        "episodes": len(scored.returns),
    }
    return {"n_splits": policy.n_splits, "n_terms": policy.n_terms, "validation": validation}
