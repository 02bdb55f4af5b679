"""`stress`: search the ranges, scenarios and seeds for the worst episode of each limit."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated

from treepolicy.commands.options import (
    PLAYER_HELP,
    Env,
    EnvironmentOptions,
    Quiet,
    RequirementOptions,
    Scheduler,
    Seed,
    Trust,
    Workers,
)
from treepolicy.commands.request import Flag, command

if TYPE_CHECKING:
    from treepolicy.controllers.resolver import ControllerLike
    from treepolicy.rollouts.stress import Stress


@dataclass(frozen=True)
class StressRequest(RequirementOptions, EnvironmentOptions):
    """Search for the episode that comes nearest to breaking each limit, in `n_timesteps` steps.

    The result has each limit's margin or breach, with the command that replays it; how far each
    range can widen; and the guards that never acted. Without a limit it finds the lowest return.
    """

    epilog = "Exits with 1 if a requirement is broken, and with 3 if one is undecided."

    policy: Annotated["ControllerLike", Flag(PLAYER_HELP, "POLICY", positional=True)]
    env: Env = None
    _: KW_ONLY
    n_timesteps: Annotated[
        int | None,
        Flag("steps to play (default: 300,000, or 3,000 episodes)", "STEPS", short="-n", minimum=1),
    ] = None
    seed: Seed = 0
    trust: Trust = False
    workers: Workers = None
    scheduler: Scheduler = None
    quiet: Quiet = False

    def run(self) -> "Stress":
        from treepolicy.commands.replay import ReplayRequest
        from treepolicy.controllers.resolver import (
            recorded_environment,
            resolve_controller,
            with_masks_for,
        )
        from treepolicy.environments.loading import load_task
        from treepolicy.rollouts.evaluator import Resources
        from treepolicy.rollouts.stress import stress_test

        options = self.env_options
        task = load_task(
            self.env, recorded_environment([self.policy], self.env, **options), **options
        )
        controller = resolve_controller(self.policy, task, trust=self.trust, describe=self.describe)
        task = with_masks_for(task, [controller])

        required, rules = self.read_requirements(task, controller.policy), controller.policy

        def replay(seed: int, vary: list[str]) -> str:
            """Only rules can be replayed. The requirements matter to it for their fallback."""
            if rules is None:
                return ""
            same = (
                self.values(EnvironmentOptions) | self.values(RequirementOptions) | {"vary": vary}
            )
            asked = ReplayRequest(self.policy, "worst.html", self.env, seed=seed, **same)  # type: ignore[arg-type]
            return asked.command_line(keep_paths=True)

        return stress_test(
            controller if rules is None else required.recorded_in(rules),
            task,
            required,
            steps=self.n_timesteps,
            seed=self.seed,
            resources=Resources(self.workers, self.scheduler),
            quiet=self.quiet,
            replay=replay,
        )


stress = command(StressRequest)
