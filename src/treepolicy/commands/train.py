"""`train`: from a request to a plan, which the pipeline carries out in a run folder."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from treepolicy.commands.options import (
    Env,
    EnvironmentOptions,
    Quiet,
    RequirementOptions,
    ResourceOptions,
    Seed,
    TestEpisodes,
    Trust,
    environment_flags,
)
from treepolicy.commands.request import Flag, PathLike, Request, command, is_placeholder
from treepolicy.commands.show import describe_size, describe_test, show_rules
from treepolicy.errors import ExitCode, InputError, PolicyError
from treepolicy.privacy import is_withheld, redact

if TYPE_CHECKING:
    from treepolicy.environments.environment import Environment
    from treepolicy.environments.loading import PolicyLike
    from treepolicy.environments.task import Task
    from treepolicy.policy import Controller, TreePolicy
    from treepolicy.training.methods import Method
    from treepolicy.training.pipeline import Plan
    from treepolicy.training.run_folder import RunFolder, RunRecord

# These say how a run is made and watched, and not what it learns. The first are stored with it.
_REMEMBERED = ("device", "tensorboard_log")
INCIDENTAL = {*_REMEMBERED, "out", "resume", "workers", "scheduler", "quiet", "callback"}
INCIDENTAL |= {"trust", "encoding"}

_SHARE_OF_TERMS_TO_TRY = 0.6


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(Request):
    """What `train` takes and `sweep` passes on to every run."""

    group = "learning"

    algo: Annotated[str | type | None, Flag("ppo, a2c, dqn, sac, topk-sac, td3 or ddpg")] = None
    n_timesteps: Annotated[int | None, Flag("environment steps", "N", short="-n")] = None
    config: Annotated[
        PathLike | Mapping[str, Any] | None, Flag("a recipe to lay over the packaged one", "FILE")
    ] = None
    hyperparams: Annotated[Mapping[str, Any] | None, Flag("recipe values to lay over that")] = None
    trust: Trust = False
    init: Annotated[
        "PolicyLike | None", Flag("continue reinforcement learning from this", "POLICY")
    ] = None
    keep_terms: Annotated[bool, Flag("with --init, add no term")] = False
    simplify: Annotated[bool, Flag("keep the policy as it was learned")] = True
    find_signals: Annotated[
        bool | None, Flag("let the search add signals of its own (default: for auto and grow)")
    ] = None
    test_episodes: TestEpisodes = 100
    device: Annotated[str, Flag("for torch; a CPU is the fastest for trees")] = "cpu"
    tensorboard_log: Annotated[PathLike | None, Flag("write TensorBoard logs here", "DIR")] = None
    callback: Any = None


@dataclass(frozen=True)
class TrainRequest(TrainingOptions, RequirementOptions, ResourceOptions, EnvironmentOptions):
    """Learn a policy, search for a smaller and better one, test it, and write the run folder.

    `policy` is "auto", which races "grow" with "dtsemnet"; either of those; "em" or "tnt"; a
    baseline, "viper" or "mlp"; or an estimator of your own. A setting of one learner, such as
    `depth` or `algo`, turns "auto" into "dtsemnet". With a `teacher` the policy is distilled, and
    the methods that need one train an MLP if there is none. `algo` may be an SB3 class.

    `callback` takes functions of one argument, which get each `Round` of distillation and of the
    search, and whatever SB3's `learn` takes. One that returns False ends its stage.
    """

    env: Env = None
    policy: Annotated[Any, Flag("auto, grow, dtsemnet, em, tnt, viper or mlp")] = "auto"
    _: KW_ONLY
    seed: Seed = 0
    depth: Annotated[int | None, Flag("size of the tree, by depth", "D")] = None
    max_splits: Annotated[int | None, Flag("size of the tree, by splits", "K")] = None
    max_terms: Annotated[int | None, Flag("the best policy with at most N terms", "N")] = None
    teacher: Annotated[
        Any, Flag("distil this: an SB3 checkpoint, file.py:name, model.onnx or a policy", "PATH")
    ] = None
    out: Annotated[
        PathLike | None, Flag("the run folder (default: a new one in runs/)", "DIR", short="-o")
    ] = None
    resume: Annotated[PathLike | None, Flag("continue an interrupted run", "DIR")] = None
    quiet: Quiet = False

    def run(self) -> "Run":
        from treepolicy.training.run_folder import RunFolder, new_folder

        if self.resume is None:
            plan = self.plan()
            record = self._record(plan)
            name = f"{plan.task.environment.name}_{plan.method.title}"
            with new_folder(self.out, name) as folder:
                plan.write(folder, record)
                return self._carry_out(plan, folder, record)
        folder = RunFolder(self.resume)
        folder.read_record()  # Before the lock, which would leave a file in any other folder.
        with folder.locked():
            record = folder.read_record()
            resumed = self._resumed(record)
            if record.stage == "finished" and self.env is None:
                return Run(folder.path)
            return resumed._carry_out(resumed._plan_of(folder, record), folder, record)

    def start_or_resume(self, path: Path) -> "Run":
        """For a sweep, whose run may have been begun by an earlier call."""
        from treepolicy.training.run_folder import RunFolder

        if not RunFolder(path).record.exists():
            RunFolder(path).discard()  # A run killed in its first instant.
            return dataclasses.replace(self, out=path).run()
        objects = {"policy": self.policy, "algo": self.algo}
        again = {name: value for name, value in objects.items() if not isinstance(value, str)}
        again |= {name: getattr(self, name) for name in (*INCIDENTAL, "teacher", "vector_env")}
        again |= self.values(RequirementOptions)
        return TrainRequest(self.env, **again | {"resume": path}).run()

    @property
    def overrides(self) -> dict[str, Any]:
        """The recipe's keys that these options set."""
        keys = {key: getattr(self, key) for key in ("depth", "max_splits", "algo", "n_timesteps")}
        keys |= {"simplification.max_terms": self.max_terms}
        keys |= {"simplification.find_signals": self.find_signals}
        given = {key: value for key, value in keys.items() if value is not None}
        return {**(self.hyperparams or {}), **given}

    @property
    def method(self) -> "Method":
        from treepolicy.training.callbacks import Callbacks
        from treepolicy.training.methods import choose_method
        from treepolicy.training.recipes import read_config

        is_set_up = self.init is not None or Callbacks(self.callback).need_learning
        return choose_method(
            self.policy,
            {**read_config(self.config), **self.overrides},
            simplify=self.simplify,
            has_teacher=self.teacher is not None,
            is_for_a_network=is_set_up or self.device != "cpu",
        )

    def plan(self) -> "Plan":
        """All that a new run needs, checked before any work."""
        from treepolicy.training.schemas import with_kinds_recognised

        plan = self.outline()
        (task, teacher), recipe = self._teacher_for(plan.task), plan.recipe
        if plan.init is None:
            budget = recipe.distillation.max_env_steps if teacher else recipe.n_timesteps
            task = with_kinds_recognised(task, self.describe, budget)
        required = self.read_requirements(task, plan.init)
        return dataclasses.replace(plan, task=task, teacher=teacher, requirements=required)

    def outline(self) -> "Plan":
        """As much of the plan as needs neither the teacher nor an episode."""
        from treepolicy.environments.environment import Environment
        from treepolicy.environments.loading import load_task, load_with_task
        from treepolicy.environments.seeds import check_seed, evaluation_seeds
        from treepolicy.training.pipeline import Plan
        from treepolicy.training.recipes import resolve_recipe, with_wrapping

        method, options = self.method, self.env_options
        self._check_combination(method)
        check_seed(self.seed)
        evaluation_seeds(self.test_episodes)
        if not isinstance(self.env, Environment):  # A sweep's has its wrappers already.
            options = with_wrapping(options, self.config, self.overrides)
        if self.init is None:
            start, task = None, load_task(self.env, **options)
        else:
            from treepolicy.training import warm_start

            start, task = load_with_task(self.init, self.env, **options)
            start = warm_start.adapted(start, task.schema)
        required = self.read_requirements(task, start)
        if method.name == "mlp" and (required.claims or required.fallback is not None):
            raise InputError("Claims and fallbacks need rules, and the MLP baseline has none.")
        recipe = resolve_recipe(
            method.name,
            task,
            config=self.config,
            overrides=self.overrides,
            has_teacher=method.has_teacher,
            has_limits=bool(required.limits),
            init=start,
        )
        return Plan(method, task, recipe, required, self.resources(task, required), None, start)

    def _teacher_for(self, task: "Task") -> "tuple[Task, Controller | None]":
        from treepolicy.controllers.resolver import resolve_teacher, with_masks_for

        if self.teacher is None:
            return task, None
        teacher = resolve_teacher(self.teacher, task, trust=self.trust)
        return with_masks_for(task, [teacher]), teacher

    def _check_combination(self, method: "Method") -> None:
        has_init = self.init is not None
        if isinstance((self.hyperparams or {}).get("algo"), type):
            raise InputError("Pass an algorithm's class as algo=, and not among the hyperparams.")
        if self.keep_terms and not has_init:
            raise InputError("--keep-terms keeps those of the tree given to --init. Name one.")
        if self.env is None and not has_init:
            raise InputError("Name an environment with --env, such as --env CartPole-v1.")
        if has_init and (method.name != "dtsemnet" or method.has_teacher):
            raise InputError(
                "--init continues reinforcement learning: use --policy dtsemnet and no --teacher."
            )
        if has_init and self.overrides.keys() & {"depth", "max_splits"}:
            raise InputError(
                "--init keeps the given tree's shape. Leave out --depth and --max-splits."
            )

    def settings(self, *, keep_paths: bool = False) -> dict[str, Any]:
        """The options that decide what is learned, as JSON. A file stands as what it holds."""
        from treepolicy.training.recipes import read_config
        from treepolicy.training.resuming import description_of

        whole = dataclasses.replace(self, config=read_config(self.config) or None)
        stored = whole.stored(keep_paths=keep_paths) | {"describe": description_of(self.describe)}
        return {name: value for name, value in stored.items() if name not in INCIDENTAL}

    @property
    def _of_the_task(self) -> set[str]:
        """The options that a run's provenance holds as they were resolved."""
        return {"env", *self.values(EnvironmentOptions), *self.values(RequirementOptions)}

    def _record(self, plan: "Plan") -> "RunRecord":
        from treepolicy.environments.vector import BUILT_IN
        from treepolicy.policy import Provenance
        from treepolicy.policy.storage import schema_to_json
        from treepolicy.resources import versions
        from treepolicy.training.methods import WRAPPING
        from treepolicy.training.recipes import overlay
        from treepolicy.training.run_folder import RunRecord

        method, environment = plan.method, plan.task.environment
        values, config = dict(self.hyperparams or {}), self.config
        if isinstance(config, Mapping):  # On a command line, only a file can be a --config.
            values, config = overlay(dict(config), values), None
        flags = dict.fromkeys(INCIDENTAL - {"trust", "encoding"}) | environment_flags(environment)
        values = {key: value for key, value in values.items() if key not in WRAPPING}
        flags |= {"config": config, "hyperparams": values}
        if method.name != "auto" and self.policy == "auto":
            flags["policy"] = method.name
        earlier = plan.init.provenance if plan.init else Provenance()
        provenance = Provenance(
            **environment.provenance(),
            method=method.describe(getattr(self.algo, "__name__", plan.recipe.algo)),
            seed=self.seed,
            teacher=earlier.teacher,
            requirements=plan.requirements.stored_lines,
            commands=(*earlier.commands, self.command_line(**flags)),
            versions=versions("gymnasium", "stable-baselines3", "torch"),
        )
        settings = self.settings() | {key: self.stored()[key] for key in _REMEMBERED}
        settings = {k: v for k, v in settings.items() if k not in self._of_the_task - {"describe"}}
        if method.estimator is None:
            settings["policy"] = method.name
        if self.vector_env not in BUILT_IN:
            settings["vector_env"] = None  # No stored file runs code.
        return RunRecord(
            stage=method.first_stage,
            provenance=provenance,
            inputs=schema_to_json(plan.task.schema),
            fallback=plan.requirements.fallback,
            has_teacher=method.has_teacher,
            teacher_path=settings.pop("teacher"),
            **settings | {"simplify": method.searches},
        )

    def _resumed(self, record: "RunRecord") -> Self:
        """This request with the run's own settings. Any other that was given is refused."""
        from treepolicy.training.resuming import changed

        own, asked, kept = record.settings, self.settings(), {}
        free = {*_REMEMBERED, "vector_env", *["teacher"] * record.has_teacher}
        if self.out is not None:
            raise changed("--out")
        for option in self.options():
            name = option.name
            if name in self._of_the_task or (name in INCIDENTAL and name not in free):
                continue
            if name not in self.given or getattr(self, name) is None:
                kept[name] = option.checked(own.get(name, option.default), is_data=True)
            elif name not in free and asked[name] != own.get(name, option.default):
                raise changed(option.spelling)
        for name in ("policy", "algo", "teacher", "tensorboard_log"):
            value = kept.get(name)
            if record.stage != "finished" and (is_placeholder(value) or is_withheld(value)):
                raise InputError(
                    f"This run's {name} was {value}, which run.json does not hold: it stores no "
                    f"Python object and no absolute path. Give it again: --{name.replace('_', '-')}"
                    f", or {name}= in Python."
                )
        return dataclasses.replace(self, **kept)

    def _plan_of(self, folder: "RunFolder", record: "RunRecord") -> "Plan":
        from treepolicy.environments.loading import read_policy
        from treepolicy.training.methods import Method
        from treepolicy.training.pipeline import Plan
        from treepolicy.training.recipes import resolve_recipe
        from treepolicy.training.resuming import changed, recorded_task
        from treepolicy.verification.requirements.reading import read_requirements

        task, teacher = self._teacher_for(recorded_task(record, self.env, self.env_options))
        start = read_policy(folder.init) if folder.init.exists() else None
        lines = record.provenance.requirements
        if any(self.values(RequirementOptions).values()):
            required = self.read_requirements(task, start)
            if (required.stored_lines, required.fallback) != (lines, record.fallback):
                raise changed("--requirements")
        else:
            required = read_requirements((start or task).schema, recorded=lines)
            required = dataclasses.replace(required, fallback=record.fallback)
        method = Method.of(self.policy, searches=self.simplify, has_teacher=teacher is not None)
        recipe = resolve_recipe(
            method.name,
            task,
            config=folder.recipe,
            overrides={"algo": self.algo} if isinstance(self.algo, type) else {},
            has_teacher=method.has_teacher,
        )
        return Plan(method, task, recipe, required, self.resources(task, required), teacher, start)

    def _carry_out(self, plan: "Plan", folder: "RunFolder", record: "RunRecord") -> "Run":
        from treepolicy.commands.simplify import SimplifyRequest
        from treepolicy.training.pipeline import Pipeline

        again = _to_name_again(plan.task.environment)
        try:
            if record.stage != "finished":
                Pipeline(plan, self, folder, record).run()
        except KeyboardInterrupt:
            kept = "Nothing has been learned yet"
            if folder.policy.exists():
                kept = f"The best policy so far is {folder.policy}"
            for name in ("teacher", "tensorboard_log"):
                again[name] = getattr(self, name) if is_withheld(self.stored()[name]) else None
            line = TrainRequest(resume=folder.path).command_line(keep_paths=True, **again)
            raise KeyboardInterrupt(f"Interrupted. {kept}. Continue with: {line}") from None
        run = Run(folder.path)
        terms, best = run.evaluation.get("n_terms", 0), plan.task.best_return
        is_perfect = best is not None and min(run.evaluation["returns"]) >= best
        if plan.method.searches and terms > 1 and not is_perfect:
            smaller = round(_SHARE_OF_TERMS_TO_TRY * terms)
            longer = SimplifyRequest(folder.path, "small.json", max_terms=smaller)
            run.longer_search = longer.command_line(keep_paths=True, **again)
        return run


