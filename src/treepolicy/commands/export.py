"""`export`: a policy or a fitted estimator in, a picture, text or program out."""

import contextlib
import functools
import warnings
from dataclasses import KW_ONLY, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from treepolicy.commands.options import POLICY_HELP, Env, EnvironmentOptions, RequirementOptions
from treepolicy.commands.request import Flag, PathLike, command
from treepolicy.errors import InputError, PolicyError, TreePolicyError
from treepolicy.files import check_not_output, reserving, write_file

if TYPE_CHECKING:
    from treepolicy.environments.task import Task
    from treepolicy.policy import Floats, TreePolicy

RECORDED_EPISODES = 5

_BARE = {"env_wrapper": (), "frame_stack": 1}
_ENDINGS = "ends in .dot .svg .png .pdf .tex .txt .json .py .c .st or .onnx"
_picture = functools.partial(Flag, heading="pictures")
_program = functools.partial(Flag, heading="programs")
_Precision = Literal["float64", "float32"] | None


class ExportRequest(RequirementOptions, EnvironmentOptions):
    """Write a picture, rules or a program, by `format` or `out`'s extension.

    Nothing is written unless every claim is proved for it. A program's `self_test` may also be a
    batch of observations, and `policy` a fitted estimator.
    """

    policy: Annotated[Any, Flag(POLICY_HELP, "POLICY", positional=True)]
    out: Annotated[PathLike, Flag(_ENDINGS, "FILE", required=True)]
    format: Annotated[str | None, Flag("use this format, whatever the extension", "F")] = None
    _: KW_ONLY
    digits: Annotated[int | None, _picture("significant digits (default: 4)", "N")] = None
    max_splits: Annotated[int | None, _picture("cut after K (default: what fits)", "K")] = None
    caption: Annotated[bool, _picture("leave out what stands under the picture")] = True
    left_to_right: Annotated[bool, _picture("lay the graph out from left to right")] = False
    self_test: Annotated[bool | Any, _program("include cases to run on the target")] = False
    numbers: Annotated[
        _Precision, _program("the arithmetic (default: float64; in .st the environment's)")
    ] = None
    fallback: Annotated[
        Any, Flag("while an input is faulty (default: the policy's)", "ACTION", "requirements")
    ] = None
    settings: Annotated[bool, _program("make each param an input, held to its range")] = False
    manual: Annotated[bool, _program("add the inputs manual and manual_action")] = False
    prefix: Annotated[str | None, _program("of the C names, or the block's name", "NAME")] = None
    input_type: Annotated[
        _Precision, _program("of the ONNX model (default: the environment's)")
    ] = None
    env: Env = None

    def run(self) -> Path:
        from treepolicy.exporters.code.deployment import with_fallback
        from treepolicy.exporters.formats import FORMATS, choose_format
        from treepolicy.verification.guards.fault_guards import check_deployable

        takes = {name for each in FORMATS.values() for name in each.options}
        flags = {
            name: option.spelling
            for name, option in self.options.items()
            if name in takes and getattr(self, name) is not option.default
        }
        chosen = choose_format(Path(self.out), self.format, flags)
        given = {name: getattr(self, name) for name in flags}
        with reserving(self.out):
            policy, task = self._load()
            # `room.py` is a natural name for the environment and for its exported policy alike.
            check_not_output(str(policy.provenance.env).rpartition(":")[0])
            required = self.requirements_on(policy, task.schema if task else None)
            policy = with_fallback(required.recorded_in(policy), self.fallback)
            if chosen.is_program:
                policy, given["built_in"] = self._for_the_plant(policy)
            else:
                check_deployable(policy)  # A program is proved as it computes.
            if chosen.takes_precision:
                policy = self._with_precision(policy, task)
            if given.get("self_test") is not None:
                given["self_test"] = self._recorded(policy)
            path = write_file(self.out, chosen.write(policy, **given))
        if policy.fallback is not None and (left := ", ".join(policy.provenance.outside_bounds)):
            warnings.warn(
                f"In the policy's own episodes these inputs left their declared bounds: {left}. "
                "Such steps get the fallback. If they are ordinary, declare wider bounds.",
                stacklevel=3,
            )
        return path

    def _load(self) -> tuple["TreePolicy", "Task | None"]:
        from treepolicy.environments.loading import load_with_task, read_policy

        policy, options = _unwrap(self.policy), self._task_options
        named = [name for name in _BARE if name in options]
        if self.env is None and not named:
            return read_policy(policy, **options), None
        policy, task = load_with_task(policy, self.env, **options)
        origin = task.environment.provenance()
        return policy.with_provenance(**{name: origin[name] for name in named}), task

    @property
    def _task_options(self) -> Any:
        """Leaving a wrapper to the caller does not take it out of the policy's task."""
        return {k: v for k, v in self.env_options.items() if k not in self._left_to_caller}

    @property
    def _left_to_caller(self) -> dict[str, Any]:
        """Those of the wrappers and the frames that the user switched off."""
        left: dict[str, Any] = {"env_wrapper": ()} if self.env_wrapper in ([], ()) else {}
        return left | ({"frame_stack": None} if self.frame_stack == 1 else {})

    def _for_the_plant(self, policy: "TreePolicy") -> tuple["TreePolicy", list[str]]:
        from treepolicy.exporters.wrappers import without_wrappers

        left, origin = self._left_to_caller, policy.provenance
        if "frame_stack" in left and origin.frame_stack:  # The wrappers come before it.
            return policy, []
        plant = functools.cache(lambda: self._task(policy, **_BARE).schema)
        folded, built_in = without_wrappers(policy.with_provenance(**left), plant)
        if self.settings and built_in:
            raise InputError(f"--settings cannot be combined with building in: {built_in[0]}.")
        return folded.with_provenance(**{name: getattr(origin, name) for name in left}), built_in

    def _with_precision(self, policy: "TreePolicy", task: "Task | None") -> "TreePolicy":
        """Older files do not say in which precision the environment observes."""
        features = policy.schema.features
        if task is None and not any(feature.dtype for feature in features):
            with contextlib.suppress(TreePolicyError):  # There may be none that can be made here.
                task = self._task(policy)
        if task is None or all(feature.dtype != "float64" for feature in task.schema.features):
            return policy
        features = tuple(replace(f, dtype=f.dtype or "float64") for f in features)
        return replace(policy, schema=replace(policy.schema, features=features))

    def _task(self, policy: "TreePolicy", **instead: Any) -> "Task":
        from treepolicy.environments.loading import load_task

        return load_task(self.env, policy.provenance, **self._task_options | instead)

    def _recorded(self, policy: "TreePolicy") -> "Floats":
        """Rows of inputs: the user's, or those of a few episodes, or else random ones."""
        from treepolicy.exporters.code.self_test import random_inputs

        if self.self_test is not True:
            inputs = policy.schema.flatten_batch(self.self_test)
            if not len(inputs):
                raise InputError("A self-test needs at least one observation.")
            return inputs
        if self.env is None and policy.provenance.env is None:
            return random_inputs(policy.schema)

        from treepolicy.environments.seeds import derived_seeds
        from treepolicy.rollouts.episodes import STEPS
        from treepolicy.rollouts.evaluator import Evaluator

        bare = {name: off for name, off in _BARE.items() if not getattr(policy.provenance, name)}
        task = self._task(policy, **bare)
        with Evaluator(task.with_masks() if policy.schema.masked else task) as evaluator:
            played = evaluator.play(policy, derived_seeds(0, "self-test", RECORDED_EPISODES), STEPS)
        return policy.schema.flatten_batch(played.observations)


export = command(ExportRequest)


def _unwrap(policy: Any) -> Any:
    """One of our estimators stands for its graph."""
    if hasattr(policy, "graph_"):
        return policy.graph_
    if hasattr(policy, "fit") and type(policy).__module__.startswith("treepolicy."):
        raise PolicyError(
            f"This {type(policy).__name__} holds no graph yet. Export it after calling its fit."
        )
    return policy
