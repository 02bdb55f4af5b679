"""`export`: a policy or a fitted estimator in, a picture, text or program out."""

import contextlib
import functools
import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treepolicy.commands.options import ExportRequest
from treepolicy.environments.loading import load_task, load_with_task, read_policy
from treepolicy.environments.seeds import derived_seeds
from treepolicy.environments.wrappers import UNWRAPPED
from treepolicy.errors import InputError, PolicyError, TreePolicyError
from treepolicy.exporters.code.self_test import random_inputs
from treepolicy.exporters.formats import FORMATS, choose_format
from treepolicy.exporters.wrappers import without_wrappers
from treepolicy.files import check_not_output, write_file
from treepolicy.policy import Floats, TreePolicy
from treepolicy.verification.guards.fault_guards import check_deployable

if TYPE_CHECKING:
    from treepolicy.environments.task import Task

RECORDED_EPISODES = 5


@ExportRequest.command
def export(request: ExportRequest) -> Path:
    """Write a picture, rules or a program, by `format` or `out`'s extension.

    Nothing is written unless every claim is proved for it. A program's `self_test` may also be a
    batch of observations, and `policy` a fitted estimator.
    """
    takes = {name for each in FORMATS.values() for name in each.options}
    flags = {
        name: option.spelling
        for name, option in request.options.items()
        if name in takes and getattr(request, name) is not option.default
    }
    chosen = choose_format(Path(request.out), request.format, flags)
    given = {name: getattr(request, name) for name in flags}
    policy, task = _load(request)
    # `room.py` is a natural name for the environment and for its exported policy alike.
    check_not_output(str(policy.provenance.env).rpartition(":")[0])
    required = request.requirements_on(policy, task.schema if task else None)
    policy = required.recorded_in(policy)
    try:
        policy = policy if request.fallback is None else policy.with_fallback(request.fallback)
    except (TypeError, ValueError) as error:
        raise InputError(f"The fallback is refused. {error}") from error
    if chosen.is_program:
        policy, given["built_in"] = _for_the_plant(request, policy)
    else:
        check_deployable(policy)  # A program is proved as it computes.
    if chosen.takes_precision:
        policy = _with_precision(request, policy, task)
    if given.get("self_test") is not None:
        given["self_test"] = _recorded(request, policy)
    path = write_file(request.out, chosen.write(policy, **given))
    if policy.fallback is not None and (left := ", ".join(policy.provenance.outside_bounds)):
        warnings.warn(
            f"In the policy's own episodes these inputs left their declared bounds: {left}. "
            "Such steps get the fallback. If they are ordinary, declare wider bounds.",
            stacklevel=3,
        )
    return path


def _load(request: ExportRequest) -> tuple[TreePolicy, "Task | None"]:
    policy, options = _unwrap(request.policy), _task_options(request)
    named = [name for name in UNWRAPPED if name in options]
    if request.env is None and not named:
        return read_policy(policy, **options), None
    policy, task = load_with_task(policy, request.env, **options)
    origin = task.environment.provenance()
    return policy.with_provenance(**{name: origin[name] for name in named}), task


def _task_options(request: ExportRequest) -> Any:
    """Leaving a wrapper to the caller does not take it out of the policy's task."""
    return {k: v for k, v in request.env_options.items() if k not in _left_to_caller(request)}


def _left_to_caller(request: ExportRequest) -> dict[str, Any]:
    """Those of the wrappers and the frames that the user switched off."""
    left: dict[str, Any] = {"env_wrapper": ()} if request.env_wrapper in ([], ()) else {}
    return left | ({"frame_stack": None} if request.frame_stack == 1 else {})


def _for_the_plant(request: ExportRequest, policy: TreePolicy) -> tuple[TreePolicy, list[str]]:
    left, origin = _left_to_caller(request), policy.provenance
    if "frame_stack" in left and origin.frame_stack:  # The wrappers come before it.
        return policy, []
    plant = functools.cache(lambda: _task(request, policy, **UNWRAPPED).undescribed)
    folded, built_in = without_wrappers(policy.with_provenance(**left), plant)
    if request.settings and built_in:
        raise InputError(f"--settings cannot be combined with building in: {built_in[0]}.")
    return folded.with_provenance(**{name: getattr(origin, name) for name in left}), built_in


def _with_precision(request: ExportRequest, policy: TreePolicy, task: "Task | None") -> TreePolicy:
    """Older files do not say in which precision the environment observes."""
    features = policy.schema.features
    if task is None and not any(feature.dtype for feature in features):
        with contextlib.suppress(TreePolicyError):  # There may be none that can be made here.
            task = _task(request, policy)
    if task is None or all(feature.dtype != "float64" for feature in task.schema.features):
        return policy
    features = tuple(replace(f, dtype=f.dtype or "float64") for f in features)
    return replace(policy, schema=replace(policy.schema, features=features))


def _task(request: ExportRequest, policy: TreePolicy, **instead: Any) -> "Task":
    return load_task(request.env, policy.provenance, **_task_options(request) | instead)


def _recorded(request: ExportRequest, policy: TreePolicy) -> Floats:
    """Rows of inputs: the user's, or those of a few episodes, or else random ones."""
    if request.self_test is not True:
        inputs = policy.schema.flatten_batch(request.self_test)
        if not len(inputs):
            raise InputError("A self-test needs at least one observation.")
        return inputs
    if request.env is None and policy.provenance.env is None:
        return random_inputs(policy.schema)

    from treepolicy.rollouts.episodes import STEPS
    from treepolicy.rollouts.evaluator import Evaluator

    bare = {name: off for name, off in UNWRAPPED.items() if not getattr(policy.provenance, name)}
    task = _task(request, policy, **bare)
    with Evaluator(task.with_masks() if policy.schema.masked else task) as evaluator:
        played = evaluator.play(policy, derived_seeds(0, "self-test", RECORDED_EPISODES), STEPS)
    return policy.schema.flatten_batch(played.observations)


def _unwrap(policy: Any) -> Any:
    """One of our estimators stands for its graph."""
    if hasattr(policy, "graph_"):
        return policy.graph_
    if hasattr(policy, "fit") and type(policy).__module__.startswith("treepolicy."):
        raise PolicyError(
            f"This {type(policy).__name__} holds no graph yet. Export it after calling its fit."
        )
    return policy
