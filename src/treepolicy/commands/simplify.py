"""`simplify`: from POLICY to a smaller one, tested and saved."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treepolicy.checkpoints import CheckpointFile
from treepolicy.commands.load import is_stored_in, policy_path
from treepolicy.commands.options import SimplifyRequest
from treepolicy.commands.searching import SavedSearch, SearchResult, digest
from treepolicy.commands.show import describe_test
from treepolicy.errors import InputError, OutputError
from treepolicy.files import check_writable, write_file
from treepolicy.policy import TreePolicy
from treepolicy.policy.printing import format_rules
from treepolicy.policy.storage import to_json
from treepolicy.printing import text_table
from treepolicy.rollouts.constraints import Constraints
from treepolicy.rollouts.statistics import mean_interval
from treepolicy.search.archive import Entry

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@SimplifyRequest.command
def simplify(request: SimplifyRequest) -> "Simplified":
    """Make a policy smaller, sparser and rounder, and test it.

    `out` holds the best policy so far at all times, and Ctrl-C returns it untested. After an
    interruption or a kill, the same call goes on from where it was. `test=False` leaves the test
    episodes unseen, for choosing among several results. `callback` gets each `Round` of the
    search, and ends it by returning False.
    """
    path = policy_path(request.out, "simplify")
    if path is not None and request.frontier:
        check_writable(plot := _frontier_plot(path))
        if any(is_stored_in(request.policy, file) for file in plot.parent.glob("*-terms.json")):
            raise OutputError(f"The new frontier would replace {request.policy}. Change -o.")
    search = SavedSearch(request, request.policy, path)
    constraints = Constraints(search.requirements, search.start.schema)
    start = constraints.with_other_guards_released(search.start)
    line = request.command_line(out=path or "FILE.json", workers=None, scheduler=None, quiet=None)
    commands = (*start.provenance.commands, line)
    start = start.with_provenance(
        commands=commands, result=None, **search.task.environment.provenance()
    )

    def save(best: TreePolicy) -> None:
        search.write(to_json(best).encode())

    outcome, test = search.run(start, constraints, save)
    best = (test and test.policy) or outcome.policy
    if (earlier := start.provenance.env_steps) is not None:
        best = best.with_provenance(env_steps=earlier + outcome.env_steps)
    save(best)
    result = Simplified(best, outcome, test, path, original=start)
    if path is not None and outcome.frontier:
        result.save_frontier(path)
    search.finish(outcome)
    return result


@dataclass(frozen=True, repr=False)
class Simplified(SearchResult):
    original: TreePolicy

    @property
    def frontier(self) -> tuple[Entry, ...]:
        """The best policy at each size, largest first, with its validation returns."""
        return self.outcome.frontier

    def plot(self, ax: "Axes | None" = None) -> "Figure":
        """Validation return against size."""
        from treepolicy.views.returns import plot_frontier

        if not self.frontier:
            raise InputError("There is no frontier to plot. Simplify with frontier=True.")
        points = [(candidate.policy, candidate.returns) for candidate in self.frontier]
        return plot_frontier(points, chosen=self.policy, floor=self.outcome.min_return, ax=ax)

    def save_frontier(self, out: Path) -> None:
        """An earlier frontier's other sizes are removed, unless someone has changed their files."""
        from treepolicy.views.style import figure_bytes

        plot = _frontier_plot(out)
        saved = [one.policy.save(_frontier_file(out, one.policy)) for one in self.frontier]
        write_file(plot, figure_bytes(self.plot()))
        written = CheckpointFile(plot.with_name(".written.npz"))
        earlier = written.load() or {}
        for file in set(plot.parent.glob("*-terms.json")) - set(saved):
            if file.name in earlier and earlier[file.name] == digest(file.read_bytes()):
                file.unlink()
        written.save({file.name: digest(file.read_bytes()) for file in saved})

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
            lines.append(f"Saved the frontier in {_frontier_plot(self.path).parent}.")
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


def _frontier_plot(out: Path) -> Path:
    """The frontier's policies lie beside it."""
    return out.with_name(f"{out.stem}-frontier") / "frontier.png"


def _frontier_file(out: Path, policy: TreePolicy) -> Path:
    name = f"{policy.n_splits}-splits-{policy.n_terms}-terms.json"
    return _frontier_plot(out).with_name(name)


def _summary(policy: TreePolicy, candidate: Entry | None) -> dict[str, Any]:
    validation = candidate and {
        "mean_return": candidate.mean,
        "interval": list(mean_interval(candidate.returns)),
        "lowest_tenth": candidate.tail,
        "episodes": len(candidate.returns),
    }
    return {"n_splits": policy.n_splits, "n_terms": policy.n_terms, "validation": validation}
