"""`check`: prove claims about a policy, or find an observation that breaks one."""

from treepolicy.commands.options import CheckRequest
from treepolicy.environments.loading import load_with_task, read_policy
from treepolicy.errors import InputError
from treepolicy.verification.proofs.claims import claim_of
from treepolicy.verification.proofs.proving import prove, refuse_vacuous
from treepolicy.verification.proofs.verdicts import Verdicts
from treepolicy.verification.requirements.reading import read_requirements, with_signals_of


@CheckRequest.command
def check(request: CheckRequest) -> Verdicts:
    """Decide "whenever `when`, `then`", each claim in the file `claims`, and those required.

    The file `requirements` replaces the policy's recorded requirements, `no_requirements` leaves
    them out, and `require` adds lines. A claim covers every observation within the bounds, and may
    use `budget` linear programs. With `numbers="float32"` it is about the policy as such an export
    computes it.
    """
    when, then, numbers = request.when, request.then, request.numbers
    if then is None and when is not None:
        raise InputError("Say what to check: --when needs a --then.")
    if request.env is None:
        policy, schema = read_policy(request.policy, **request.env_options), None
    else:
        policy, task = load_with_task(request.policy, request.env, **request.env_options)
        schema = task.schema
    required = request.requirements_on(policy, schema)
    schema = with_signals_of(schema, policy.schema)
    listed = read_requirements(schema, requirements=request.claims)
    refuse_vacuous(required.claims, policy)
    asked = [] if then is None else [claim_of(schema, when, then)]
    claims = dict.fromkeys([*asked, *listed.claims, *required.claims])
    limits = tuple(dict.fromkeys(limit.text for limit in listed.limits + required.limits))
    if not claims:
        hint = " Limits need episodes, so give them to `treepolicy evaluate`." if limits else ""
        raise InputError(
            "There is no claim. Say what to check: --then with an optional --when, "
            f"--claims FILE or --requirements FILE.{hint}"
        )
    verdicts = (prove(policy, one, budget=request.budget, numbers=numbers) for one in claims)
    return Verdicts.of(policy, tuple(verdicts), limits, numbers)
