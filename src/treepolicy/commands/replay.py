"""`replay`: one episode beside the graph, as a page or a clip."""

from treepolicy.commands.options import ReplayRequest
from treepolicy.environments.loading import load_with_task
from treepolicy.environments.seeds import check_seed, evaluation_seeds
from treepolicy.errors import InputError
from treepolicy.rollouts.testing import evaluate_all
from treepolicy.verification.requirements.reading import requirements_for
from treepolicy.views.pages import Page, checked_suffix
from treepolicy.views.replay import replay_episode


@ReplayRequest.command
def replay(request: ReplayRequest) -> Page:
    """The episode with this `seed`, or the `worst` of `episodes` that start from it.

    It shows itself in a notebook, and is written to `out` if that is given: a page, a GIF or an
    MP4 file. `vary` alone names the scenario, as `stress` prints it. The requirements give the
    fallback, and the claims that guard it.
    """
    check_seed(request.seed)
    suffix = checked_suffix(request.out, ".html", ".gif", ".mp4")
    policy, task = load_with_task(request.policy, request.env, **request.env_options)
    policy = request.read_requirements(task, policy).recorded_in(policy)
    varied = requirements_for(task, policy, vary=request.vary, no_requirements=True)
    scenarios, seed, among = varied.scenarios, request.seed, None
    if request.worst:
        seeds = evaluation_seeds(request.episodes, seed)
        (played,) = evaluate_all([policy], task, varied, seeds, quiet=request.quiet)
        among = played.worst_scenario or played
        seed = among.worst_seed
        scenarios = tuple(one for one in scenarios if one.name in ("", among.name))
    if len(scenarios) > 1:
        raise InputError(
            f"--vary gives {len(scenarios)} scenarios, and an episode is in one. "
            "Give each a single value, or add --worst."
        )
    page = replay_episode(policy, task, scenarios[0], seed, among, request.render, suffix)
    return page if request.out is None else page.save(request.out)
