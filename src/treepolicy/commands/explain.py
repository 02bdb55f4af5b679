"""`explain`: why a whole policy works, or why it takes its action for one observation."""

from typing import TYPE_CHECKING

from treepolicy.commands.load import load
from treepolicy.commands.options import EnvironmentOptions, ExplainRequest
from treepolicy.environments.loading import load_with_task
from treepolicy.environments.seeds import evaluation_seeds
from treepolicy.errors import InputError
from treepolicy.verification.proofs.explanation import Explanation, explain_step
from treepolicy.verification.proofs.explanation_inputs import read_step

if TYPE_CHECKING:
    from treepolicy.views.effects import Effects


@ExplainRequest.command
def explain(request: ExplainRequest) -> "Explanation | Effects":
    """Without `obs`: the effect of each term, feature and split, and the return lost without it.

    With `obs`: its path, with each term's share and the margin at each split. `obs` is an
    observation, a mapping from feature names to values, or text as on the command line. By name,
    features that no rule reads may be left out, and a signal may be given its value. `past` lists
    the episode's earlier observations, from the first. `mask` has a truth value for each action,
    or names those that are allowed.
    """
    if request.obs is not None:
        if request.given & {"episodes", "seed"}:
            raise InputError("--episodes and --seed explain the whole policy. Leave out --obs.")
        policy = load(request.policy, request.env, **request.values(EnvironmentOptions))
        return explain_step(policy, read_step(policy, request.obs, request.past, request.mask))

    from treepolicy.rollouts.evaluator import Evaluator, Resources
    from treepolicy.views.effects import measure_effects

    if len(request.past) or request.mask is not None:
        raise InputError("--past and --mask belong to one observation. Give it with --obs.")
    seeds = evaluation_seeds(request.episodes, request.seed)
    policy, task = load_with_task(request.policy, request.env, **request.env_options)
    with Evaluator(task, Resources(request.workers, request.scheduler)) as evaluator:
        return measure_effects(policy, evaluator, seeds, quiet=request.quiet)
