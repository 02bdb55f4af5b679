"""`simplify`: from POLICY to a smaller one, tested and saved."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from treepolicy.commands import options
from treepolicy.commands.options import EnvironmentOptions, RequirementOptions, ResourceOptions
from treepolicy.commands.request import Flag, PathLike, Request, command
from treepolicy.files import check_writable, locked

if TYPE_CHECKING:
    from treepolicy.commands.search_results import Simplified
    from treepolicy.environments.task import Task
    from treepolicy.policy import TreePolicy
    from treepolicy.rollouts.constraints import Constraints
    from treepolicy.rollouts.evaluation import Evaluation
    from treepolicy.search import Outcome, ParameterSpace
    from treepolicy.training.search_output import SearchOutput


class SearchOptions(
    RequirementOptions, ResourceOptions, EnvironmentOptions, kw_only=True, heading="effort"
):
    """What `simplify` and `tune` share."""

    n_timesteps: Annotated[int | None, Flag("the step budget (default: by the task)")] = None
    seed: options.Seed = 0
    test: Annotated[bool, Flag("leave the test episodes for a final choice")] = True
    test_episodes: options.TestEpisodes = 100
    quiet: options.Quiet = False
    callback: Any = None
    env: options.Env = None

    def search(
        self,
        start: "TreePolicy | ParameterSpace",
        task: "Task",
        constraints: "Constraints",
        output: "SearchOutput",
        save: Callable[["TreePolicy"], None],
        **goals: Any,
    ) -> "tuple[Outcome, Evaluation | None]":
        """`save` gets each best policy so far. The last is tested, unless that is left out."""
        from treepolicy.documents import validate
        from treepolicy.environments.seeds import check_seed, evaluation_seeds
        from treepolicy.rollouts.evaluator import Evaluator, Resources
        from treepolicy.rollouts.testing import evaluate_all
        from treepolicy.search import SearchSettings, run_search
        from treepolicy.training.callbacks import Callbacks

        goals = {
            k: v for k, v in (goals | {"n_timesteps": self.n_timesteps}).items() if v is not None
        }
        settings = validate(SearchSettings, goals, source="The search")
        check_seed(self.seed)
        seeds, required = evaluation_seeds(self.test_episodes), constraints.requirements
        callbacks = Callbacks(self.callback)
        callbacks.check(learns=False)
        with Evaluator(task, self.resources(task, required), constraints) as evaluator:
            outcome = run_search(
                start,
                evaluator,
                settings,
                seed=self.seed,
                checkpoint=output.checkpoint,
                on_best=save,
                callback=callbacks.on_round,
                quiet=self.quiet,
            )
        save(outcome.policy)
        if outcome.interrupted or not self.test:
            return outcome, None
        try:
            where = Resources(scheduler=self.scheduler)
            return outcome, evaluate_all(
                [outcome.policy], task, required, seeds, resources=where, quiet=self.quiet
            )[0]
        except KeyboardInterrupt:
            return dataclasses.replace(outcome, interrupted=True), None


class Goals(Request, kw_only=True, heading="goals"):
    """Each is the setting of the search with the same name."""

    tolerance: Annotated[
        float | None,
        Flag("to give up, of the lead over the best constant (default: 0.01)", "SHARE"),
    ] = None
    min_return: Annotated[float | None, Flag("or reach or keep this validation return", "R")] = None
    max_terms: Annotated[int | None, Flag("the best policy within N terms")] = None
    max_splits: Annotated[int | None, Flag("at most K splits, whatever that costs", "K")] = None
    max_terms_per_split: Annotated[int | None, Flag("at most T terms in each split", "T")] = None
    find_signals: Annotated[bool | None, Flag("add signals of its own (default: no)")] = None
    polish_only: Annotated[bool, Flag("tune the numbers and keep the structure")] = False
    polish_step: Annotated[
        float | None, Flag("the tuner's first step, such as 0.1 (default: found by trial)", "SIZE")
    ] = None
    frontier: Annotated[bool, Flag("also save and plot the best policy at each size")] = False


class SimplifyRequest(Goals, SearchOptions):
    """Make a policy smaller, sparser and rounder, and test it.

    `out` holds the best policy so far at all times, and Ctrl-C returns it untested. After an
    interruption or a kill, the same call goes on from where it was. `test=False` leaves the test
    episodes unseen, for choosing among several results. `callback` gets each `Round` of the
    search, and ends it by returning False.
    """

    epilog = "Exits with 1 if a goal or a requirement is not met."

    policy: options.Policy
    out: Annotated[PathLike | None, Flag("the .json to write", required=True)] = None

    def run(self) -> "Simplified":
        from treepolicy.commands.load import policy_path
        from treepolicy.commands.search_results import Simplified, frontier_plot_path
        from treepolicy.environments.loading import load_with_task, updating
        from treepolicy.policy.storage import to_json
        from treepolicy.rollouts.constraints import Constraints
        from treepolicy.training.search_output import SearchOutput

        path = policy_path(self.out, "simplify")
        if path is not None and self.frontier:
            check_writable(frontier_plot_path(path))
        with locked(path):
            output = SearchOutput(path, self.policy)
            with updating(self.policy, path):
                start, task = load_with_task(output.source, self.env, **self.env_options)
                constraints = Constraints(self.read_requirements(task, start), start.schema)
            start = constraints.with_other_guards_released(start)
            line = self.command_line(
                out=path or "FILE.json", workers=None, scheduler=None, quiet=None
            )
            start = start.with_provenance(
                commands=(*start.provenance.commands, line),
                result=None,
                **task.environment.provenance(),
            )

            def save(best: "TreePolicy") -> None:
                output.write(to_json(best).encode())

            goals = self.values(Goals)
            outcome, evaluation = self.search(start, task, constraints, output, save, **goals)
            best = (evaluation and evaluation.policy) or outcome.policy
            if (earlier := start.provenance.env_steps) is not None:
                best = best.with_provenance(env_steps=earlier + outcome.env_steps)
            save(best)
            result = Simplified(best, outcome, evaluation, path, original=start)
            if path is not None and outcome.frontier:
                result.save_frontier(path)
            if not outcome.interrupted:
                output.finish()
        return result


simplify = command(SimplifyRequest)
