"""`report`: the evidence for a policy, as one page for a reviewer."""

import dataclasses
from typing import Any

from treepolicy.commands import options
from treepolicy.commands.check import check
from treepolicy.commands.evaluate import evaluate
from treepolicy.commands.options import EvaluateRequest, ReplayRequest, ReportRequest
from treepolicy.controllers.resolver import by_name
from treepolicy.environments.loading import load_with_task
from treepolicy.privacy import redact
from treepolicy.rollouts.stress import stress_test
from treepolicy.views.diff import Diff, claim_changes
from treepolicy.views.pages import Page, checked_suffix
from treepolicy.views.report import report_page
from treepolicy.views.reproduction import Downloads


@ReportRequest.command
def report(request: ReportRequest) -> Page:
    """`baselines` are anything that `evaluate` takes, and `claims` a file that `check` takes.

    The page shows itself in a notebook, and is written to `out` if that is given. It holds the
    rules compared, their requirements and their description, and no other file but `include`.
    """
    checked_suffix(request.out, ".html")
    downloads, steps, quiet = Downloads(request.include), request.stress_steps, request.quiet
    given, task = load_with_task(request.policy, request.env, **request.env_options)
    required = request.read_requirements(task, given)
    policy, answers = required.recorded_in(given), None
    if request.claims is not None or required.claims:
        answers = check(policy, claims=request.claims, encoding=request.encoding)
        # This page does check the limits.
        notes = tuple(note for note in answers.notes if not note.startswith("Not checked"))
        answers = dataclasses.replace(answers, notes=notes, unchecked_limits=())
    baselines, (name,) = by_name(request.baselines, redact), by_name([request.policy], redact)
    played: dict[str, Any] = request.values(options.EpisodeOptions) | {"trust": request.trust}
    ours, *rivals = comparison = evaluate(
        {f"{name} (reported)" if name in baselines else name: given, **baselines},
        task.environment,
        **played | request.values(options.RequirementOptions),
        trace=True,
        quiet=quiet,
        describe=request.describe,
        encoding=request.encoding,
    )
    diffs = [
        Diff.of(rival, ours, claim_changes(rival.policy, policy, request.claims))
        for rival in rivals
        if rival.policy is not None
    ]

    # The commands that give the figures, the worst episode and the page again from its downloads.
    file = downloads.add_policy("policy", ours.policy)
    others = [downloads.add_player(baselines[rival.name], rival.policy) for rival in rivals]
    place = downloads.renamed(options.environment_flags(task.environment))
    place["describe"] = downloads.add_description(request.describe)
    place["action_mask"] = request.action_mask
    own: dict[str, Any] = {"claims": downloads.add_claims(request.claims, ours.policy)}
    own |= {"baselines": others, "include": downloads.included, "stress_steps": steps}
    worst = ours.worst_scenario.name if ours.worst_scenario else ""
    (scenario,) = (one for one in required.scenarios if one.name == worst)

    def replay(seed: int, vary: list[str]) -> str:
        return ReplayRequest(file, "worst.html").command_line(seed=seed, vary=vary, **place)

    commands = [
        EvaluateRequest([file, *others]).command_line(**played, **place),
        replay(ours.worst_seed, scenario.vary),
        ReportRequest(file, "report.html").command_line(**played, **place, **own),
    ]
    stress = None
    if required and steps != 0:
        stress = stress_test(policy, task, required, steps=steps, quiet=quiet, replay=replay)
    page = report_page(
        comparison,
        claims=answers,
        stress=stress,
        diffs=diffs,
        commands=commands,
        downloads=downloads,
    )
    return page if request.out is None else page.save(request.out)
