"""`report`: the evidence for a policy, as one page for a reviewer."""

import json
import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from treepolicy.files import PathLike
from treepolicy.rollouts.environment import Environment, EnvLike
from treepolicy.rollouts.seeds import FIRST_TEST_SEED, TEST_EPISODES
from treepolicy.runs.entries import Entries, Entry, as_entries, name_entries
from treepolicy.runs.evaluating import evaluate
from treepolicy.runs.loading import EnvOptions, PolicyLike, load_with_task
from treepolicy.views.pages import Page, check_page_path
from treepolicy.views.report import report_page


def report(
    policy: PolicyLike,
    out: PathLike | None = None,
    env: EnvLike | None = None,
    *,
    baselines: Entry | Entries = (),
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
    loaded, task = load_with_task(policy, env, **options)
    answers = None
    if claims is not None:
        from treepolicy.runs.checking import check

        answers = check(loaded, claims=claims)
    others = name_entries(as_entries(baselines))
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

    file = _typed(policy, "policy.json")
    rivals = [_typed(entry, f"<{label}>") for label, entry in others.items()]
    place = _env_flags(task.environment, options.get("describe"))
    played = ["--episodes", episodes, "--seed", seed, *_flag("--metric", *comparison[0].metrics)]
    played += ["--trust"] * trust + place
    checked = [] if claims is None else ["--claims", claims]
    commands: list[list[Any]] = [
        ["evaluate", file, *rivals, *played],
        ["replay", file, "-o", "worst.html", "--seed", comparison[0].worst_seed, *place],
        ["report", file, "-o", "report.html", *_flag("--baseline", *rivals), *checked, *played],
    ]
    lines = [shlex.join(["treepolicy", *map(str, command)]) for command in commands]
    if any(word.startswith("<") for word in (*rivals, *place)):
        lines.insert(0, "# What stands in <> was a Python object. Put a file in its place.")
    page = report_page(comparison, claims=answers, commands=lines)
    return page if out is None else page.save(out)


def _typed(argument: object, placeholder: str) -> str:
    """An argument as it is typed on the command line, if it can be."""
    return str(argument) if isinstance(argument, str | os.PathLike) else placeholder


def _flag(name: str, *values: object) -> list[Any]:
    return [name, *values] if values else []


def _env_flags(
    environment: Environment, describe: PathLike | Mapping[str, Any] | None
) -> list[str]:
    pairs = (
        f"{key}:{json.dumps(value, default=lambda item: f'<{type(item).__name__}>')}"
        for key, value in environment.kwargs.items()
    )
    flags = ["--env", environment.reference or f"<{environment.name}>"]
    flags += _flag("--env-kwargs", *pairs) + _flag("--gym-packages", *environment.packages)
    if environment.max_episode_steps:
        flags += ["--max-episode-steps", str(environment.max_episode_steps)]
    return flags if describe is None else [*flags, "--describe", _typed(describe, "<description>")]
