"""`check`: prove claims about a policy, or find an observation that breaks one."""

from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Annotated

from treepolicy.commands.options import Env, EnvironmentOptions, Numbers, Policy, RequirementOptions
from treepolicy.commands.request import Flag, PathLike, command
from treepolicy.errors import InputError

if TYPE_CHECKING:
    from treepolicy.verification.proofs.verdicts import Verdicts


class CheckRequest(RequirementOptions, EnvironmentOptions):
    """Decide "whenever `when`, `then`", each claim in the file `claims`, and those required.

    The file `requirements` replaces the policy's recorded requirements, `no_requirements` leaves
    them out, and `require` adds lines. A claim covers every observation within the bounds, and may
    use `budget` linear programs. With `numbers="float32"` it is about the policy as such an export
    computes it.
    """

    epilog = (
        "Exits with 1 on a counterexample, with 2 if a claim's condition can never hold, and with "
        "3 if a claim is undecided."
    )

    policy: Policy
    _: KW_ONLY
    when: Annotated[str | None, Flag('such as "pole_angle > 0.1"', "CONDITION")] = None
    then: Annotated[str | None, Flag('such as "action == push_right"', "CONDITION")] = None
    claims: Annotated[PathLike | None, Flag("a 'when ... then ...' on each line")] = None
    budget: Annotated[int, Flag("most linear programs for a claim", minimum=1)] = 10_000
    numbers: Numbers = "float64"
    env: Env = None

    def run(self) -> "Verdicts":
        from treepolicy.environments.loading import load_with_task, read_policy
        from treepolicy.verification.proofs.claims import claim_of
        from treepolicy.verification.proofs.proving import prove, refuse_vacuous
        from treepolicy.verification.proofs.verdicts import Verdicts
        from treepolicy.verification.requirements.reading import read_requirements, with_signals_of

        if self.then is None and self.when is not None:
            raise InputError("Say what to check: --when needs a --then.")
        if self.env is None:
            policy, schema = read_policy(self.policy, **self.env_options), None
        else:
            policy, task = load_with_task(self.policy, self.env, **self.env_options)
            schema = task.schema
        required = self.requirements_on(policy, schema)
        schema = with_signals_of(schema, policy.schema)
        listed = read_requirements(schema, requirements=self.claims)
        refuse_vacuous(required.claims, policy)
        asked = [] if self.then is None else [claim_of(schema, self.when, self.then)]
        claims = dict.fromkeys([*asked, *listed.claims, *required.claims])
        limits = tuple(dict.fromkeys(limit.text for limit in listed.limits + required.limits))
        if not claims:
            hint = " Limits need episodes, so give them to `treepolicy evaluate`." if limits else ""
            raise InputError(
                "There is no claim. Say what to check: --then with an optional --when, "
                f"--claims FILE or --requirements FILE.{hint}"
            )
        verdicts = (prove(policy, one, budget=self.budget, numbers=self.numbers) for one in claims)
        return Verdicts.of(policy, tuple(verdicts), limits, self.numbers)


check = command(CheckRequest)
