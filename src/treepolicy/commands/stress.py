"""`stress`: search the ranges, scenarios and seeds for the worst episode of each limit."""

from dataclasses import KW_ONLY
from typing import TYPE_CHECKING, Annotated

from treepolicy.commands import options
from treepolicy.commands.options import EnvironmentOptions, RequirementOptions
from treepolicy.commands.replay import ReplayRequest
from treepolicy.commands.request import Flag, command

if TYPE_CHECKING:
    from treepolicy.controllers.resolver import ControllerLike
    from treepolicy.rollouts.stress import Stress


class StressRequest(RequirementOptions, EnvironmentOptions):
    """Search for the episode that comes nearest to breaking each limit, in `n_timesteps` steps.

    The result has each limit's margin or breach, with the command that replays it; how far each
    range can widen; and the guards that never acted. Without a limit it finds the lowest return.
    """

    epilog = "Exits with 1 if a requirement is broken, and with 3 if one is undecided."

    policy: Annotated["ControllerLike", Flag(options.PLAYER_HELP, "POLICY", positional=True)]
    env: options.Env = None
    _: KW_ONLY
    n_timesteps: Annotated[
        int | None, Flag("steps to play (default: 300,000, or 3,000 episodes)", "STEPS", minimum=1)
    ] = None
    seed: options.Seed = 0
    trust: options.Trust = False
    workers: options.Workers = None
    scheduler: options.Scheduler = None
    quiet: options.Quiet = False

    def run(self) -> "Stress":
        from treepolicy.controllers.resolver import by_name, resolve_players
        from treepolicy.rollouts.evaluator import Resources
        from treepolicy.rollouts.stress import stress_test

        named = by_name([self.policy])
        (controller,), task = resolve_players(named, self.env, trust=self.trust, **self.env_options)
        required, rules = self.read_requirements(task, controller.policy), controller.policy

        def replay(seed: int, vary: list[str]) -> str:
            """Only rules can be replayed. The requirements matter to it for their fallback."""
            same = self.values(EnvironmentOptions, RequirementOptions) | {"vary": vary}
            asked = ReplayRequest(self.policy, "worst.html", self.env, seed=seed, **same)  # type: ignore[arg-type]
            return "" if rules is None else asked.command_line(keep_paths=True)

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
