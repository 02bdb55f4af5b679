"""`train`: check the request, claim a folder, and hand both to the stages."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

from treepolicy.api.run import Run
from treepolicy.documents import format_yaml, read_yaml
from treepolicy.environments.descriptions import Task
from treepolicy.environments.environment import EnvLike
from treepolicy.environments.loading import EnvOptions, PolicyLike, load, load_task, load_with_task
from treepolicy.environments.seeds import check_seed
from treepolicy.errors import InputError
from treepolicy.files import PathLike, write_file
from treepolicy.graph import Provenance, TreePolicy
from treepolicy.resources import versions
from treepolicy.training import warm_start
from treepolicy.training.commands import command_line, env_flags
from treepolicy.training.curve import check_tensorboard
from treepolicy.training.distilling import prepare_teacher
from treepolicy.training.pipeline import Stages
from treepolicy.training.recipes import Method, check_method, overlay, recipe_keys, resolve_recipe
from treepolicy.training.run_folder import RunFolder, RunRecord, new_folder


def train(
    env: EnvLike | None = None,
    policy: str = "dtsemnet",
    *,
    seed: int = 0,
    depth: int | None = None,
    max_splits: int | None = None,
    algo: str | None = None,
    n_timesteps: int | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    hyperparams: Mapping[str, Any] | None = None,
    teacher: Any = None,
    trust: bool = False,
    init: PolicyLike | None = None,
    simplify: bool = True,
    out: PathLike | None = None,
    resume: PathLike | None = None,
    device: str = "cpu",
    tensorboard_log: PathLike | None = None,
    quiet: bool = False,
    **options: Unpack[EnvOptions],
) -> Run:
    """Learn a policy, simplify it, test it, and write the run folder.

    `policy` is "dtsemnet", "em" or "tnt", or a baseline: "viper" or "mlp". With a `teacher` the
    policy is distilled; "em" and "tnt" train an MLP teacher if there is none. `init` continues
    reinforcement learning from a tree. `config` and `hyperparams` go over the packaged recipe.
    """
    sizing = {"depth": depth, "max_splits": max_splits, "algo": algo, "n_timesteps": n_timesteps}
    overrides = dict(hyperparams or {}) | {k: v for k, v in sizing.items() if v is not None}
    if resume is not None:
        if overrides or config or init or out or seed or not simplify or policy != "dtsemnet":
            raise InputError(
                "--resume continues a run with its own settings. Leave the others out."
            )
        return _resume(RunFolder(resume), env, teacher, trust=trust, quiet=quiet, **options)

    method = check_method(policy)
    check_seed(seed)
    if tensorboard_log is not None:
        check_tensorboard(Path(tensorboard_log))
    _check_combination(method, env, teacher, init, overrides)
    start, task = _start_and_task(init, env, **options)
    has_teacher = teacher is not None
    recipe = resolve_recipe(
        method,
        task,
        config=config,
        overrides=overrides,
        has_teacher=has_teacher,
        suitable_algorithms=warm_start.algorithms_for(start) if start else None,
    )
    if start is not None:
        warm_start.check_algorithm(start, recipe.algo)
    prepared = prepare_teacher(teacher, task, trust=trust) if has_teacher else None

    is_distilled = has_teacher or method not in ("dtsemnet", "mlp")
    flags = env_flags(task.environment) | {"describe": options.get("describe"), "policy": method}
    if isinstance(config, Mapping):  # On a command line, only a file can be a --config.
        hyperparams = overlay(dict(config), hyperparams or {})
        config = None
    flags |= {"seed": seed, **sizing, "config": config, "hyperparams": hyperparams}
    flags |= {"teacher": teacher, "init": init, "no_simplify": not simplify}
    earlier = start.provenance if start else Provenance()
    record = RunRecord(
        stage="teacher" if is_distilled and not has_teacher else "learning",
        policy=method,
        simplify=simplify,
        provenance=Provenance(
            **task.environment.provenance(),
            method=f"{method} ({'distilled' if is_distilled else recipe.algo})",
            seed=seed,
            teacher=earlier.teacher,
            commands=(*earlier.commands, command_line("train", **flags)),
            versions=versions("gymnasium", "stable-baselines3", "torch"),
        ),
        describe=_description(options.get("describe")),
        has_teacher=has_teacher,
        teacher_path=os.fspath(teacher) if isinstance(teacher, str | os.PathLike) else None,
        device=device,
        tensorboard_log=None if tensorboard_log is None else os.fspath(tensorboard_log),
    )
    with new_folder(out, f"{task.environment.name}_{method}") as folder:
        write_file(folder.recipe, format_yaml(recipe_keys(recipe, method, has_teacher=has_teacher)))
        if start is not None:
            start.save(folder.init)
        folder.write_record(record)
        Stages(folder, record, recipe, task, prepared, start, quiet).run()
    return Run(folder.path)


def _resume(
    folder: RunFolder,
    env: EnvLike | None,
    teacher: Any,
    *,
    trust: bool,
    quiet: bool,
    **options: Unpack[EnvOptions],
) -> Run:
    folder.read_record()  # Before the lock, which would leave a file in a folder that is no run.
    with folder.locked():
        record = folder.read_record()
        if record.stage == "finished":
            return Run(folder.path)
        task = load_task(env, record.provenance, **options | {"describe": record.describe})
        recipe = resolve_recipe(
            check_method(record.policy),
            task,
            config=folder.recipe,
            overrides={},
            has_teacher=record.has_teacher,
        )
        teacher = record.teacher_path if teacher is None else teacher
        if record.has_teacher and teacher is None:
            raise InputError("This run's teacher was a Python object. Pass it again as teacher=.")
        prepared = prepare_teacher(teacher, task, trust=trust) if record.has_teacher else None
        start = load(folder.init) if folder.init.exists() else None
        Stages(folder, record, recipe, task, prepared, start, quiet).run()
    return Run(folder.path)


def _check_combination(
    method: Method, env: object, teacher: object, init: object, overrides: Mapping[str, Any]
) -> None:
    if env is None and init is None:
        raise InputError("Name an environment with --env, such as --env CartPole-v1.")
    if method == "mlp" and teacher is not None:
        raise InputError("The MLP baseline learns from rewards, and takes no --teacher.")
    if init is not None and (method != "dtsemnet" or teacher is not None):
        raise InputError(
            "--init continues reinforcement learning: use --policy dtsemnet and no --teacher."
        )
    if init is not None and overrides.keys() & {"depth", "max_splits"}:
        raise InputError("--init keeps the given tree's shape. Leave out --depth and --max-splits.")


def _start_and_task(
    init: PolicyLike | None, env: EnvLike | None, **options: Unpack[EnvOptions]
) -> tuple[TreePolicy | None, Task]:
    if init is None:
        return None, load_task(env, **options)
    start, task = load_with_task(init, env, **options)
    return warm_start.within_bounds(start, task.schema), task


def _description(describe: PathLike | Mapping[str, Any] | None) -> dict[str, Any] | None:
    if describe is None:
        return None
    return dict(describe if isinstance(describe, Mapping) else read_yaml(describe) or {})
