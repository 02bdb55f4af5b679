"""`train`: check the request, claim a folder, and hand both to the pipeline."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from treepolicy.commands.load import load
from treepolicy.commands.show import describe_size, describe_test, show_rules
from treepolicy.controllers.resolver import resolve_teacher, with_masks_for
from treepolicy.documents import format_yaml
from treepolicy.environments.environment import Environment, EnvLike
from treepolicy.environments.loading import EnvOptions, PolicyLike, load_task, load_with_task
from treepolicy.environments.seeds import TEST_EPISODES, check_seed, evaluation_seeds
from treepolicy.environments.task import Task
from treepolicy.environments.vector import BUILT_IN, VectorEnvLike, resolve_vector_env
from treepolicy.errors import InputError, PolicyError
from treepolicy.files import PathLike, write_file
from treepolicy.policy import Provenance, TreePolicy
from treepolicy.policy.storage import schema_to_json
from treepolicy.resources import versions
from treepolicy.rollouts.evaluator import Resources
from treepolicy.training import warm_start
from treepolicy.training.commands import command_line, env_flags
from treepolicy.training.curve import check_tensorboard
from treepolicy.training.pipeline import Pipeline
from treepolicy.training.recipes import (
    MAX_TERMS,
    WRAPPING,
    check_method,
    is_distilled,
    overlay,
    recipe_keys,
    resolve_recipe,
    term_limit,
    with_wrapping,
)
from treepolicy.training.reinforcement import as_callbacks
from treepolicy.training.resuming import description_of, resume_run
from treepolicy.training.run_folder import RunFolder, RunRecord, new_folder, read_json
from treepolicy.training.schemas import with_kinds_recognised
from treepolicy.verification.requirements.options import RequirementOptions


class Run(os.PathLike[str]):
    """A finished run. It stands for its folder wherever a path or a POLICY is taken."""

    def __init__(self, path: PathLike) -> None:
        folder = RunFolder(path)
        self.path, self.evaluation = folder.path, read_json(folder.evaluation)
        self._policy = None if self.evaluation["policy"] == "mlp" else load(folder.policy)

    @property
    def policy(self) -> TreePolicy:
        if self._policy is None:
            raise PolicyError(f"{self.path} holds an MLP baseline, which has no rules.")
        return self._policy

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, mean_return={self.evaluation['mean_return']:.5g})"

    def __str__(self) -> str:
        result = self.evaluation
        lines = [describe_test(result)]
        if "n_splits" in result:
            lines = [show_rules(self.policy), *lines, f"Size: {describe_size(result)}"]
        if before := result.get("unsimplified"):
            lines.append(
                f"Before simplifying: {before['mean_return']:.5g} with {describe_size(before)}"
            )
        if requirements := result.get("requirements"):
            lines += ["", requirements["text"], ""]
        if teacher := result.get("teacher"):
            size = f", {teacher['n_parameters']:,} parameters" if teacher["n_parameters"] else ""
            lines.append(
                f"Teacher: {teacher['mean_return']:.5g} on the same episodes{size}; "
                f"the student agrees on {teacher['agreement']:.1%} of its steps"
            )
        lines.append(f"Saved in {self.path}")
        if flags := RunFolder(self.path).read_record().longer_search:
            command = command_line("simplify", self.path, "-o", "small.json", **flags)
            lines.append(f"For a smaller policy, search longer: {command}")
        return "\n".join(lines)

    def to_dict(self) -> dict[str, Any]:
        return {"path": str(self.path), **self.evaluation}


class _Default:
    """Marks an argument that was not given, which `resume` then takes from the run."""


_POLICY, _SEED, _DEVICE = (
    type("Default", (_Default, type(value)), {})(value) for value in ("dtsemnet", 0, "cpu")
)


def train(
    env: EnvLike | None = None,
    policy: str = _POLICY,
    *,
    seed: int = _SEED,
    depth: int | None = None,
    max_splits: int | None = None,
    max_terms: int | None = None,
    algo: str | None = None,
    n_timesteps: int | None = None,
    config: PathLike | Mapping[str, Any] | None = None,
    hyperparams: Mapping[str, Any] | None = None,
    teacher: Any = None,
    trust: bool = False,
    init: PolicyLike | None = None,
    keep_terms: bool = False,
    requirements: PathLike | None = None,
    require: Sequence[str] = (),
    vary: Sequence[str] = (),
    no_requirements: bool = False,
    simplify: bool = True,
    test_episodes: int | None = None,
    out: PathLike | None = None,
    resume: PathLike | None = None,
    device: str = _DEVICE,
    tensorboard_log: PathLike | None = None,
    vector_env: VectorEnvLike | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    callback: Any = None,
    quiet: bool = False,
    **options: Unpack[EnvOptions],
) -> Run:
    """Learn a policy, simplify it, test it, and write the run folder.

    `policy` is "dtsemnet", "em" or "tnt", or a baseline: "viper" or "mlp". With a `teacher` the
    policy is distilled; "em" and "tnt" train an MLP teacher if there is none. `init` continues
    reinforcement learning from a tree, and `keep_terms` lets none be added. The policy keeps the
    `requirements` in that file, and the lines `require` and `vary`. `config` and `hyperparams` go
    over the packaged recipe. `max_terms` asks the search for the best policy within that size.

    `vector_env` is "off", "envpool" or a factory of `num_envs` copies. Other episodes are played by
    `workers` processes, or on the Dask cluster at `scheduler`. `callback` is what SB3's `learn`
    takes, and runs during reinforcement learning, be it of the tree or of its teacher.
    """
    sizing: dict[str, Any] = {
        "depth": depth,
        "max_splits": max_splits,
        "algo": algo,
        "n_timesteps": n_timesteps,
    }
    overrides = dict(hyperparams or {}) | {k: v for k, v in sizing.items() if v is not None}
    overrides |= term_limit(max_terms, simplify=simplify)
    asked = RequirementOptions(requirements, require, vary, no_requirements)
    if resume is not None:
        given = sizing | {"policy": policy, "seed": seed, "device": device, "config": config}
        given |= {"hyperparams": hyperparams or None, "teacher": teacher, "init": init, "out": out}
        given |= {"simplify": None if simplify else False, "tensorboard_log": tensorboard_log}
        given |= {
            "callback": callback,
            "max_terms": max_terms,
            "keep_terms": keep_terms or None,
            "test_episodes": test_episodes,
        }
        given = {k: v for k, v in given.items() if not isinstance(v, _Default | None)}
        where: Any = {"workers": workers, "scheduler": scheduler, "vector_env": vector_env}
        resume_run(
            RunFolder(resume), env, given, asked, trust=trust, quiet=quiet, **where, **options
        )
        return Run(resume)

    method = check_method(policy)
    check_seed(seed)
    seed, device = int(seed), str(device)
    if tensorboard_log is not None:
        check_tensorboard(Path(tensorboard_log))
    _check_combination(method, env, teacher, init, overrides, keep_terms=keep_terms)
    n_tests = len(evaluation_seeds(TEST_EPISODES if test_episodes is None else test_episodes))
    has_teacher = teacher is not None
    callbacks = as_callbacks(callback, learns=not has_teacher)
    if not isinstance(env, Environment):  # A sweep's has its wrappers, whose files may be far away.
        options = with_wrapping(options, config, overrides)
    start, task = _start_and_task(init, env, **options)
    required = asked.read(task, start)
    if required.claims and method == "mlp":
        raise InputError("Claims are proved from rules, and the MLP baseline has none.")
    recipe = resolve_recipe(
        method,
        task,
        config=config,
        overrides=overrides,
        has_teacher=has_teacher,
        has_limits=bool(required.limits),
        suitable_algorithms=warm_start.algorithms_for(start) if start else None,
    )
    if start is not None:
        warm_start.check_algorithm(start, recipe.algo)
    vector = resolve_vector_env(vector_env, task.environment, is_varied=required.is_varied)
    resources = Resources(workers, scheduler, vector)
    prepared = resolve_teacher(teacher, task, trust=trust) if has_teacher else None
    task = with_masks_for(task, [prepared]) if prepared else task

    if start is None:
        budget = recipe.distillation.max_env_steps if has_teacher else recipe.n_timesteps
        task = with_kinds_recognised(task, options.get("describe"), budget)

    distils = is_distilled(method, has_teacher=has_teacher)
    flags = {"describe": options.get("describe"), "policy": method, "seed": seed, **sizing}
    flags |= _recipe_flags(config, hyperparams) | {"teacher": teacher, "init": init}
    flags |= {"no_simplify": not simplify, "vector_env": vector_env, "keep_terms": keep_terms}
    flags |= {"max_terms": max_terms, "test_episodes": test_episodes, **asked.flags()}
    command = command_line("train", **env_flags(task.environment), **flags)
    earlier = start.provenance if start else Provenance()
    record = RunRecord(
        stage="teacher" if distils and not has_teacher else "learning",
        policy=method,
        simplify=simplify,
        provenance=Provenance(
            **task.environment.provenance(),
            method=f"{method} ({'distilled' if distils else recipe.algo})",
            seed=seed,
            teacher=earlier.teacher,
            requirements=required.lines,
            commands=(*earlier.commands, command),
            versions=versions("gymnasium", "stable-baselines3", "torch"),
        ),
        describe=description_of(options.get("describe")),
        inputs=schema_to_json(task.schema),
        has_teacher=has_teacher,
        keep_terms=keep_terms,
        test_episodes=n_tests,
        teacher_path=os.fspath(teacher) if isinstance(teacher, str | os.PathLike) else None,
        device=device,
        vector_env=str(vector_env) if vector_env in BUILT_IN else None,
        tensorboard_log=None if tensorboard_log is None else os.fspath(tensorboard_log),
    )
    with new_folder(out, f"{task.environment.name}_{method}") as folder:
        write_file(folder.recipe, format_yaml(recipe_keys(recipe, method, has_teacher=has_teacher)))
        if start is not None:
            start.save(folder.init)
        folder.write_record(record)
        Pipeline(folder, record, recipe, task, prepared, start, resources, quiet, callbacks).run()
    return Run(folder.path)


def _recipe_flags(
    config: PathLike | Mapping[str, Any] | None, hyperparams: Mapping[str, Any] | None
) -> dict[str, Any]:
    values = dict(hyperparams or {})
    if isinstance(config, Mapping):  # On a command line, only a file can be a --config.
        values, config = overlay(dict(config), values), None
    values = {key: value for key, value in values.items() if key not in WRAPPING}
    return {"config": config, "hyperparams": values}


def _check_combination(
    method: str,
    env: object,
    teacher: object,
    init: object,
    overrides: Mapping[str, Any],
    *,
    keep_terms: bool,
) -> None:
    if keep_terms and init is None:
        raise InputError("--keep-terms keeps those of the tree given to --init. Name one.")
    if env is None and init is None:
        raise InputError("Name an environment with --env, such as --env CartPole-v1.")
    if method == "mlp" and teacher is not None:
        raise InputError("The MLP baseline learns from rewards, and takes no --teacher.")
    if method == "mlp" and MAX_TERMS in overrides:
        raise InputError("--max-terms limits the size of rules, and the MLP baseline has none.")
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
    return warm_start.adapted(start, task.schema), task