train = command(TrainRequest)


def _to_name_again(environment: "Environment") -> dict[str, Any]:
    """The flags that a command on a saved run needs, since no stored file runs code."""
    from treepolicy.environments.user_code import names_code
    from treepolicy.environments.wrappers import needs_naming

    flags = environment_flags(environment)
    wrappers = redact(environment.provenance()["env_wrapper"])
    return {
        "env": flags["env"] if names_code(environment.reference or "") else None,
        "gym_packages": flags["gym_packages"],
        "env_wrapper": flags["env_wrapper"]
        if needs_naming(wrappers) or is_withheld(wrappers)
        else None,
        "env_kwargs": {k: v for k, v in environment.kwargs.items() if is_withheld(redact({k: v}))},
    }


class Run(os.PathLike[str]):
    """A finished run. It stands for its folder wherever a path or a POLICY is taken."""

    longer_search: str | None = None

    def __init__(self, path: PathLike) -> None:
        from treepolicy.environments.loading import read_policy
        from treepolicy.training.run_folder import RunFolder, read_json

        folder = RunFolder(path)
        self.path: Path = folder.path
        self.evaluation = read_json(folder.evaluation)
        self._policy = None if self.evaluation["policy"] == "mlp" else read_policy(folder.policy)

    @property
    def policy(self) -> "TreePolicy":
        if self._policy is None:
            raise PolicyError(f"{self.path} holds an MLP baseline, which has no rules.")
        return self._policy

    @property
    def exit_code(self) -> ExitCode:
        if self.evaluation.get("unmet"):
            return ExitCode.NOT_MET
        return ExitCode.of(self.evaluation.get("requirements_met", True))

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
        lines += [*self._verdict(), f"Saved in {self.path}"]
        if self.longer_search and result.get("beats_constant") is not False:
            lines.append(f"For a smaller policy, search longer: {self.longer_search}")
        return "\n".join(lines)

    def _verdict(self) -> list[str]:
        result, lines = self.evaluation, []
        if result["policy"] == "auto":
            winner = "DTSemNet" if result["start"] == "dtsemnet" else "rules grown from constants"
            lines.append(f"The start that won: {winner}")
        others = {"the best constant action": "constant_return", "random play": "random_return"}
        if earned := [
            f"{who} earns {result[key]:.5g}"
            for who, key in others.items()
            if result.get(key) is not None
        ]:
            lines.append(f"On validation episodes, {' and '.join(earned)}")
        if result.get("beats_constant") is False:
            method = "" if result["policy"] == "auto" else "--policy auto, "
            lines.append(
                "This policy is not clearly better than that constant. Unless the task needs no "
                f"more, try {method}a larger --n-timesteps, signals for what the observation "
                "hides (--describe), or a --teacher that solves it."
            )
        if unmet := result.get("unmet"):
            lines.append(" ".join(["The goal was not met; this is the best policy found.", *unmet]))
        return lines

    def to_dict(self) -> dict[str, Any]:
        return {"path": str(self.path), **self.evaluation}
