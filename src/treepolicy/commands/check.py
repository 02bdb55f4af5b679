"""`check`: prove claims about a policy, or find an observation that breaks one."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

from treepolicy.commands.load import load
from treepolicy.environments.loading import EnvOptions, PolicyLike, load_with_task
from treepolicy.errors import InputError
from treepolicy.files import PathLike
from treepolicy.phrasing import counted
from treepolicy.policy import TreePolicy
from treepolicy.policy.single_precision import is_single
from treepolicy.verification.proofs.claims import Claim, Vocabulary
from treepolicy.verification.proofs.precision import float32_warning, may_be_float32
from treepolicy.verification.proofs.proving import DEFAULT_BUDGET, prove
from treepolicy.verification.proofs.verdicts import Verdicts, library_note, outside_bounds_note
from treepolicy.verification.requirements.reading import read_requirements, with_signals_of

if TYPE_CHECKING:
    from treepolicy.environments.environment import EnvLike
    from treepolicy.environments.task import Task


def check(
    policy: PolicyLike,
    *,
    when: str | None = None,
    then: str | None = None,
    claims: PathLike | None = None,
    requirements: PathLike | None = None,
    require: Sequence[str] = (),
    vary: Sequence[str] = (),
    no_requirements: bool = False,
    budget: int = DEFAULT_BUDGET,
    numbers: str = "float64",
    env: EnvLike | None = None,
    **options: Unpack[EnvOptions],
) -> Verdicts:
    """Decide "whenever `when`, `then`", each claim in the file `claims`, and those required.

    The file `requirements` replaces the policy's recorded requirements, `no_requirements` leaves
    them out, and `require` adds lines. A claim covers every observation within the bounds, and may
    use `budget` linear programs. With `numbers="float32"` it is about the policy as such an export
    computes it.
    """
    if then is None and when is not None:
        raise InputError("Say what to check: --when needs a --then.")
    if budget < 1:
        raise InputError(f"--budget must be at least 1, not {budget}.")
    in_float32, task = is_single(numbers), None
    if env is None:
        loaded = load(policy, **options)
    else:
        loaded, task = load_with_task(policy, env, **options)

    schema = with_signals_of(task.schema if task else None, loaded.schema)
    recorded = () if no_requirements else loaded.provenance.requirements
    given = [
        read_requirements(schema, requirements=claims),
        read_requirements(
            schema, requirements=requirements, require=require, vary=vary, recorded=recorded
        ),
    ]
    asked = [] if then is None else [Vocabulary(schema).claim(when, then)]
    asked += given[0].claims
    asked += [claim for claim in given[1].claims if claim not in asked]
    limits = tuple(dict.fromkeys(limit.text for read in given for limit in read.limits))
    if not asked:
        hint = " Limits need episodes, so give them to `treepolicy evaluate`." if limits else ""
        raise InputError(
            "There is no claim. Say what to check: --then with an optional --when, "
            f"--claims FILE or --requirements FILE.{hint}"
        )

    if warning := "" if in_float32 else _precision_warning(loaded.with_schema(schema), asked, task):
        warnings.warn(warning, stacklevel=2)
    notes = [outside_bounds_note(loaded), library_note(loaded) if in_float32 else ""]
    if limits:
        notes.append(
            f"Not checked: {counted(len(limits), 'limit')}. Limits need episodes, "
            "which `treepolicy evaluate` plays."
        )
    verdicts = tuple(prove(loaded, claim, budget=budget, numbers=numbers) for claim in asked)
    return Verdicts(
        verdicts,
        notes=tuple(filter(None, notes)),
        warnings=(warning,) if warning else (),
        unchecked_limits=limits,
        outside_bounds=loaded.provenance.outside_bounds,
        numbers=numbers,
    )


def _precision_warning(policy: TreePolicy, claims: Sequence[Claim], task: Task | None) -> str:
    if not float32_warning(policy, claims):
        return ""
    if task is None:
        return float32_warning(policy, claims, inputs=may_be_float32(policy))
    with contextlib.closing(task.environment.make()) as env:
        return float32_warning(policy, claims, inputs=_holds_float32(env.observation_space))


def _holds_float32(space: Any) -> bool:
    parts = getattr(space, "spaces", None)
    if parts is None:
        return bool(space.dtype == "float32")
    return any(map(_holds_float32, parts.values() if isinstance(parts, dict) else parts))
