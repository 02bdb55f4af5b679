"""`simplify`: from POLICY to a smaller one, tested and saved."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from treepolicy.api.load import policy_path
from treepolicy.documents import validate
from treepolicy.environments.environment import EnvLike
from treepolicy.environments.loading import EnvOptions, PolicyLike, load_with_task, updating
from treepolicy.environments.seeds import TEST_EPISODES, check_seed, evaluation_seeds
from treepolicy.environments.task import Task
from treepolicy.environments.vector import VectorEnvLike, resolve_vector_env
from treepolicy.errors import InputError
from treepolicy.evaluation.candidates import Candidate
from treepolicy.evaluation.constraints import Constraints
from treepolicy.evaluation.evaluation import Evaluation
from treepolicy.evaluation.evaluator import Evaluator, Resources
from treepolicy.evaluation.statistics import mean_interval
from treepolicy.evaluation.testing import evaluate_all
from treepolicy.files import PathLike, check_writable, write_file
from treepolicy.graph import TreeController, TreePolicy
from treepolicy.graph.rules.formatter import NodeFormatter
from treepolicy.progress import progress
from treepolicy.requirements.options import RequirementOptions
from treepolicy.requirements.reading import Requirements
from treepolicy.search import Outcome, SimplificationSettings, simplify_policy
from treepolicy.search.limit_polishing import STEPS_UNDER_LIMITS
from treepolicy.training.commands import command_line

if TYPE_CHECKING:
    from matplotlib.figure import Figure


# Four times the short simplification that ends `train`.
DEFAULT_STEPS = 2_000_000


def simplify(
    policy: PolicyLike,
    out: PathLike | None = None,
    *,
    max_splits: int | None = None,
    max_terms_per_split: int | None = None,
    min_return: float | None = None,
    tolerance: float | None = None,
    polish_only: bool = False,
    polish_step: float | None = None,
    frontier: bool = False,
    requirements: PathLike | None = None,
    require: Sequence[str] = (),
    vary: Sequence[str] = (),
    no_requirements: bool = False,
    n_timesteps: int | None = None,
    test: bool = True,
    test_episodes: int = TEST_EPISODES,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    vector_env: VectorEnvLike | None = None,
    quiet: bool = False,
    env: EnvLike | None = None,
    **options: Unpack[EnvOptions],
) -> Simplified:
    """Make a policy smaller, sparser and rounder, and test it.

    By default the validation return may fall by 1%, in the mean and in the lowest tenth of the
    episodes. `out` holds the best policy so far at all times, and Ctrl-C returns it untested.
    `test=False` leaves the test episodes unseen, for choosing among several results.
    `workers=None` takes every core; the result is the same for any number. The policy keeps
    the `requirements` in that file or else its recorded ones, and the lines `require` and `vary`.
    """
    asked = _given(
        max_splits=max_splits,
        max_terms_per_split=max_terms_per_split,
        min_return=min_return,
        tolerance=tolerance,
        polish_only=polish_only,
        polish_step=polish_step,
        frontier=frontier,
        n_timesteps=n_timesteps,
    )
    defaults = {"n_timesteps": DEFAULT_STEPS}
    settings = validate(SimplificationSettings, defaults | asked, source="simplify")
    check_seed(seed)
    path = policy_path(out, "simplify")
    if path is not None and frontier:
        check_writable(frontier_plot_path(path))
    seeds, asked_for = (
        evaluation_seeds(test_episodes),
        RequirementOptions(requirements, require, vary, no_requirements),
    )
    with updating(policy, out):
        loaded, task = load_with_task(policy, env, **options)
        wanted = asked_for.read(task, loaded)
    constraints = Constraints(wanted, loaded.schema)
    if constraints.limits and n_timesteps is None:
        settings = settings.model_copy(update={"n_timesteps": STEPS_UNDER_LIMITS})
    vector = resolve_vector_env(vector_env, task.environment, is_varied=wanted.is_varied)
    flags = asked | {"seed": seed or None, "no_test": not test, "env": env, **options}
    flags |= {"vector_env": vector_env, **asked_for.flags()}
    command = command_line("simplify", policy, "-o", out or "FILE.json", **flags)
    commands = (*loaded.provenance.commands, command)
    loaded = loaded.with_provenance(commands=commands, result=None, **task.environment.provenance())

    def save(best: TreePolicy) -> None:
        if path is not None:
            best.save(path)

    with Evaluator(task, Resources(workers, scheduler, vector), constraints) as evaluator:
        outcome = simplify_policy(loaded, evaluator, settings, seed=seed, on_best=save, quiet=quiet)
    best, interrupted = outcome.policy, outcome.interrupted
    if best.provenance.env_steps is not None:
        best = best.with_provenance(env_steps=best.provenance.env_steps + outcome.env_steps)
    evaluation = None
    if test and not interrupted:
        try:
            evaluation = tested(best, task, wanted, seeds, scheduler=scheduler, quiet=quiet)
            best = evaluation.policy or best
        except KeyboardInterrupt:
            interrupted = True
    save(best)
    result = Simplified(best, loaded, outcome, path, interrupted, evaluation)
    if path is not None and outcome.frontier:
        result.save_frontier(path)
    return result


def tested(
    policy: TreePolicy,
    task: Task,
    requirements: Requirements,
    seeds: list[int],
    *,
    scheduler: str | None,
    quiet: bool,
) -> Evaluation:
    controller = TreeController(policy)
    controller.name = "test"
    with (
        Evaluator(task, Resources(scheduler=scheduler)) as evaluator,
        progress("Testing", len(seeds) * len(requirements.scenarios), quiet=quiet) as advance,
    ):
        evaluator.on_episodes = lambda: advance(evaluator.episodes)
        return evaluate_all([controller], evaluator, seeds, requirements)[0]


def _given(**arguments: Any) -> dict[str, Any]:
    return {key: value for key, value in arguments.items() if value is not None}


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
        from treepolicy.graph.rules import format_rules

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
            yield (
                f"Test return: {test.mean_return:.5g} ± {test.std_return:.3g} "
                f"(standard deviation) over {test.episodes} episodes."
            )
        if self.evaluation is not None and (requirements := self.evaluation.requirements_text()):
            yield f"\n{requirements}"
        yield from self._removed_unreached()
        if self.interrupted:
            yield "Interrupted: this is the best policy so far, and it has not been tested."

    def _removed_unreached(self) -> Iterator[str]:
        """A person may have written a rule for a case that simulation never meets."""
        original, formatter = self.original, NodeFormatter(self.original)
        if original.provenance.method is None and (gone := self.outcome.removed_unreached):
            questions = "; ".join(formatter.question(split) for split in gone)
            yield (
                f"Removed, since no episode reached one of its sides: {questions}. If it is there "
                "for safety, state that as a claim, and pass --requirements."
            )

    def _files(self) -> Iterator[str]:
        if self.path is not None:
            yield f"Saved {self.path} after {self.outcome.env_steps:,} steps."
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
