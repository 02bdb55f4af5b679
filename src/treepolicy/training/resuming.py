"""The plan of an interrupted run, from its folder and what the user names again."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import PureWindowsPath
from typing import TYPE_CHECKING, Any

from treepolicy.environments.descriptions import named_schema
from treepolicy.environments.environment import Environment, is_same_reference
from treepolicy.environments.loading import load_task, read_policy
from treepolicy.environments.spaces import check_fits, schema_of_spaces
from treepolicy.environments.task import Task
from treepolicy.environments.wrappers import recorded_wrappers
from treepolicy.errors import InputError
from treepolicy.files import utf8_only
from treepolicy.policy import Provenance, Schema
from treepolicy.policy.storage import schema_from_json
from treepolicy.privacy import is_withheld, redact
from treepolicy.training.methods import Method, choose_method
from treepolicy.training.planning import Plan, settings_of
from treepolicy.training.recipes import resolve_recipe
from treepolicy.training.run_folder import RunFolder, RunRecord
from treepolicy.verification.requirements.reading import read_requirements

if TYPE_CHECKING:
    from treepolicy.commands.train import TrainRequest


def resumed_plan(request: "TrainRequest", folder: RunFolder) -> Plan | None:
    """None if the run is finished. A setting other than the run's own is refused even then."""
    record = folder.read_record()
    request = _with_own_settings(request, record)
    if record.stage == "finished" and request.env is None:
        return None
    task, lines = _recorded_task(request, record), record.provenance.requirements
    init = read_policy(folder.init) if folder.init.exists() else None
    if request.requirements or request.require or request.vary or request.no_requirements:
        given = request.read_requirements(task, init)
        _check_same(
            "--requirements", (given.stored_lines, given.fallback), (lines, record.fallback)
        )
    else:
        given = read_requirements((init or task).schema, recorded=lines)
    if record.stage == "finished":
        return None
    required = dataclasses.replace(given, fallback=record.fallback)
    has_teacher = request.teacher is not None
    method = Method.of(request.policy, searches=record.simplify, has_teacher=has_teacher)
    algo = {"algo": request.algo} if isinstance(request.algo, type) else {}
    with utf8_only():
        recipe = resolve_recipe(
            method.name, task, config=folder.recipe, overrides=algo, has_teacher=has_teacher
        )
    resources = request.resources(task, required)
    return Plan(request, method, task, recipe, required, resources, init).with_teacher()


def _with_own_settings(request: "TrainRequest", record: RunRecord) -> "TrainRequest":
    """Those that decide what is learned may only be repeated."""
    own, asked, kept = record.settings, settings_of(request), {}
    if "policy" in request.given and isinstance(request.policy, str):
        asked["policy"] = choose_method(request).name
    free = {*request.remembered, "vector_env", *["teacher"] * record.has_teacher}
    _check_same("--out", request.out, None)
    for name, option in request.options.items():
        if name in request.of_the_task or (name in request.incidental and name not in free):
            continue
        if name not in request.given or getattr(request, name) is None:
            kept[name] = option.checked(own.get(name, option.default), is_data=True)
        elif name not in free:
            _check_same(option.spelling, asked[name], own.get(name, option.default))
    for name in ("policy", "algo", "teacher", "tensorboard_log"):
        value = str(kept.get(name))
        if record.stage != "finished" and (value.startswith("<") or is_withheld(value)):
            raise InputError(
                f"This run's {name} was {value}, which run.json does not hold: it stores no "
                "Python object and no absolute path. Give it again: "
                f"{request.options[name].spelling}, or {name}= in Python."
            )
    return dataclasses.replace(request, **kept)


def _recorded_task(request: "TrainRequest", record: RunRecord) -> Task:
    """The request may repeat the run's own options, and must repeat what its record withholds."""
    made, env, options = record.provenance, request.env, request.env_options
    schema = schema_from_json(record.inputs, source="run.json") if record.inputs else None
    own: Any = {"describe": record.describe, "action_mask": bool(schema and schema.masked)}
    own |= {"max_episode_steps": made.max_episode_steps, "frame_stack": made.frame_stack or 1}
    for name in own.keys() & options.keys():
        given = request.description if name == "describe" else options[name]
        _check_same(request.options[name].spelling, given, own[name])

    if not isinstance(env, Environment):  # A sweep's has all of its arguments and wrappers.
        if made.env_kwargs and (isinstance(env, type) or not hasattr(env, "step")):
            own["env_kwargs"] = _with_withheld(made.env_kwargs, request.env_kwargs or {})
        if "env_wrapper" not in options:
            own["env_wrapper"] = [one.entry for one in recorded_wrappers(made.env_wrapper)]
    task = load_task(env, made, **options | own)

    now = Provenance(**task.environment.provenance())
    _check_same("--env", not (now.env and made.env) or is_same_reference(now.env, made.env), True)
    _check_same("--max-episode-steps", now.max_episode_steps, made.max_episode_steps)
    _check_same("--env-kwargs", redact(now.env_kwargs), redact(made.env_kwargs))
    _check_same("--env-wrapper", _anywhere(now.env_wrapper), _anywhere(made.env_wrapper))
    if schema is not None:
        check_fits(schema, task.schema, policy="This run", env=task.environment.name)
    return dataclasses.replace(task, schema=schema or _first_releases_schema(task, record))


def _with_withheld(recorded: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    kwargs = {**recorded, **given}
    if missing := " ".join(f"{key}:..." for key, value in kwargs.items() if is_withheld(value)):
        raise InputError(
            f"A run stores no secret and no absolute path. Give them again: --env-kwargs {missing}"
        )
    return kwargs


def _first_releases_schema(task: Task, record: RunRecord) -> Schema:
    """It recorded none, read states whole, and named by place alone."""
    with task.environment.make() as env:
        plain = schema_of_spaces(env.observation_space, env.action_space)
        metadata = {**env.unwrapped.metadata, **env.metadata}
    return named_schema(plain, task.environment.name, metadata, record.describe).undecoded


def _anywhere(entries: Iterable[Any]) -> list[tuple[str, Any]]:
    """Wrappers without their files' folders: a file counts as the same wherever it is now."""
    named = (entry if isinstance(entry, Mapping) else {entry: {}} for entry in entries)
    return [(PureWindowsPath(name).name, redact(one[name])) for one in named for name in one]


def _check_same(flag: str, given: object, own: object) -> None:
    if given != own:
        raise InputError(
            f"--resume continues a run with its own settings, and {flag} is not one of them. "
            "Leave the others out, or start a new run."
        )
