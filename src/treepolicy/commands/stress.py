"""`stress`: search the ranges, scenarios and seeds for the worst episode of each limit."""

from treepolicy.commands.options import (
    EnvironmentOptions,
    ReplayRequest,
    RequirementOptions,
    StressRequest,
)
from treepolicy.controllers.resolver import by_name, resolve_players
from treepolicy.rollouts.evaluator import Resources
from treepolicy.rollouts.stress import Stress, stress_test


@StressRequest.command
def stress(request: StressRequest) -> Stress:
    """Search for the episode that comes nearest to breaking each limit, in `n_timesteps` steps.

    The result has each limit's margin or breach, with the command that replays it; how far each
    range can widen; and the guards that never acted. Without a limit it finds the lowest return.
    """
    named, env = by_name([request.policy]), request.env
    (controller,), task = resolve_players(named, env, trust=request.trust, **request.env_options)
    required, rules = request.read_requirements(task, controller.policy), controller.policy

    def replay(seed: int, vary: list[str]) -> str:
        """Only rules can be replayed. The requirements matter to it for their fallback."""
        same = request.values(EnvironmentOptions, RequirementOptions) | {"vary": vary}
        asked = ReplayRequest(request.policy, "worst.html", env, seed=seed, **same)  # type: ignore[arg-type]
        return "" if rules is None else asked.command_line(keep_paths=True)

    return stress_test(
        controller if rules is None else required.recorded_in(rules),
        task,
        required,
        steps=request.n_timesteps,
        seed=request.seed,
        resources=Resources(request.workers, request.scheduler),
        quiet=request.quiet,
        replay=replay,
    )
