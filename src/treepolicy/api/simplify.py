"""`simplify`: from POLICY to a smaller one, tested and saved."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Unpack

from treepolicy.api.simplified import Simplified, frontier_plot_path
from treepolicy.documents import validate
from treepolicy.environments.environment import EnvLike
from treepolicy.environments.loading import EnvOptions, PolicyLike, load_with_task
from treepolicy.environments.seeds import check_seed, evaluation_seeds
from treepolicy.errors import InputError
from treepolicy.evaluation.measure import measure
from treepolicy.files import PathLike, check_writable
from treepolicy.graph import TreePolicy
from treepolicy.search import SimplificationSettings, simplify_policy
from treepolicy.training.commands import command_line

# Four times the short simplification that ends `train`.
DEFAULT_STEPS = 2_000_000


def simplify(
    policy: PolicyLike,
    out: PathLike | None = None,
    *,
    max_splits: int | None = None,
    max_terms_per_split: int | None = None,
    min_return: float | None = None,
    tolerance: float | None = None,
    polish_only: bool = False,
    polish_step: float | None = None,
    frontier: bool = False,
    n_timesteps: int | None = None,
    test: bool = True,
    seed: int = 0,
    workers: int | None = None,
    quiet: bool = False,
    env: EnvLike | None = None,
    **options: Unpack[EnvOptions],
) -> Simplified:
    """Make a policy smaller, sparser and rounder, and test it.

    By default the validation return may fall by 1%, in the mean and in the lowest tenth of the
    episodes. `out` holds the best policy so far at all times, and Ctrl-C returns it untested.
    `test=False` leaves the test episodes unseen, for choosing among several results.
    `workers=None` takes every core; the result is the same for any number.
    """
    asked = _given(
        max_splits=max_splits,
        max_terms_per_split=max_terms_per_split,
        min_return=min_return,
        tolerance=tolerance,
        polish_only=polish_only,
        polish_step=polish_step,
        frontier=frontier,
        n_timesteps=n_timesteps,
    )
    defaults = {"n_timesteps": DEFAULT_STEPS}
    settings = validate(SimplificationSettings, defaults | asked, source="simplify")
    check_seed(seed)
    path = _checked_path(out, frontier)
    loaded, task = load_with_task(policy, env, **options)

    flags = asked | {"seed": seed or None, "no_test": not test, "env": env, **options}
    command = command_line("simplify", policy, "-o", out or "FILE.json", **flags)
    commands = (*loaded.provenance.commands, command)
    loaded = loaded.with_provenance(commands=commands, result=None, **task.environment.provenance())

    def save(best: TreePolicy) -> None:
        if path is not None:
            best.save(path)

    outcome = simplify_policy(
        loaded, task, settings, seed=seed, workers=workers, on_best=save, quiet=quiet
    )
    best, interrupted = outcome.policy, outcome.interrupted
    if best.provenance.env_steps is not None:
        best = best.with_provenance(env_steps=best.provenance.env_steps + outcome.env_steps)
    if test and not interrupted:
        try:
            with task.environment.make() as test_env:
                _, best = measure(best, test_env, evaluation_seeds())
        except KeyboardInterrupt:
            interrupted = True
    save(best)
    result = Simplified(best, loaded, outcome, path, interrupted)
    if path is not None and outcome.frontier:
        result.save_frontier(path)
    return result


def _checked_path(out: PathLike | None, frontier: bool) -> Path | None:
    if out is None:
        return None
    path = Path(out)
    check_writable(path)
    if path.suffix.lower() != ".json":
        raise InputError(
            f"simplify writes a policy file, so name one that ends in .json, not {path}. "
            "`treepolicy export` turns it into other formats."
        )
    if frontier:
        check_writable(frontier_plot_path(path))
    return path


def _given(**arguments: Any) -> dict[str, Any]:
    return {key: value for key, value in arguments.items() if value is not None}
