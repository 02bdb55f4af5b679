"""`report`: the evidence for a policy, as one page for a reviewer."""

from collections.abc import Mapping, Sequence
from typing import Unpack

from treepolicy.api.check import check
from treepolicy.api.evaluate import Entries, evaluate, name_entries
from treepolicy.environments.environment import EnvLike
from treepolicy.environments.loading import EnvOptions, PolicyLike, load_with_task
from treepolicy.environments.seeds import FIRST_TEST_SEED, TEST_EPISODES
from treepolicy.files import PathLike, reserving
from treepolicy.graph import TreePolicy
from treepolicy.teachers.resolver import ControllerLike
from treepolicy.training.commands import command_line, env_flags
from treepolicy.views.pages import Page, check_page_path
from treepolicy.views.report import report_page


def report(
    policy: PolicyLike,
    out: PathLike | None = None,
    env: EnvLike | None = None,
    *,
    baselines: ControllerLike | Entries = (),
    claims: PathLike | None = None,
    episodes: int = TEST_EPISODES,
    seed: int = FIRST_TEST_SEED,
    metrics: str | Sequence[str] = (),
    trust: bool = False,
    quiet: bool = False,
    **options: Unpack[EnvOptions],
) -> Page:
    """`baselines` are anything that `evaluate` takes, and `claims` a file that `check` takes.

    The page shows itself in a notebook, and is written to `out` if that is given.
    """
    if out is not None:
        check_page_path(out)
    with reserving(out):
        loaded, task = load_with_task(policy, env, **options)
        answers = None if claims is None else check(loaded, claims=claims)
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

    file = "policy.json" if isinstance(policy, TreePolicy) else policy
    rivals = list(others.values())
    place = env_flags(task.environment) | {"describe": options.get("describe")}
    if isinstance(place["describe"], Mapping):
        place["describe"] = "<description>"
    played = {"episodes": episodes, "seed": seed, "metric": list(comparison[0].metrics)}
    played |= {"trust": trust, **place}
    commands = [
        command_line("evaluate", file, *rivals, **played),
        command_line("replay", file, out="worst.html", seed=comparison[0].worst_seed, **place),
        command_line("report", file, out="report.html", baseline=rivals, claims=claims, **played),
    ]
    page = report_page(comparison, claims=answers, commands=commands)
    return page if out is None else page.save(out)
