"""`train`: its options, and the run that it gives. `training.planning` resolves them."""

import os
from collections.abc import Mapping
from dataclasses import KW_ONLY
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from treepolicy.commands import options
from treepolicy.commands.options import EnvironmentOptions, RequirementOptions, ResourceOptions
from treepolicy.commands.request import Flag, PathLike, Request, command
from treepolicy.errors import ExitCode, PolicyError

if TYPE_CHECKING:
    from treepolicy.environments.environment import Environment
    from treepolicy.environments.loading import PolicyLike
    from treepolicy.policy import TreePolicy
    from treepolicy.training.planning import Plan
    from treepolicy.training.run_folder import RunFolder

_SHARE_OF_TERMS_TO_TRY = 0.6


class TrainingOptions(Request, kw_only=True, heading="learning"):
    """What `train` takes and `sweep` passes on to every run."""

    algo: Annotated[str | type | None, Flag("ppo, a2c, dqn, sac, topk-sac, td3 or ddpg")] = None
    n_timesteps: Annotated[int | None, Flag("environment steps")] = None
    config: Annotated[
        PathLike | Mapping[str, Any] | None, Flag("a recipe over the packaged one")
    ] = None
    hyperparams: Annotated[Mapping[str, Any] | None, Flag("recipe values to lay over that")] = None
    trust: options.Trust = False
    init: Annotated["PolicyLike | None", Flag("go on learning from this", "POLICY")] = None
    keep_terms: Annotated[bool, Flag("with --init, add no term")] = False
    simplify: Annotated[bool, Flag("keep the policy as it was learned")] = True
    find_signals: Annotated[
        bool | None, Flag("let the search add signals of its own (default: for auto and grow)")
    ] = None
    test_episodes: options.TestEpisodes = 100
    device: Annotated[str, Flag("for torch; a CPU is the fastest for trees")] = "cpu"
    tensorboard_log: Annotated[PathLike | None, Flag("write TensorBoard logs here", "DIR")] = None
    callback: Any = None


class TrainRequest(TrainingOptions, RequirementOptions, ResourceOptions, EnvironmentOptions):
    """Learn a policy, search for a smaller and better one, test it, and write the run folder.

    `policy` is "auto", which races "grow" with "dtsemnet"; either of those; "em" or "tnt"; a
    baseline, "viper" or "mlp"; or an estimator of your own. A setting of one learner, such as
    `depth` or `algo`, turns "auto" into "dtsemnet". With a `teacher` the policy is distilled, and
    the methods that need one train an MLP if there is none. `algo` may be an SB3 class.

    `callback` takes functions of one argument, which get each `Round` of distillation and of the
    search, and whatever SB3's `learn` takes. One that returns False ends its stage.
    """

    epilog = "Exits with 1 if a goal or a requirement is not met, and with 3 if one is undecided."
    # These say how a run is made and watched, and not what it learns. The first are stored with it.
    remembered = ("device", "tensorboard_log")
    unrecorded = (*remembered, "out", "resume", "workers", "scheduler", "quiet", "callback")
    incidental = (*unrecorded, "trust", "encoding")
    # The options that set a key of the recipe, with that key.
    recipe_keys = {name: name for name in ("depth", "max_splits", "algo", "n_timesteps")} | {
        name: f"simplification.{name}" for name in ("max_terms", "find_signals")
    }

    env: options.Env = None
    policy: Annotated[Any, Flag("auto, grow, dtsemnet, em, tnt, viper or mlp")] = "auto"
    _: KW_ONLY
    seed: options.Seed = 0
    depth: Annotated[int | None, Flag("size of the tree, by depth", "D")] = None
    max_splits: Annotated[int | None, Flag("size of the tree, by splits", "K")] = None
    max_terms: Annotated[int | None, Flag("the best policy with at most N terms")] = None
    teacher: Annotated[
        Any, Flag("distil this: an SB3 checkpoint, file.py:name, model.onnx or a policy", "PATH")
    ] = None
    out: Annotated[PathLike | None, Flag("the run folder (default: in runs/)", "DIR")] = None
    resume: Annotated[PathLike | None, Flag("continue an interrupted run", "DIR")] = None
    quiet: options.Quiet = False

    def run(self) -> "Run":
        from treepolicy.training.planning import plan_of
        from treepolicy.training.resuming import resumed_plan
        from treepolicy.training.run_folder import RunFolder, new_folder

        if self.resume is None:
            plan = plan_of(self)
            name = f"{plan.task.environment.name}_{plan.method.title}"
            with new_folder(self.out, name) as folder:
                plan.write(folder)
                return self._carry_out(plan, folder)
        folder = RunFolder(self.resume)
        folder.read_record()  # Before the lock, which would leave a file in any other folder.
        with folder.locked():
            rest = resumed_plan(self, folder)
            return Run(folder.path) if rest is None else self._carry_out(rest, folder)

    @property
    def overrides(self) -> dict[str, Any]:
        """The recipe's keys that these options set."""
        keys = {key: getattr(self, name) for name, key in self.recipe_keys.items()}
        given = {key: value for key, value in keys.items() if value is not None}
        return {**(self.hyperparams or {}), **given}

    @property
    def of_the_task(self) -> dict[str, Any]:
        """The options that a run's provenance holds as they were resolved."""
        return {"env": self.env, **self.values(EnvironmentOptions, RequirementOptions)}

    def command_in(self, environment: "Environment", **instead: Any) -> str:
        """As a run records it, with the environment as it was resolved."""
        return self.command_line(**options.environment_flags(environment), **instead)

    def _carry_out(self, plan: "Plan", folder: "RunFolder") -> "Run":
        from treepolicy.commands.simplify import SimplifyRequest
        from treepolicy.privacy import is_withheld
        from treepolicy.training.pipeline import Pipeline

        again = _to_name_again(plan.task.environment)
        try:
            Pipeline(plan, folder).run()
        except KeyboardInterrupt:
            kept = "Nothing has been learned yet"
            if folder.policy.exists():
                kept = f"The best policy so far is {folder.policy}"
            for name in ("teacher", "tensorboard_log"):
                again[name] = getattr(self, name) if is_withheld(self.stored()[name]) else None
            line = TrainRequest(resume=folder.path).command_line(keep_paths=True, **again)
            raise KeyboardInterrupt(f"Interrupted. {kept}. Continue with: {line}") from None
        run = Run(folder.path)
        terms, returns = run.evaluation.get("n_terms", 0), run.evaluation["returns"]
        if plan.method.searches and terms > 1 and not plan.task.is_perfect(returns):
            smaller = round(_SHARE_OF_TERMS_TO_TRY * terms)
            longer = SimplifyRequest(folder.path, "small.json", max_terms=smaller)
            run.longer_search = longer.command_line(keep_paths=True, **again)
        return run


train = command(TrainRequest)


def _to_name_again(environment: "Environment") -> dict[str, Any]:
    """The flags that a command on a saved run needs, since no stored file runs code."""
    from treepolicy.environments.user_code import names_code
    from treepolicy.environments.wrappers import needs_naming
    from treepolicy.privacy import is_withheld, redact

    flags = options.environment_flags(environment)
    wrappers = redact(environment.provenance()["env_wrapper"])
    names_wrappers = needs_naming(wrappers) or is_withheld(wrappers)
    return {
        "env": flags["env"] if names_code(environment.reference or "") else None,
        "gym_packages": flags["gym_packages"],
        "env_wrapper": flags["env_wrapper"] if names_wrappers else None,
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
        from treepolicy.commands.show import describe_size, describe_test, show_rules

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
