"""What `simplify` and `tune` return: the result in words, as data and as a plot."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treepolicy.commands.show import describe_test
from treepolicy.errors import ExitCode, InputError
from treepolicy.files import write_file
from treepolicy.language import format_number
from treepolicy.policy import TreePolicy
from treepolicy.policy.printing import format_rules
from treepolicy.printing import text_table
from treepolicy.rollouts.evaluation import Evaluation
from treepolicy.rollouts.statistics import mean_interval
from treepolicy.search import Outcome
from treepolicy.search.archive import Entry

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def frontier_plot_path(out: Path) -> Path:
    """The frontier's policies lie beside it."""
    return out.with_name(f"{out.stem}-frontier") / "frontier.png"


@dataclass(frozen=True, repr=False)
class SearchResult:
    """`policy` holds its test result, unless the test was left out or the work `interrupted`."""

    policy: TreePolicy
    outcome: Outcome
    evaluation: Evaluation | None
    path: Path | None

    @property
    def interrupted(self) -> bool:
        return self.outcome.interrupted

    @property
    def goal_met(self) -> bool | None:
        """None if the search was interrupted, and so has not said."""
        return None if self.interrupted else not self.outcome.unmet

    @property
    def exit_code(self) -> int:
        if self.interrupted:
            return ExitCode.INTERRUPTED
        if not self.goal_met:
            return ExitCode.NOT_MET
        return self.evaluation.exit_code if self.evaluation else ExitCode.OK

    def to_dict(self) -> dict[str, Any]:
        return {
            "n_splits": self.policy.n_splits,
            "n_terms": self.policy.n_terms,
            "goal_met": self.goal_met,
            "unmet": list(self.outcome.unmet),
            **self._requirements(),
            "interrupted": self.interrupted,
            "env_steps": self.outcome.env_steps,
            "path": self.path and str(self.path),
        }

    def _requirements(self) -> dict[str, Any]:
        """The episodes that chose the policy can show a limit broken, but never kept."""
        if self.evaluation is not None:
            return self.evaluation.requirements_dict()
        is_broken = self.outcome.after and self.outcome.after.violation.amount
        met = {"requirements_met": False if is_broken else None}
        return met if self.policy.provenance.requirements else {}

    def __repr__(self) -> str:
        return str(self)

    def _ending(self) -> Iterator[str]:
        if self.interrupted:
            yield "Interrupted: this is the best policy so far, and it has not been tested."
        if self.path is None:
            return
        if self.interrupted:
            yield "The same command goes on from where it was."
        resumed = self.outcome.resumed_steps
        earlier = f", of which {resumed:,} were played before an interruption" * bool(resumed)
        yield f"Saved {self.path} after {self.outcome.env_steps:,} steps{earlier}."

    def _unmet(self) -> Iterator[str]:
        if unmet := " ".join(self.outcome.unmet):
            yield f"The goal was not met; this is the best policy found. {unmet}"


@dataclass(frozen=True, repr=False)
class Tuned(SearchResult):
    """`parameters` holds each one's value before and after."""

    text: str
    parameters: dict[str, tuple[float, float]]
    on_bounds: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        before, after = self.outcome.before, self.outcome.after
        return {
            "parameters": {
                name: {"before": old, "after": new} for name, (old, new) in self.parameters.items()
            },
            "on_bounds": list(self.on_bounds),
            "validation_return": before and after and {"before": before.mean, "after": after.mean},
            **(self.evaluation.to_dict() if self.evaluation else {}),
            **super().to_dict(),
        }

    def __str__(self) -> str:
        bound = "on the bound of its range: a wider one may earn more"
        rows = [
            (name, " -> ".join(map(format_number, change)), bound * (name in self.on_bounds))
            for name, change in self.parameters.items()
        ]
        lines = [text_table(rows, left=range(3))]
        if (before := self.outcome.before) and (after := self.outcome.after):
            lines += ["", f"Validation return: {before.mean:.5g} -> {after.mean:.5g}"]
        lines += self._unmet()
        if self.evaluation is not None:
            lines += ["", str(self.evaluation)]
        return "\n".join([*lines, *self._ending()])


@dataclass(frozen=True, repr=False)
class Simplified(SearchResult):
    original: TreePolicy

    @property
    def frontier(self) -> tuple[Entry, ...]:
        """The best policy at each size, largest first, with its validation returns."""
        return self.outcome.frontier

    def plot(self, ax: Axes | None = None) -> Figure:
        """Validation return against size."""
        from treepolicy.views.returns import plot_frontier

        if not self.frontier:
            raise InputError("There is no frontier to plot. Simplify with frontier=True.")
        points = [(candidate.policy, candidate.returns) for candidate in self.frontier]
        return plot_frontier(points, chosen=self.policy, floor=self.outcome.min_return, ax=ax)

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
            "min_validation_return": outcome.min_return,
            "constant_return": outcome.constant_return,
            "random_return": outcome.random_return,
            "changed_tests": list(outcome.changed_tests),
            **super().to_dict(),
            "frontier": [
                _summary(candidate.policy, candidate)
                | {"path": self.path and str(_frontier_file(self.path, candidate.policy))}
                for candidate in self.frontier
            ],
        }

    def __str__(self) -> str:
        rules = format_rules(self.policy, header=False).rstrip("\n")
        lines = [rules, "", self._table(), "", *self._verdicts(), *self._ending()]
        if self.path is not None and self.frontier:
            lines.append(f"Saved the frontier in {frontier_plot_path(self.path).parent}.")
        return "\n".join(lines)

    def _table(self) -> str:
        listed = [
            ("before", self.original, self.outcome.before),
            ("after", self.policy, self.outcome.after),
            *(("frontier", candidate.policy, candidate) for candidate in self.frontier),
        ]
        rows = [
            [name, policy.n_splits, policy.n_terms]
            + ([f"{candidate.mean:.5g}", f"{candidate.tail:.5g}"] if candidate else [])
            for name, policy, candidate in listed
        ]
        return text_table(rows, ("", "splits", "terms", "validation return", "lowest tenth"))

    def _verdicts(self) -> Iterator[str]:
        bar, after = self.outcome.min_return, self.outcome.after
        if bar is not None and after:
            yield f"The bar: a mean of {bar:.5g} on {len(after.returns)} episodes."
            if self.goal_met and after.mean < bar:
                yield "The limits are met, but at a return below that bar."
        yield from self._unmet()
        if self.goal_met and self.policy == self.original:
            yield "Nothing simpler or better was found. A larger --n-timesteps may find more."
        yield from self.outcome.changed_tests
        if test := self.policy.provenance.result:
            yield describe_test(dataclasses.asdict(test))
        if self.evaluation is not None and (requirements := self.evaluation.requirements_text()):
            yield f"\n{requirements}"


def _frontier_file(out: Path, policy: TreePolicy) -> Path:
    name = f"{policy.n_splits}-splits-{policy.n_terms}-terms.json"
    return frontier_plot_path(out).with_name(name)


def _summary(policy: TreePolicy, candidate: Entry | None) -> dict[str, Any]:
    validation = candidate and {
        "mean_return": candidate.mean,
        "interval": list(mean_interval(candidate.returns)),
        "lowest_tenth": candidate.tail,
        "episodes": len(candidate.returns),
    }
    return {"n_splits": policy.n_splits, "n_terms": policy.n_terms, "validation": validation}
