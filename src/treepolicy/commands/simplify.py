"""`simplify`: from POLICY to a smaller one, tested and saved."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from treepolicy.commands.options import (
    Env,
    EnvironmentOptions,
    Policy,
    Quiet,
    RequirementOptions,
    ResourceOptions,
    Seed,
    TestEpisodes,
)
from treepolicy.commands.request import Flag, PathLike, Request, command
from treepolicy.files import check_writable, locked

if TYPE_CHECKING:
    from treepolicy.commands.search_results import Simplified
    from treepolicy.environments.task import Task
    from treepolicy.rollouts.constraints import Constraints
    from treepolicy.search import SearchSettings
    from treepolicy.training.searching import Search


@dataclass(frozen=True, kw_only=True)
class SearchOptions(RequirementOptions, ResourceOptions, EnvironmentOptions):
    """What `simplify` and `tune` share."""

    group = "effort"

    n_timesteps: Annotated[
        int | None, Flag("the step budget (default: by the task)", "N", short="-n")
    ] = None
    seed: Seed = 0
    test: Annotated[bool, Flag("leave the test episodes for a final choice")] = True
    test_episodes: TestEpisodes = 100
    quiet: Quiet = False
    callback: Any = None
    env: Env = None

    def settings(self, source: str, **goals: Any) -> "SearchSettings":
        from treepolicy.documents import validate
        from treepolicy.search import SearchSettings

        asked = goals | {"n_timesteps": self.n_timesteps}
        given = {key: value for key, value in asked.items() if value is not None}
        return validate(SearchSettings, given, source=source)

    def search(
        self, task: "Task", constraints: "Constraints", settings: "SearchSettings"
    ) -> "Search":
        from treepolicy.environments.seeds import check_seed, evaluation_seeds
        from treepolicy.training.callbacks import Callbacks
        from treepolicy.training.searching import Search

        check_seed(self.seed)
        callbacks = Callbacks(self.callback)
        callbacks.check(learns=False)
        return Search(
            task,
            self.resources(task, constraints.requirements),
            constraints,
            settings,
            self.seed,
            evaluation_seeds(self.test_episodes) if self.test else [],
            callbacks,
            self.quiet,
        )


@dataclass(frozen=True, kw_only=True)
class Goals(Request):
    """Each is the setting of the search with the same name."""

    group = "goals"

    tolerance: Annotated[
        float | None,
        Flag("the share of the lead over the best constant to give up (default: 0.01)", "SHARE"),
    ] = None
    min_return: Annotated[
        float | None, Flag("reach or keep this validation return instead", "R")
    ] = None
    max_terms: Annotated[int | None, Flag("the best policy within N terms", "N")] = None
    max_splits: Annotated[int | None, Flag("at most K splits, whatever that costs", "K")] = None
    max_terms_per_split: Annotated[int | None, Flag("at most T terms in each split", "T")] = None
    find_signals: Annotated[
        bool | None, Flag("let the search add signals of its own (default: no)")
    ] = None
    polish_only: Annotated[bool, Flag("tune the numbers and keep the structure")] = False
    polish_step: Annotated[
        float | None, Flag("the tuner's first step, such as 0.1 (default: found by trial)", "SIZE")
    ] = None
    frontier: Annotated[bool, Flag("also save and plot the best policy at each size")] = False


@dataclass(frozen=True)
class SimplifyRequest(Goals, SearchOptions):
    """Make a policy smaller, sparser and rounder, and test it.

    `out` holds the best policy so far at all times, and Ctrl-C returns it untested. After an
    interruption or a kill, the same call goes on from where it was. `test=False` leaves the test
    episodes unseen, for choosing among several results. `callback` gets each `Round` of the
    search, and ends it by returning False.
    """

    epilog = "Exits with 1 if a goal or a requirement is not met."

    policy: Policy
    out: Annotated[
        PathLike | None, Flag("the .json to write", "FILE", short="-o", required=True)
    ] = None

    def run(self) -> "Simplified":
        from treepolicy.commands.load import policy_path
        from treepolicy.commands.search_results import Simplified, frontier_plot_path
        from treepolicy.environments.loading import load_with_task, updating
        from treepolicy.policy import TreePolicy
        from treepolicy.policy.storage import to_json
        from treepolicy.rollouts.constraints import Constraints
        from treepolicy.training.searching import SearchOutput

        settings = self.settings("simplify", **self.values(Goals))
        path = policy_path(self.out, "simplify")
        if path is not None and self.frontier:
            check_writable(frontier_plot_path(path))
        with locked(path):
            output = SearchOutput(path, self.policy)
            with updating(self.policy, path):
                start, task = load_with_task(output.source, self.env, **self.env_options)
                constraints = Constraints(self.read_requirements(task, start), start.schema)
            line = self.command_line(
                out=path or "FILE.json", workers=None, scheduler=None, quiet=None
            )
            start = start.with_provenance(
                commands=(*start.provenance.commands, line),
                result=None,
                **task.environment.provenance(),
            )

            def save(best: TreePolicy) -> None:
                output.write(to_json(best).encode())

            outcome, evaluation = self.search(task, constraints, settings).run(start, output, save)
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
