"""`report`: the evidence for a policy, as one page for a reviewer."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Unpack

from treepolicy.commands.check import check
from treepolicy.commands.diff import diff_of
from treepolicy.commands.evaluate import Entries, evaluate, name_entries
from treepolicy.controllers.resolver import ControllerLike
from treepolicy.environments.environment import EnvLike
from treepolicy.environments.loading import EnvOptions, PolicyLike, load_with_task
from treepolicy.environments.seeds import FIRST_TEST_SEED, TEST_EPISODES
from treepolicy.files import PathLike, reserving
from treepolicy.policy.storage import to_json
from treepolicy.rollouts.evaluation import Evaluation
from treepolicy.training.commands import command_line, env_flags
from treepolicy.verification.requirements.options import RequirementOptions
from treepolicy.verification.requirements.reading import Requirements
from treepolicy.views.downloads import Downloads
from treepolicy.views.pages import Page, check_page_path
from treepolicy.views.report import report_page
from treepolicy.views.reproduction import carry_entry, carry_flags


def report(
    policy: PolicyLike,
    out: PathLike | None = None,
    env: EnvLike | None = None,
    *,
    baselines: ControllerLike | Entries = (),
    claims: PathLike | None = None,
    requirements: PathLike | None = None,
    require: Sequence[str] = (),
    vary: Sequence[str] = (),
    no_requirements: bool = False,
    episodes: int = TEST_EPISODES,
    seed: int = FIRST_TEST_SEED,
    metrics: str | Sequence[str] = (),
    trust: bool = False,
    quiet: bool = False,
    **options: Unpack[EnvOptions],
) -> Page:
    """`baselines` are anything that `evaluate` takes, and `claims` a file that `check` takes. The
    requirements are as in `evaluate`.

    The page shows itself in a notebook, and is written to `out` if that is given. It holds every
    file that this call names, the environment's code included.
    """
    if out is not None:
        check_page_path(out)
    with reserving(out):
        loaded, task = load_with_task(policy, env, **options)
        required = RequirementOptions(requirements, require, vary, no_requirements).read(
            task, loaded
        )
        loaded = loaded.with_provenance(requirements=required.lines)
        answers = check(loaded, claims=claims) if claims is not None or required.claims else None
    if answers is not None:  # This page does check the limits.
        notes = tuple(note for note in answers.notes if not note.startswith("Not checked"))
        answers = dataclasses.replace(answers, notes=notes, unchecked_limits=())
    others = name_entries(baselines)
    (name,) = name_entries([policy])
    entries = {f"{name} (reported)" if name in others else name: loaded, **others}
    comparison = evaluate(
        entries,
        task.environment,
        episodes=episodes,
        seed=seed,
        metrics=metrics,
        trace=True,
        trust=trust,
        quiet=quiet,
        describe=options.get("describe"),
    )

    ours, *rivals = comparison
    downloads = Downloads()
    assert ours.policy is not None
    file = downloads.add("policy.json", to_json(ours.policy).encode())
    place = env_flags(task.environment) | {"describe": options.get("describe")}
    place = carry_flags(place, task.environment, options.get("env_kwargs") or {}, downloads)
    carried = [carry_entry(others[rival.name], rival, downloads) for rival in rivals]
    claims_file = None if claims is None else downloads.add_file(claims)
    played = {"episodes": episodes, "seed": seed, "metric": list(ours.metrics)}
    played |= {"trust": trust, **place}
    commands = [
        command_line("evaluate", file, *carried, **played),
        *_replay_of_the_worst(ours, required, file, place),
        command_line(
            "report", file, out="report.html", baseline=carried, claims=claims_file, **played
        ),
    ]
    page = report_page(
        comparison,
        claims=answers,
        diffs=[diff_of(rival, ours, claims) for rival in rivals if rival.policy is not None],
        commands=commands,
        downloads=downloads,
    )
    return page if out is None else page.save(out)


def _replay_of_the_worst(
    ours: Evaluation, required: Requirements, file: str, place: dict[str, Any]
) -> list[str]:
    """No command for a scenario with sensor errors, which `replay` cannot add."""
    worst = min(ours.scenarios, key=lambda name: ours.scenarios[name].returns.min(), default="")
    (scenario,) = (one for one in required.scenarios if one.name == worst)
    if any([*scenario.sensor_bias.values(), *scenario.sensor_noise.values()]):
        return []
    place = place | {"env_kwargs": {**place["env_kwargs"], **scenario.env_kwargs}}
    return [command_line("replay", file, out="worst.html", seed=ours.worst_seed, **place)]
