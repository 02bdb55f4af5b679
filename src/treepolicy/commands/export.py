"""`export`: a policy or a fitted estimator in, a picture, text or program out."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, Unpack

import numpy as np

from treepolicy.commands.load import load
from treepolicy.environments.loading import EnvOptions, PolicyLike, load_with_task
from treepolicy.errors import InputError, PolicyError
from treepolicy.exporters.code.deployment import read_fallback
from treepolicy.exporters.code.self_test import random_inputs
from treepolicy.exporters.formats import choose_format
from treepolicy.files import PathLike, check_not_output, reserving, write_file
from treepolicy.policy import Floats, TreePolicy
from treepolicy.policy.single_precision import Numbers, is_single

if TYPE_CHECKING:
    from treepolicy.environments.environment import EnvLike

RECORDED_EPISODES = 5


class Estimator(Protocol):
    @property
    def graph_(self) -> TreePolicy: ...


def export(
    policy: PolicyLike | Estimator,
    out: PathLike,
    format: str | None = None,
    *,
    digits: int | None = None,
    max_splits: int | None = None,
    self_test: Any = False,
    prefix: str | None = None,
    input_type: Literal["float32", "float64"] | None = None,
    numbers: Numbers | None = None,
    fallback: Any = None,
    env: EnvLike | None = None,
    **options: Unpack[EnvOptions],
) -> Path:
    """Write dot, svg, png, pdf, txt, json, py, c, st or onnx, by `format` or `out`'s extension.

    A picture shows `digits` significant digits (4), and is cut to `max_splits` (what fits a page).
    A program includes a `self_test` from a batch of observations, or if that is True from episodes
    of the policy's environment. It computes in `numbers` (float64, but float32 in Structured Text),
    and answers an input that is not finite or outside its bounds with the `fallback` action.
    `prefix` begins C names, or names a function block, and an ONNX model takes `input_type`.
    """
    given = {
        "digits": digits,
        "max_splits": max_splits,
        "self_test": None if self_test is False else self_test,
        "prefix": prefix,
        "input_type": input_type,
        "numbers": numbers,
        "fallback": fallback,
    }
    given = {name: value for name, value in given.items() if value is not None}
    chosen = choose_format(Path(out), format, list(given))
    with reserving(out):
        loaded = load(_unwrap(policy), env, **options)
        # `room.py` is a natural name for the environment and for its exported policy alike.
        check_not_output(str(loaded.provenance.env).rpartition(":")[0])
        if "self_test" in given:
            given["self_test"] = _recorded(loaded, self_test, env, options)
    content = chosen.write(loaded, **given)
    for warning in _caveats(loaded, numbers or chosen.numbers, fallback):
        warnings.warn(warning, stacklevel=2)
    return write_file(out, content)


def _caveats(policy: TreePolicy, numbers: Numbers, fallback: Any) -> list[str]:
    """What the program does not promise. A recorded claim that it breaks is an error."""
    caveats = []
    if fallback is not None:
        fallback = read_fallback(policy.schema.actions, fallback)
        if left := ", ".join(policy.provenance.outside_bounds):
            caveats.append(
                f"In the policy's own episodes these inputs left their declared bounds: {left}. "
                "The program will answer such steps with the fallback."
            )
        if not any(np.isfinite(feature.bounds).any() for feature in policy.schema.features):
            caveats.append("No input declares bounds, so only NaN and infinity give the fallback.")
    if policy.provenance.requirements and (is_single(numbers) or fallback is not None):
        from treepolicy.verification.requirements.deployment import prove_deployed

        caveats += prove_deployed(policy, numbers=numbers, fallback=fallback)
    return caveats


def _unwrap(policy: Any) -> Any:
    if not hasattr(policy, "fit"):
        return policy
    try:
        return policy.graph_
    except AttributeError as error:
        raise PolicyError(
            f"This {type(policy).__name__} holds no graph to export: {error}. "
            "Pass one of treepolicy's estimators, after calling its fit."
        ) from error


def _recorded(
    policy: TreePolicy, self_test: Any, env: EnvLike | None, options: EnvOptions
) -> Floats:
    """Rows of inputs: the user's, or those of a few episodes, or else random ones."""
    if self_test is not True:
        inputs = policy.schema.flatten_batch(self_test)
        if not len(inputs):
            raise InputError("A self-test needs at least one observation.")
        return inputs
    if env is None and policy.provenance.env is None:
        return random_inputs(policy.schema)

    from treepolicy.environments.seeds import derived_seeds
    from treepolicy.rollouts.episodes import STEPS
    from treepolicy.rollouts.evaluator import Evaluator

    with Evaluator(load_with_task(policy, env, **options)[1]) as evaluator:
        played = evaluator.play(policy, derived_seeds(0, "self-test", RECORDED_EPISODES), STEPS)
    return policy.schema.flatten_batch(played.observations)
