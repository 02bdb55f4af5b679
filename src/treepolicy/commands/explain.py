"""`explain`: why a whole policy works, or why it takes its action for one observation."""

from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Annotated

from treepolicy.commands.options import Env, EnvironmentOptions, Policy, Quiet, Scheduler, Workers
from treepolicy.commands.request import Flag, Several, command
from treepolicy.errors import InputError

if TYPE_CHECKING:
    from treepolicy.verification.proofs.explanation import Explanation
    from treepolicy.views.effects import Effects

_ONE, _WHOLE = "one observation", "the whole policy"


class ExplainRequest(EnvironmentOptions):
    """Without `obs`: the effect of each term, feature and split, and the return lost without it.

    With `obs`: its path, with each term's share and the margin at each split. `obs` is an
    observation, a mapping from feature names to values, or text as on the command line. By name,
    features that no rule reads may be left out, and a signal may be given its value. `past` lists
    the episode's earlier observations, from the first. `mask` has a truth value for each action,
    or names those that are allowed.
    """

    policy: Policy
    obs: Annotated[
        Several, Flag("its numbers in order, or name=value for each feature or signal", "X", _ONE)
    ] = None
    _: KW_ONLY
    past: Annotated[
        Several, Flag("an earlier one; repeat it from the first step", "X", _ONE, action="append")
    ] = ()
    mask: Annotated[Several, Flag("the allowed actions, or 0 or 1 for each", "ACTION", _ONE)] = None
    episodes: Annotated[int, Flag("how many each part plays", "N", _WHOLE)] = 30
    seed: Annotated[int, Flag("the first seed", "S", _WHOLE)] = 50_000
    workers: Workers = None
    scheduler: Scheduler = None
    quiet: Quiet = False
    env: Env = None

    def run(self) -> "Explanation | Effects":
        if self.obs is None:
            return self._whole_policy()
        if self.given & {"episodes", "seed"}:
            raise InputError("--episodes and --seed explain the whole policy. Leave out --obs.")
        from treepolicy.commands.load import load
        from treepolicy.verification.proofs.explanation import explain_step
        from treepolicy.verification.proofs.explanation_inputs import read_step

        policy = load(self.policy, self.env, **self.env_options)
        return explain_step(policy, read_step(policy, self.obs, self.past, self.mask))

    def _whole_policy(self) -> "Effects":
        from treepolicy.environments.loading import load_with_task
        from treepolicy.environments.seeds import evaluation_seeds
        from treepolicy.rollouts.evaluator import Evaluator, Resources
        from treepolicy.views.effects import measure_effects

        if len(self.past) or self.mask is not None:
            raise InputError("--past and --mask belong to one observation. Give it with --obs.")
        seeds = list(evaluation_seeds(self.episodes, self.seed))
        policy, task = load_with_task(self.policy, self.env, **self.env_options)
        with Evaluator(task, Resources(self.workers, self.scheduler)) as evaluator:
            return measure_effects(policy, evaluator, seeds, quiet=self.quiet)


explain = command(ExplainRequest)
