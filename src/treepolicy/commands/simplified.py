"""What `simplify` returns: the result in words, as data and as a plot."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treepolicy.commands.show import describe_test
from treepolicy.errors import InputError
from treepolicy.files import write_file
from treepolicy.policy import TreePolicy
from treepolicy.rollouts.candidates import Candidate
from treepolicy.rollouts.evaluation import Evaluation
from treepolicy.rollouts.statistics import mean_interval
from treepolicy.search import Outcome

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
    evaluation: Evaluation | None = None

    @property
    def goal_met(self) -> bool:
        return not self.outcome.unmet

    @property
    def frontier(self) -> tuple[Candidate, ...]:
        """The best policy at each size, largest first, with its validation returns."""
        return self.outcome.frontier

    def plot(self) -> Figure:
        """Validation return against size."""
        from treepolicy.views.frontier import plot_frontier

        if not self.frontier:
            raise InputError("There is no frontier to plot. Simplify with frontier=True.")
        floor = self.outcome.objective.min_mean if self.outcome.objective else None
        points = [(candidate.policy, candidate.returns) for candidate in self.frontier]
        return plot_frontier(points, chosen=self.policy, floor=floor)

    def save_frontier(self, out: Path) -> None:
        from treepolicy.views.style import figure_bytes

        for candidate in self.frontier:
            candidate.policy.save(_frontier_file(out, candidate.policy))
        write_file(frontier_plot_path(out), figure_bytes(self.plot()))

    def to_dict(self) -> dict[str, Any]:
        outcome, test = self.outcome, self.policy.provenance.result
        return {
            "mean_return": test and test.mean_return,
            "std_return": test and test.std_return,
            "episodes": test.episodes if test else 0,
            **_summary(self.policy, outcome.after),
            "before": _summary(self.original, outcome.before),
            "min_validation_return": outcome.objective and outcome.objective.min_mean,
            "goal_met": self.goal_met,
            "unmet": list(outcome.unmet),
            **self._requirements(),
            "interrupted": self.interrupted,
            "env_steps": outcome.env_steps,
            "path": self.path and str(self.path),
            "frontier": [
                _summary(candidate.policy, candidate)
                | {"path": self.path and str(_frontier_file(self.path, candidate.policy))}
                for candidate in self.frontier
            ],
        }

    def _requirements(self) -> dict[str, Any]:
        """Without a test, the validation episodes speak for the limits."""
        if not self.policy.provenance.requirements:
            return {}
        if self.evaluation is not None:
            return self.evaluation.requirements_dict()
        return {
            "requirements_met": bool(self.outcome.after and not self.outcome.after.violation.amount)
        }

    def __str__(self) -> str:
        from treepolicy.language import format_rules

        rules = format_rules(self.policy, header=False).rstrip("\n")
        return "\n".join([rules, "", *self._table(), "", *self._verdicts(), *self._files()])

    def __repr__(self) -> str:
        return str(self)

    def _table(self) -> Iterator[str]:
        rows = [
            ("before", self.original, self.outcome.before),
            ("after", self.policy, self.outcome.after),
            *(("frontier", candidate.policy, candidate) for candidate in self.frontier),
        ]
        yield f"{'':8} {'splits':>6} {'terms':>6} {'validation return':>18} {'lowest tenth':>13}"
        for name, policy, candidate in rows:
            returns = f" {candidate.mean:18.5g} {candidate.tail:13.5g}" if candidate else ""
            yield f"{name:8} {policy.n_splits:6} {policy.n_terms:6}{returns}"

    def _verdicts(self) -> Iterator[str]:
        outcome, test = self.outcome, self.policy.provenance.result
        floor, after = outcome.objective, outcome.after
        if floor and after:
            tail = (
                f", and {floor.min_tail:.5g} in their lowest tenth"
                if math.isfinite(floor.min_tail)
                else ""
            )
            yield f"The bar: a mean of {floor.min_mean:.5g} on {len(after.returns)} episodes{tail}."
            if self.goal_met and not floor.is_met_by(after):
                yield "The limits are met, but at a return below that bar."
        if not self.goal_met:
            yield "The goal was not met; this is the best policy found. " + " ".join(outcome.unmet)
        elif self.policy == self.original and not self.interrupted:
            yield "Nothing simpler or better was found. A larger --n-timesteps may find more."
        if test:
            yield describe_test(dataclasses.asdict(test))
        if self.evaluation is not None and (requirements := self.evaluation.requirements_text()):
            yield f"\n{requirements}"
        yield from self._removed_unreached()
        if self.interrupted:
            yield "Interrupted: this is the best policy so far, and it has not been tested."
            if self.path is not None:
                yield "The same command goes on from where it was."

    def _removed_unreached(self) -> Iterator[str]:
        """A person may have written a rule for a case that simulation never meets."""
        if questions := "; ".join(self.outcome.removed_unreached):
            yield (
                f"Removed, since no episode reached one of its sides: {questions}. If it is there "
                "for safety, state that as a claim, and pass --requirements."
            )

    def _files(self) -> Iterator[str]:
        if self.path is not None:
            resumed = self.outcome.resumed_steps
            earlier = f", of which {resumed:,} were played before an interruption" * bool(resumed)
            yield f"Saved {self.path} after {self.outcome.env_steps:,} steps{earlier}."
            if self.frontier:
                yield f"Saved the frontier in {frontier_plot_path(self.path).parent}."


def _frontier_file(out: Path, policy: TreePolicy) -> Path:
    name = f"{policy.n_splits}-splits-{policy.n_terms}-terms.json"
    return frontier_plot_path(out).with_name(name)


def _summary(policy: TreePolicy, candidate: Candidate | None) -> dict[str, Any]:
    validation = candidate and {
        "mean_return": candidate.mean,
        "interval": list(mean_interval(candidate.returns)),
        "lowest_tenth": candidate.tail,
        "episodes": len(candidate.returns),
    }
    return {"n_splits": policy.n_splits, "n_terms": policy.n_terms, "validation": validation}
