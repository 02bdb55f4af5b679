"""`train --resume`: each option that comes with it is applied, or refused."""

from collections.abc import Iterable, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, Unpack

from treepolicy.controllers.resolver import resolve_teacher
from treepolicy.documents import as_json, read_yaml
from treepolicy.environments.descriptions import DescriptionLike
from treepolicy.environments.environment import Environment, EnvLike, is_same_reference
from treepolicy.environments.loading import EnvOptions, load_task, read_policy
from treepolicy.environments.task import Task
from treepolicy.environments.vector import BUILT_IN, VectorEnvLike, resolve_vector_env
from treepolicy.environments.wrappers import recorded_wrappers, resolve_wrappers
from treepolicy.errors import InputError
from treepolicy.policy.storage import schema_from_json
from treepolicy.rollouts.evaluator import Resources
from treepolicy.training.curve import check_tensorboard
from treepolicy.training.pipeline import Pipeline
from treepolicy.training.recipes import check_method, is_distilled, resolve_recipe
from treepolicy.training.reinforcement import as_callbacks
from treepolicy.training.run_folder import RunFolder, RunRecord
from treepolicy.training.schemas import with_recorded_schema
from treepolicy.verification.requirements.options import RequirementOptions
from treepolicy.verification.requirements.reading import read_requirements


def resume_run(
    folder: RunFolder,
    env: EnvLike | None,
    given: Mapping[str, Any],
    asked: RequirementOptions,
    *,
    trust: bool,
    workers: int,
    scheduler: str | None,
    vector_env: VectorEnvLike | None,
    quiet: bool,
    **options: Unpack[EnvOptions],
) -> None:
    """`given` holds those of `train`'s other keywords that the user gave."""
    folder.read_record()  # Before the lock, which would leave a file in a folder that is no run.
    with folder.locked():
        record = folder.read_record()
        _refuse_changes(record, given, options)
        learns = record.stage == "teacher" or (
            record.stage == "learning"
            and not is_distilled(record.policy, has_teacher=record.has_teacher)
        )
        callbacks = as_callbacks(given.get("callback"), learns=learns)
        if record.stage == "finished" and env is None:
            return
        task = _recorded_task(record, env, options)
        if record.stage == "finished":
            return
        method, has_teacher = check_method(record.policy), record.has_teacher
        recipe = resolve_recipe(
            method, task, config=folder.recipe, overrides={}, has_teacher=has_teacher
        )
        teacher = given.get("teacher", record.teacher_path)
        if has_teacher and teacher is None:
            raise InputError("This run's teacher was a Python object. Pass it again as teacher=.")
        teacher = resolve_teacher(teacher, task, trust=trust) if has_teacher else None
        if log := given.get("tensorboard_log"):
            check_tensorboard(Path(log))
        applied = {key: str(given[key]) for key in given.keys() & {"device", "tensorboard_log"}}
        recorded = record.vector_env if record.vector_env in BUILT_IN else None
        task = with_recorded_schema(task, record.inputs, record.describe)
        required = read_requirements(task.schema, recorded=record.provenance.requirements)
        if any(asked) and asked.read(task).lines != required.lines:
            raise _changed("requirements")
        vector = resolve_vector_env(
            vector_env or recorded, task.environment, is_varied=required.is_varied
        )
        resources = Resources(workers, scheduler, vector)
        start = read_policy(folder.init) if folder.init.exists() else None
        Pipeline(
            folder,
            record.model_copy(update=applied),
            recipe,
            task,
            teacher,
            start,
            resources,
            quiet,
            callbacks,
        ).run()


def description_of(describe: DescriptionLike | None) -> dict[str, Any] | None:
    """As run.json holds it."""
    if describe is None:
        return None
    return dict(describe if isinstance(describe, Mapping) else read_yaml(describe) or {})


def _refuse_changes(record: RunRecord, given: Mapping[str, Any], options: EnvOptions) -> None:
    made = record.provenance
    own: dict[str, Any] = {"policy": record.policy, "seed": made.seed, "simplify": record.simplify}
    own |= {"describe": record.describe, "max_episode_steps": made.max_episode_steps}
    own |= {
        "env_kwargs": made.env_kwargs,
        "keep_terms": record.keep_terms,
        "test_episodes": record.test_episodes,
    }
    asked = dict(given) | {
        "describe": description_of(options.get("describe")),
        "max_episode_steps": options.get("max_episode_steps"),
    }
    if made.env_kwargs is not None:
        kwargs = made.env_kwargs | dict(options.get("env_kwargs") or {})
        if "max_episode_steps" in kwargs.keys() - made.env_kwargs.keys():
            asked["max_episode_steps"] = kwargs.pop("max_episode_steps")
        asked["env_kwargs"] = as_json(kwargs) or kwargs
    if (wrappers := options.get("env_wrapper")) is not None:
        asked["env_wrapper"] = _anywhere(wrapper.entry for wrapper in resolve_wrappers(wrappers))
    own |= {"env_wrapper": _anywhere(made.env_wrapper), "frame_stack": made.frame_stack or 1}
    asked["frame_stack"] = options.get("frame_stack")
    own["action_mask"], asked["action_mask"] = (
        _is_masked(record),
        options.get("action_mask") or None,
    )
    free = {"callback", "device", "tensorboard_log", *["teacher"] * record.has_teacher}
    for key, value in asked.items():
        if key not in free and value is not None and value != own.get(key):
            raise _changed(key)


def _is_masked(record: RunRecord) -> bool:
    return record.inputs is not None and schema_from_json(record.inputs, source="run.json").masked


def _anywhere(entries: Iterable[Any]) -> list[tuple[str, Any]]:
    """Wrappers without their files' folders: a file counts as the same wherever it is now."""
    named = (entry if isinstance(entry, Mapping) else {entry: {}} for entry in entries)
    return [(PureWindowsPath(name).name, kwargs) for one in named for name, kwargs in one.items()]


def _recorded_task(record: RunRecord, env: EnvLike | None, options: EnvOptions) -> Task:
    made = record.provenance
    is_instance = hasattr(env, "step") and not isinstance(env, type)
    options = options | {"describe": record.describe, "max_episode_steps": made.max_episode_steps}
    if made.env_kwargs and not is_instance:
        options["env_kwargs"] = made.env_kwargs | dict(options.get("env_kwargs") or {})
    options["frame_stack"], options["action_mask"] = made.frame_stack, _is_masked(record)
    if options.get("env_wrapper") is None and not isinstance(env, Environment):
        options["env_wrapper"] = [one.entry for one in recorded_wrappers(made.env_wrapper)]
    task = load_task(env, made, **options)
    now = task.environment.provenance()
    if now["env"] and made.env and not is_same_reference(now["env"], made.env):
        raise _changed("env")
    for key in ("env_kwargs", "max_episode_steps"):
        if now[key] != getattr(made, key):
            raise _changed(key)
    return task


def _changed(key: str) -> InputError:
    return InputError(
        f"--resume continues a run with its own settings, and --{key.replace('_', '-')} is not one "
        "of them. Leave the others out, or start a new run."
    )
