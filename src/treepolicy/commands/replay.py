"""`replay`: one episode beside the graph, as a page or a clip."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Annotated

from treepolicy.commands.options import Env, EnvironmentOptions, Policy, Quiet, RequirementOptions
from treepolicy.commands.request import Flag, PathLike, command
from treepolicy.errors import InputError
from treepolicy.files import reserving

if TYPE_CHECKING:
    from treepolicy.views.pages import Page


class ReplayRequest(RequirementOptions, EnvironmentOptions):
    """The episode with this `seed`, or the `worst` of `episodes` that start from it.

    It shows itself in a notebook, and is written to `out` if that is given: a page, a GIF or an
    MP4 file. `vary` alone names the scenario, as `stress` prints it. The requirements give the
    fallback, and the claims that guard it.
    """

    policy: Policy
    out: Annotated[PathLike | None, Flag("the .html, .gif or .mp4 to write", required=True)] = None
    env: Env = None
    _: KW_ONLY
    seed: Annotated[int, Flag("the episode's seed", "S")] = 50_000
    vary: Annotated[Sequence[str], Flag("the episode's scenario", "KEY:V")] = ()
    worst: Annotated[bool, Flag("show the episode with the lowest return instead")] = False
    episodes: Annotated[int, Flag("how many --worst chooses from, starting at --seed")] = 100
    render: Annotated[bool, Flag("plot the features in place of the picture")] = True
    quiet: Quiet = False

    def run(self) -> "Page":
        from treepolicy.environments.loading import load_with_task
        from treepolicy.environments.seeds import check_seed, evaluation_seeds
        from treepolicy.rollouts.testing import evaluate_all
        from treepolicy.views.pages import checked_suffix
        from treepolicy.views.replay import replay_episode

        check_seed(self.seed)
        suffix = checked_suffix(self.out, ".html", ".gif", ".mp4")
        with reserving(self.out):
            policy, task = load_with_task(self.policy, self.env, **self.env_options)
            policy = self.read_requirements(task, policy).recorded_in(policy)
            asked = RequirementOptions(vary=self.vary, no_requirements=True)
            varied = asked.read_requirements(task, policy)
            scenarios, seed, among = varied.scenarios, self.seed, None
            if self.worst:
                seeds = list(evaluation_seeds(self.episodes, seed))
                (played,) = evaluate_all([policy], task, varied, seeds, quiet=self.quiet)
                among = played.worst_scenario or played
                seed = among.worst_seed
                scenarios = tuple(one for one in scenarios if one.name in ("", among.name))
            if len(scenarios) > 1:
                raise InputError(
                    f"--vary gives {len(scenarios)} scenarios, and an episode is in one. "
                    "Give each a single value, or add --worst."
                )
            page = replay_episode(policy, task, scenarios[0], seed, among, self.render, suffix)
            return page if self.out is None else page.save(self.out)


replay = command(ReplayRequest)
