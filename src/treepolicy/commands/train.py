"""`train`, and the run that it gives. `training.planning` resolves its options."""

import os
from pathlib import Path
from typing import Any

from treepolicy.commands.options import (
    RequirementOptions,
    SimplifyRequest,
    TrainRequest,
    environment_flags,
)
from treepolicy.commands.show import describe_size, describe_test, show_rules
from treepolicy.environments.loading import read_policy
from treepolicy.environments.user_code import names_code
from treepolicy.environments.wrappers import needs_naming
from treepolicy.errors import ExitCode, PolicyError
from treepolicy.files import PathLike
from treepolicy.policy import TreePolicy
from treepolicy.privacy import is_withheld, redact
from treepolicy.training.pipeline import Pipeline
from treepolicy.training.planning import Plan, must_be_named_again, opened
from treepolicy.training.run_folder import RunFolder, read_json, verdicts_in

_SHARE_OF_TERMS_TO_TRY = 0.6


@TrainRequest.command
def train(request: TrainRequest) -> "Run":
    """Learn a policy, search for a smaller and better one, test it, and write the run folder.

    `policy` is "auto", which races "grow" with "dtsemnet"; either of those; "em" or "tnt"; a
    baseline, "viper" or "mlp"; or an estimator of your own. A setting of one learner, such as
    `depth` or `algo`, turns "auto" into "dtsemnet". With a `teacher` the policy is distilled, and
    the methods that need one train an MLP if there is none. `algo` may be an SB3 class.

    `callback` takes functions of one argument, which get each `Round` of distillation and of the
    search, and whatever SB3's `learn` takes. One that returns False ends its stage.
    """
    with opened(request) as (folder, plan):
        if plan is None:
            return Run(folder.path)
        again = _to_name_again(request, plan)
        try:
            Pipeline(plan, folder).run()
        except KeyboardInterrupt:
            kept = "Nothing has been learned yet"
            if folder.policy.exists():
                kept = f"The best policy so far is {folder.policy}"
            for name in ("teacher", "tensorboard_log"):
                if must_be_named_again(request.stored()[name]):
                    again[name] = getattr(request, name)
            line = TrainRequest(resume=folder.path).command_line(keep_paths=True, **again)
            raise KeyboardInterrupt(f"Interrupted. {kept}. Continue with: {line}") from None
        run = Run(folder.path)
    terms, returns = run.evaluation.get("n_terms", 0), run.evaluation["returns"]
    if plan.method.searches and terms > 1 and not plan.task.is_perfect(returns):
        smaller = round(_SHARE_OF_TERMS_TO_TRY * terms)
        longer = SimplifyRequest(folder.path, "small.json", max_terms=smaller)
        again |= {"action_mask": request.action_mask, "describe": request.describe}
        run.longer_search = longer.command_line(keep_paths=True, **again)
    return run


def _to_name_again(request: TrainRequest, plan: Plan) -> dict[str, Any]:
    """The flags that a command on a saved run needs: no stored file runs code or holds a secret."""
    environment = plan.task.environment
    flags, stored = environment_flags(environment), redact(environment.provenance())
    held = {k for k, v in (stored["env_kwargs"] or {}).items() if not is_withheld(v)}
    return {
        "env": flags["env"] if names_code(environment.reference or "") else None,
        "gym_packages": flags["gym_packages"],
        "env_wrapper": flags["env_wrapper"] if needs_naming(stored["env_wrapper"]) else None,
        "env_kwargs": {k: v for k, v in environment.kwargs.items() if k not in held},
        **{k: getattr(request, k) for k in ("vector_env", "trust", "encoding")},
        **(
            request.values(RequirementOptions)
            if is_withheld(plan.requirements.stored_lines)
            else {}
        ),
    }


class Run(os.PathLike[str]):
    """A finished run. It stands for its folder wherever a path or a POLICY is taken."""

    longer_search: str | None = None

    def __init__(self, path: PathLike) -> None:
        folder = RunFolder(path)
        self.path: Path = folder.path
        self.evaluation = read_json(folder.evaluation)
        self._policy = None if self.evaluation["policy"] == "mlp" else read_policy(folder.policy)

    @property
    def policy(self) -> TreePolicy:
        if self._policy is None:
            raise PolicyError(f"{self.path} holds an MLP baseline, which has no rules.")
        return self._policy

    @property
    def exit_code(self) -> ExitCode:
        if self.evaluation.get("unmet"):
            return ExitCode.NOT_MET
        return ExitCode.of(verdicts_in(self.evaluation).get("requirements_met", True))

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
