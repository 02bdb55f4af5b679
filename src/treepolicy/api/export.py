"""`export`: a policy or a fitted estimator in, a picture, text or program out."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, Unpack

from treepolicy.api.load import load
from treepolicy.environments.loading import EnvOptions, PolicyLike, load_with_task
from treepolicy.errors import InputError, PolicyError
from treepolicy.exporters.code.self_test import choose_inputs, random_inputs
from treepolicy.exporters.formats import choose_format
from treepolicy.files import PathLike, check_not_output, reserving, write_file
from treepolicy.graph import Floats, TreePolicy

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
    env: EnvLike | None = None,
    **options: Unpack[EnvOptions],
) -> Path:
    """Write dot, svg, png, pdf, txt, json, py, c or onnx, by `format` or by the extension of `out`.

    A picture shows `digits` significant digits (4), and is cut to `max_splits` (what fits a page).
    A program includes a `self_test` from a batch of observations, or if that is True from episodes
    of the policy's environment. C names begin with `prefix` ("policy"), and an ONNX model takes
    `input_type` (float32).
    """
    given = {
        "digits": digits,
        "max_splits": max_splits,
        "self_test": None if self_test is False else self_test,
        "prefix": prefix,
        "input_type": input_type,
    }
    given = {name: value for name, value in given.items() if value is not None}
    chosen = choose_format(Path(out), format, list(given))
    with reserving(out):
        loaded = load(_unwrap(policy), env, **options)
        # `room.py` is a natural name for the environment and for its exported policy alike.
        check_not_output(str(loaded.provenance.env).rpartition(":")[0])
        if "self_test" in given:
            given["self_test"] = choose_inputs(loaded, _recorded(loaded, self_test, env, options))
    return write_file(out, chosen.write(loaded, **given))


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
    from treepolicy.evaluation.episodes import STEPS
    from treepolicy.evaluation.evaluator import Evaluator

    with Evaluator(load_with_task(policy, env, **options)[1]) as evaluator:
        played = evaluator.play(policy, derived_seeds(0, "self-test", RECORDED_EPISODES), STEPS)
    return policy.schema.flatten_batch(played.observations)
