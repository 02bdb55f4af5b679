"""`check`: prove claims about a policy, or find an observation that breaks one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

from treepolicy.analysis.claims import Vocabulary
from treepolicy.analysis.proving import prove
from treepolicy.analysis.verdicts import Verdicts
from treepolicy.api.load import load
from treepolicy.environments.loading import EnvOptions, PolicyLike
from treepolicy.errors import InputError
from treepolicy.files import MEGABYTE, PathLike, read_text

if TYPE_CHECKING:
    from treepolicy.environments.environment import EnvLike

DEFAULT_BUDGET = 10_000
MAX_CLAIMS_BYTES = MEGABYTE


def check(
    policy: PolicyLike,
    *,
    when: str | None = None,
    then: str | None = None,
    claims: PathLike | None = None,
    budget: int = DEFAULT_BUDGET,
    env: EnvLike | None = None,
    **options: Unpack[EnvOptions],
) -> Verdicts:
    """Decide "whenever `when`, `then`", and each claim in the file `claims`.

    A claim covers every observation within the bounds, and may use `budget` linear programs.
    """
    if then is None and (claims is None or when is not None):
        raise InputError("Say what to check: --then with an optional --when, or --claims FILE.")
    if budget < 1:
        raise InputError(f"--budget must be at least 1, not {budget}.")
    loaded = load(policy, env, **options)
    vocabulary = Vocabulary(loaded.schema)
    parsed = [] if then is None else [vocabulary.claim(when, then)]
    if claims is not None:
        text = read_text(claims, max_bytes=MAX_CLAIMS_BYTES)
        parsed += vocabulary.claims(text, source=str(claims))
        if not parsed:
            raise InputError(f"{claims}: there is no claim. Write: when CONDITION then CONDITION")
    return Verdicts(tuple(prove(loaded, claim, budget=budget) for claim in parsed))
