"""`report`: the evidence for a policy, as one page for a reviewer."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Annotated, Any

from treepolicy.commands import options
from treepolicy.commands.options import EnvironmentOptions, EpisodeOptions, RequirementOptions
from treepolicy.commands.request import Flag, PathLike, Several, command
from treepolicy.files import reserving

if TYPE_CHECKING:
    from treepolicy.environments.task import Task
    from treepolicy.rollouts.comparison import Comparison
    from treepolicy.verification.requirements.reading import Requirements
    from treepolicy.views.pages import Page
    from treepolicy.views.reproduction import Downloads


class ReportRequest(RequirementOptions, EpisodeOptions, EnvironmentOptions):
    """`baselines` are anything that `evaluate` takes, and `claims` a file that `check` takes.

    The page shows itself in a notebook, and is written to `out` if that is given. It holds the
    rules compared, their requirements and their description, and no other file but `include`.
    """

    epilog = "Exits with 1 if the requirements are not met, and with 3 if that is undecided."

    policy: options.Policy
    out: Annotated[PathLike | None, Flag("the page to write", "FILE.html", required=True)] = None
    env: options.Env = None
    _: KW_ONLY
    baselines: Annotated[
        Several, Flag(f"beside {options.PLAYER_HELP}", "POLICY", name="--baseline")
    ] = ()
    claims: Annotated[PathLike | None, Flag("check these claims, as `check` does")] = None
    include: Annotated[
        Sequence[PathLike] | PathLike, Flag("also hold these files or folders", "PATH")
    ] = ()
    stress_steps: Annotated[
        int | None, Flag("the budget of `stress` under requirements; 0 leaves it out", minimum=0)
    ] = None
    trust: options.Trust = False
    quiet: options.Quiet = False

    def run(self) -> "Page":
        from treepolicy.commands.check import CheckRequest
        from treepolicy.commands.evaluate import EvaluateRequest
        from treepolicy.controllers.resolver import by_name
        from treepolicy.environments.loading import load_with_task
        from treepolicy.privacy import redact
        from treepolicy.rollouts.stress import stress_test
        from treepolicy.views.diff import Diff, claim_changes
        from treepolicy.views.pages import checked_suffix
        from treepolicy.views.report import report_page
        from treepolicy.views.reproduction import Downloads

        checked_suffix(self.out, ".html")
        with reserving(self.out):
            downloads = Downloads(self.include)
            given, task = load_with_task(self.policy, self.env, **self.env_options)
            required = self.read_requirements(task, given)
            policy, answers = required.recorded_in(given), None
            if self.claims is not None or required.claims:
                answers = CheckRequest(policy, claims=self.claims).run()
                # This page does check the limits.
                notes = tuple(note for note in answers.notes if not note.startswith("Not checked"))
                answers = dataclasses.replace(answers, notes=notes, unchecked_limits=())
            others, (name,) = by_name(self.baselines, redact), by_name([self.policy], redact)
            comparison = EvaluateRequest(
                {f"{name} (reported)" if name in others else name: given, **others},
                task.environment,
                **self.values(EpisodeOptions, RequirementOptions),
                trace=True,
                trust=self.trust,
                quiet=self.quiet,
                describe=self.describe,
            ).run()
            ours, *rivals = comparison
            diffs = [
                Diff.of(rival, ours, claim_changes(rival.policy, policy, self.claims))
                for rival in rivals
                if rival.policy is not None
            ]
            commands, replay = self._commands(comparison, others, task, required, downloads)
            stress = None
            if required and self.stress_steps != 0:
                stress = stress_test(
                    policy, task, required, steps=self.stress_steps, quiet=self.quiet, replay=replay
                )
            page = report_page(
                comparison,
                claims=answers,
                stress=stress,
                diffs=diffs,
                commands=commands,
                downloads=downloads,
            )
            return page if self.out is None else page.save(self.out)

    def _commands(
        self,
        comparison: "Comparison",
        baselines: dict[str, Any],
        task: "Task",
        required: "Requirements",
        downloads: "Downloads",
    ) -> tuple[list[str], Callable[[int, list[str]], str]]:
        """Those that give the figures, the worst episode and the page again from `downloads`,
        and what gives the command that replays any episode.
        """
        from treepolicy.commands.evaluate import EvaluateRequest
        from treepolicy.commands.replay import ReplayRequest

        ours, *rivals = comparison
        assert ours.policy is not None
        file = downloads.add_policy("policy", ours.policy)
        others = [downloads.add_player(baselines[rival.name], rival.policy) for rival in rivals]
        place = downloads.renamed(options.environment_flags(task.environment))
        place["describe"] = downloads.add_description(self.describe)
        place["action_mask"] = self.action_mask
        played = {**self.values(EpisodeOptions), "trust": self.trust, **place}
        own: dict[str, Any] = {"claims": downloads.add_claims(self.claims, ours.policy)}
        own |= {"baselines": others, "include": downloads.included}
        own |= {"stress_steps": self.stress_steps}
        worst = ours.worst_scenario.name if ours.worst_scenario else ""
        (scenario,) = (one for one in required.scenarios if one.name == worst)

        def replay(seed: int, vary: list[str]) -> str:
            return ReplayRequest(file, "worst.html").command_line(seed=seed, vary=vary, **place)

        return [
            EvaluateRequest([file, *others]).command_line(**played),
            replay(ours.worst_seed, scenario.vary),
            ReportRequest(file, "report.html").command_line(**played, **own),
        ], replay


report = command(ReportRequest)
