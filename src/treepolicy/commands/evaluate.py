"""`evaluate`: one policy or several, on the same episodes."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack, overload

from treepolicy.controllers.resolver import (
    ControllerLike,
    default_name,
    kind_of,
    recorded_environment,
    resolve_controller,
    with_masks_for,
)
from treepolicy.environments.environment import Environment, EnvLike, is_same_reference
from treepolicy.environments.loading import EnvOptions, load_task, updating
from treepolicy.environments.seeds import FIRST_TEST_SEED, TEST_EPISODES, evaluation_seeds
from treepolicy.environments.settings import describe_settings, settings_of
from treepolicy.errors import InputError
from treepolicy.files import PathLike, check_writable, write_file
from treepolicy.policy import Controller, TreePolicy
from treepolicy.policy.single_precision import Numbers, SinglePrecisionController, is_single
from treepolicy.progress import progress
from treepolicy.rollouts.comparison import Comparison
from treepolicy.rollouts.evaluation import Evaluation
from treepolicy.rollouts.evaluator import Evaluator, Resources
from treepolicy.rollouts.metrics import parse_metrics
from treepolicy.rollouts.testing import evaluate_all
from treepolicy.verification.requirements.options import RequirementOptions

Entries = Sequence[ControllerLike] | Mapping[str, ControllerLike]


class _Options(EnvOptions, total=False):
    episodes: int
    seed: int
    metrics: str | Sequence[str]
    requirements: PathLike | None
    require: Sequence[str]
    vary: Sequence[str]
    no_requirements: bool
    numbers: Numbers
    trace: bool
    trust: bool
    out: PathLike | None
    plot: PathLike | None
    workers: int
    scheduler: str | None
    quiet: bool


@overload
def evaluate(  # type: ignore[overload-overlap]  # A str is a sequence too.
    policy: ControllerLike, env: EnvLike | None = None, **options: Unpack[_Options]
) -> Evaluation: ...
@overload
def evaluate(
    policy: Entries, env: EnvLike | None = None, **options: Unpack[_Options]
) -> Comparison: ...
def evaluate(
    policy: ControllerLike | Entries,
    env: EnvLike | None = None,
    *,
    episodes: int = TEST_EPISODES,
    seed: int = FIRST_TEST_SEED,
    metrics: str | Sequence[str] = (),
    requirements: PathLike | None = None,
    require: Sequence[str] = (),
    vary: Sequence[str] = (),
    no_requirements: bool = False,
    numbers: Numbers = "float64",
    trace: bool = False,
    trust: bool = False,
    out: PathLike | None = None,
    plot: PathLike | None = None,
    workers: int = 1,
    scheduler: str | None = None,
    quiet: bool = False,
    **options: Unpack[EnvOptions],
) -> Evaluation | Comparison:
    """Play `episodes` episodes, with reset seeds counted up from `seed`.

    `policy` is anything that `load` takes, an SB3 model or checkpoint, a function of the
    observation, "file.py:function", "random" or "constant:ACTION". A list of these, or a dict
    by name, gives a `Comparison`. Each of `metrics` is a key of `info` and a reduction, as in
    "energy:sum". `trace` keeps every step; otherwise steps are replayed when asked for. `trust`
    allows a checkpoint that can only be read by unpickling it. `out` is a .json file for the
    policy with this result in its provenance. All are held to the `requirements` in that file, or
    else to those that the first policy records, and to the lines `require` and `vary`. With
    `numbers="float32"`, rules are played and proved as their single-precision exports compute.
    """
    seeds, wanted = evaluation_seeds(episodes, seed), parse_metrics(metrics)
    entries = name_entries(policy)
    _check_request(entries, env, out, numbers)
    if plot is not None:
        if Path(plot).suffix.lower() not in (".png", ".pdf"):
            raise InputError(f"--plot names a file that ends in .png or .pdf, not {plot}.")
        check_writable(plot)
    with updating(next(iter(entries.values())), out):
        task = load_task(env, recorded_environment(entries.values(), env, **options), **options)
        controllers = [
            resolve_controller(
                source, task, name=name, trust=trust, describe=options.get("describe")
            )
            for name, source in entries.items()
        ]
        task = with_masks_for(task, controllers)
        if is_single(numbers):
            controllers = list(map(_in_single_precision, controllers))
        asked = RequirementOptions(requirements, require, vary, no_requirements)
        required = asked.read(task, controllers[0].policy)
    _warn_of_other_settings(controllers, task.environment, options)
    total = len(entries) * episodes * len(required.scenarios)
    with (
        Evaluator(task, Resources(workers, scheduler)) as evaluator,
        progress("Evaluating", total, quiet=quiet) as advance,
    ):
        evaluator.on_episodes = lambda: advance(evaluator.episodes)
        evaluations = evaluate_all(
            controllers, evaluator, seeds, required, metrics=wanted, trace=trace
        )
    if out is not None and (measured := evaluations[0].policy) is not None:
        measured.save(out)
    result = Comparison(evaluations) if _is_several(policy) else evaluations[0]
    if plot is not None:
        from treepolicy.views.style import figure_bytes

        write_file(plot, figure_bytes(result.plot(), Path(plot).suffix[1:].lower()))
    return result


def name_entries(entries: ControllerLike | Entries) -> dict[str, ControllerLike]:
    """A mapping's keys, or else what each entry was called. Equal names are numbered."""
    if isinstance(entries, Mapping):
        return {str(name): entry for name, entry in entries.items()}
    listed: Any = entries if _is_several(entries) else [entries]
    names = list(map(default_name, listed))
    counts = Counter(names)
    return {
        name if counts[name] == 1 else f"{name} #{place}": entry
        for place, (name, entry) in enumerate(zip(names, listed, strict=True), 1)
    }


