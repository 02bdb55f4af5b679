"""`simplify`: from POLICY to a smaller one, tested and saved."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

from treepolicy.commands.load import policy_path
from treepolicy.commands.simplified import Simplified, frontier_plot_path
from treepolicy.documents import validate
from treepolicy.environments.environment import EnvLike
from treepolicy.environments.loading import EnvOptions, PolicyLike, load_with_task, updating
from treepolicy.environments.seeds import TEST_EPISODES, check_seed, evaluation_seeds
from treepolicy.environments.vector import VectorEnvLike, resolve_vector_env
from treepolicy.files import PathLike, check_writable
from treepolicy.policy import TreePolicy
from treepolicy.rollouts.constraints import Constraints
from treepolicy.rollouts.evaluator import Resources
from treepolicy.rollouts.testing import evaluate_result
from treepolicy.search import JournalledEvaluator, SimplificationSettings, simplify_policy
from treepolicy.search.journal import journal_beside
from treepolicy.search.settings import STEPS_FOR_MAX_TERMS, STEPS_UNDER_LIMITS
from treepolicy.training.commands import command_line
from treepolicy.verification.requirements.options import RequirementOptions

DEFAULT_STEPS = 2_000_000


def simplify(
    policy: PolicyLike,
    out: PathLike | None = None,
    *,
    max_terms: int | None = None,
    max_splits: int | None = None,
    max_terms_per_split: int | None = None,
    min_return: float | None = None,
    tolerance: float | None = None,
    polish_only: bool = False,
    polish_step: float | None = None,
    frontier: bool = False,
    requirements: PathLike | None = None,
    require: Sequence[str] = (),
    vary: Sequence[str] = (),
    no_requirements: bool = False,
    n_timesteps: int | None = None,
    test: bool = True,
    test_episodes: int = TEST_EPISODES,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    vector_env: VectorEnvLike | None = None,
    quiet: bool = False,
    env: EnvLike | None = None,
    **options: Unpack[EnvOptions],
) -> Simplified:
    """Make a policy smaller, sparser and rounder, and test it.

    By default the validation return may fall by 1%, in the mean and in the lowest tenth of the
    episodes. `max_terms` asks for the best return within that size instead.
    `out` holds the best policy so far at all times, and Ctrl-C returns it untested.
    After an interruption or a kill, the same call goes on from where it was.
    `test=False` leaves the test episodes unseen, for choosing among several results.
    `workers=None` takes every core; the result is the same for any number. The policy keeps
    the `requirements` in that file or else its recorded ones, and the lines `require` and `vary`.
    """
    asked = _given(
        max_terms=max_terms,
        max_splits=max_splits,
        max_terms_per_split=max_terms_per_split,
        min_return=min_return,
        tolerance=tolerance,
        polish_only=polish_only,
        polish_step=polish_step,
        frontier=frontier,
        n_timesteps=n_timesteps,
    )
    defaults = {"n_timesteps": DEFAULT_STEPS if max_terms is None else STEPS_FOR_MAX_TERMS}
    settings = validate(SimplificationSettings, defaults | asked, source="simplify")
    check_seed(seed)
    path = policy_path(out, "simplify")
    if path is not None and frontier:
        check_writable(frontier_plot_path(path))
    seeds, asked_for = (
        evaluation_seeds(test_episodes),
        RequirementOptions(requirements, require, vary, no_requirements),
    )
    with updating(policy, out):
        loaded, task = load_with_task(policy, env, **options)
        wanted = asked_for.read(task, loaded)
    constraints = Constraints(wanted, loaded.schema)
    if constraints.limits and n_timesteps is None and max_terms is None:
        settings = settings.model_copy(update={"n_timesteps": STEPS_UNDER_LIMITS})
    vector = resolve_vector_env(vector_env, task.environment, is_varied=wanted.is_varied)
    flags = asked | {"seed": seed or None, "no_test": not test, "env": env, **options}
    flags |= {"vector_env": vector_env, **asked_for.flags()}
    command = command_line("simplify", policy, "-o", out or "FILE.json", **flags)
    commands = (*loaded.provenance.commands, command)
    loaded = loaded.with_provenance(commands=commands, result=None, **task.environment.provenance())

    def save(best: TreePolicy) -> None:
        if path is not None:
            best.save(path)

    resources, journal = Resources(workers, scheduler, vector), path and journal_beside(path)
    with JournalledEvaluator(task, resources, constraints, journal=journal) as evaluator:
        outcome = simplify_policy(loaded, evaluator, settings, seed=seed, on_best=save, quiet=quiet)
    best, interrupted = outcome.policy, outcome.interrupted
    if best.provenance.env_steps is not None:
        best = best.with_provenance(env_steps=best.provenance.env_steps + outcome.env_steps)
    evaluation = None
    if test and not interrupted:
        try:
            evaluation = evaluate_result(
                best, task, wanted, seeds, scheduler=scheduler, quiet=quiet
            )
            best = evaluation.policy or best
        except KeyboardInterrupt:
            interrupted = True
    save(best)
    if not interrupted:
        evaluator.delete_journal()
    result = Simplified(best, loaded, outcome, path, interrupted, evaluation)
    if path is not None and outcome.frontier:
        result.save_frontier(path)
    return result


def _given(**arguments: Any) -> dict[str, Any]:
    return {key: value for key, value in arguments.items() if value is not None}
