"""The task that an interrupted run learned on, from its record and what the user names again."""

from collections.abc import Iterable, Mapping
from pathlib import PureWindowsPath
from typing import Any

from treepolicy.documents import read_yaml
from treepolicy.environments.descriptions import DescriptionLike
from treepolicy.environments.environment import Environment, EnvLike, is_same_reference
from treepolicy.environments.loading import load_task
from treepolicy.environments.task import Task
from treepolicy.environments.wrappers import recorded_wrappers
from treepolicy.errors import InputError
from treepolicy.policy.storage import schema_from_json
from treepolicy.privacy import is_withheld, redact
from treepolicy.training.run_folder import RunRecord
from treepolicy.training.schemas import with_recorded_schema


def recorded_task(record: RunRecord, env: EnvLike | None, options: Mapping[str, Any]) -> Task:
    """`options` may repeat the run's own, and must repeat what its record withholds."""
    made = record.provenance
    is_masked = bool(record.inputs and schema_from_json(record.inputs, source="run.json").masked)
    own = {"describe": record.describe, "action_mask": is_masked}
    own |= {"max_episode_steps": made.max_episode_steps, "frame_stack": made.frame_stack or 1}
    for key in own.keys() & options.keys():
        if own[key] != (description_of(options[key]) if key == "describe" else options[key]):
            raise changed(f"--{key.replace('_', '-')}")

    asked: Any = {**options, **own}
    if made.env_kwargs and (isinstance(env, type) or not hasattr(env, "step")):
        asked["env_kwargs"] = made.env_kwargs | dict(options.get("env_kwargs", {}))
        if not isinstance(env, Environment):
            _ask_for_withheld(asked["env_kwargs"])
        else:  # A sweep's, which has all of its arguments.
            del asked["env_kwargs"]
    if "env_wrapper" not in options and not isinstance(env, Environment):
        asked["env_wrapper"] = [one.entry for one in recorded_wrappers(made.env_wrapper)]
    task = load_task(env, made, **asked)

    now = task.environment.provenance()
    if now["env"] and made.env and not is_same_reference(now["env"], made.env):
        raise changed("--env")
    if now["max_episode_steps"] != made.max_episode_steps:
        raise changed("--max-episode-steps")
    if redact(now["env_kwargs"]) != redact(made.env_kwargs):
        raise changed("--env-kwargs")
    if _anywhere(now["env_wrapper"]) != _anywhere(made.env_wrapper):
        raise changed("--env-wrapper")
    return with_recorded_schema(task, record.inputs, record.describe)


def _ask_for_withheld(kwargs: Mapping[str, Any]) -> None:
    if missing := " ".join(f"{key}:..." for key, value in kwargs.items() if is_withheld(value)):
        raise InputError(
            f"A run stores no secret and no absolute path. Give them again: --env-kwargs {missing}"
        )


def description_of(describe: DescriptionLike | None) -> dict[str, Any] | None:
    """As run.json holds it."""
    if describe is None:
        return None
    return dict(describe if isinstance(describe, Mapping) else read_yaml(describe) or {})


def _anywhere(entries: Iterable[Any]) -> list[tuple[str, Any]]:
    """Wrappers without their files' folders: a file counts as the same wherever it is now."""
    named = (entry if isinstance(entry, Mapping) else {entry: {}} for entry in entries)
    return [(PureWindowsPath(name).name, redact(one[name])) for one in named for name in one]


def changed(flag: str) -> InputError:
    return InputError(
        f"--resume continues a run with its own settings, and {flag} is not one of them. "
        "Leave the others out, or start a new run."
    )