def _is_several(entries: object) -> bool:
    return isinstance(entries, Sequence | Mapping) and not isinstance(entries, str)


def _check_request(
    entries: Mapping[str, object], env: object, out: PathLike | None, numbers: str
) -> None:
    if not entries:
        raise InputError("There is nothing to evaluate. Name at least one policy.")
    if isinstance(env, TreePolicy):
        raise InputError("To compare policies, pass them in one list: evaluate([a, b]).")
    kinds = list(map(kind_of, entries.values()))
    if is_single(numbers) and "tree" not in kinds:
        raise InputError("--numbers float32 changes how rules compute, and no policy here has any.")
    if is_single(numbers) and out is not None:
        raise InputError(
            "A policy stores its result in float64. Leave out --out, or --numbers float32."
        )
    if out is not None and not (kinds == ["tree"] and Path(out).suffix.lower() == ".json"):
        raise InputError(
            "--out saves one tree or graph with its result. Evaluate just that policy, and name "
            "a file that ends in .json."
        )


def _in_single_precision(controller: Controller) -> Controller:
    """A player without rules stays as it is."""
    if controller.policy is None:
        return controller
    single = SinglePrecisionController(controller.policy)
    single.name = controller.name
    return single


def _warn_of_other_settings(
    controllers: Sequence[Controller], environment: Environment, given: Mapping[str, Any]
) -> None:
    """All play one task, whose settings are the first policy's unless the user gave them."""
    played = environment.provenance()

    def unchosen(fields: Mapping[str, Any]) -> dict[str, Any]:
        settings = {k: v for k, v in settings_of(fields).items() if given.get(k) is None}
        chosen = given.get("env_kwargs") or ()
        kwargs = {k: v for k, v in (fields["env_kwargs"] or {}).items() if k not in chosen}
        return settings | {"env_kwargs": kwargs}

    made_on = {
        one.name: vars(one.policy.provenance)
        for one in controllers
        if one.policy and is_same_reference(environment.reference, one.policy.provenance.env)
    }
    if all(unchosen(made) != unchosen(played) for made in made_on.values()):
        return  # The settings came from no policy.
    for name, made in made_on.items():
        if unchosen(made) != unchosen(played):
            warnings.warn(
                f"'{name}' was made {describe_settings(made) or 'with the defaults'}, but all are "
                f"played {describe_settings(played) or 'with the defaults'}, as the first policy "
                "was. Choose with --env-kwargs and the other flags of the environment.",
                stacklevel=3,
            )
