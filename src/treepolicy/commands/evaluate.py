"""`evaluate`: one policy or several, on the same episodes."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from treepolicy.commands.load import is_stored_in
from treepolicy.commands.options import EvaluateRequest
from treepolicy.controllers.resolver import by_name, is_several, kind_of, resolve_players
from treepolicy.environments.environment import Environment, is_same_reference
from treepolicy.environments.seeds import evaluation_seeds
from treepolicy.environments.settings import describe_settings, settings_of
from treepolicy.errors import InputError
from treepolicy.files import allow_reading_output, check_writable, write_file
from treepolicy.policy import Controller, TreeController, TreePolicy
from treepolicy.policy.single_precision import SinglePrecisionController
from treepolicy.rollouts.comparison import Comparison
from treepolicy.rollouts.episodes import parse_metrics
from treepolicy.rollouts.evaluator import Resources
from treepolicy.rollouts.testing import evaluate_all
from treepolicy.verification.requirements.reading import Requirements


@EvaluateRequest.command
def evaluate(request: EvaluateRequest) -> Any:
    """Play `episodes` episodes, with reset seeds counted up from `seed`, and give an `Evaluation`.

    `policy` is anything that `load` takes, an SB3 model or checkpoint, a function of the
    observation, "file.py:function", "random" or "constant:ACTION". A list of these, or a dict
    by name, gives a `Comparison`. Each of `metrics` is a key of `info` and a reduction, as in
    "energy:sum". `trace` keeps every step; otherwise steps are replayed when asked for. `trust`
    allows a checkpoint that can only be read by unpickling it. `out` is a .json file for the
    policy with this result in its provenance. All are held to the `requirements` in that file, or
    else to those that the first policy records, and to the lines `require` and `vary`. With
    `numbers="float32"`, rules are played and proved as their single-precision exports compute.
    """
    entries, out, options = by_name(request.policy), request.out, request.env_options
    _check(request, entries)
    seeds = evaluation_seeds(request.episodes, request.seed)
    metrics = parse_metrics(request.metrics)
    if out is not None and is_stored_in(next(iter(entries.values())), out):
        allow_reading_output()
    controllers, task = resolve_players(entries, request.env, trust=request.trust, **options)
    required = request.read_requirements(task, controllers[0].policy)
    controllers[0] = _as_shipped(controllers[0], request.numbers, required)
    controllers[1:] = [_as_shipped(other, request.numbers) for other in controllers[1:]]
    _warn_of_other_settings(controllers, task.environment, options)
    evaluations = evaluate_all(
        controllers,
        task,
        required,
        seeds,
        resources=Resources(request.workers, request.scheduler),
        metrics=metrics,
        trace=request.trace,
        title="Evaluating",
        quiet=request.quiet,
    )
    if out is not None and (measured := evaluations[0].policy) is not None:
        measured.save(out)
    result = Comparison(evaluations) if is_several(request.policy) else evaluations[0]
    if request.plot is not None:
        from treepolicy.views.style import figure_bytes

        write_file(request.plot, figure_bytes(result.plot(), Path(request.plot).suffix[1:].lower()))
    return result


def _check(request: EvaluateRequest, entries: Mapping[str, object]) -> None:
    if not entries:
        raise InputError("There is nothing to evaluate. Name at least one policy.")
    if isinstance(request.env, TreePolicy):
        raise InputError("To compare policies, pass them in one list: evaluate([a, b]).")
    kinds, out, plot = list(map(kind_of, entries.values())), request.out, request.plot
    if request.numbers == "float32" and "tree" not in kinds:
        raise InputError("--numbers float32 changes how rules compute, and no policy here has any.")
    if request.numbers == "float32" and out is not None:
        raise InputError(
            "A policy stores its result in float64. Leave out --out, or --numbers float32."
        )
    if out is not None and not (kinds == ["tree"] and Path(out).suffix.lower() == ".json"):
        raise InputError(
            "--out saves one tree or graph with its result. Evaluate just that policy, and "
            "name a file that ends in .json."
        )
    if plot is not None:
        if Path(plot).suffix.lower() not in (".png", ".pdf"):
            raise InputError(f"--plot names a file that ends in .png or .pdf, not {plot}.")
        check_writable(plot)


def _as_shipped(
    controller: Controller, numbers: str, required: Requirements | None = None
) -> Controller:
    """Rules play as their export would: in its arithmetic, and with the requirements' fallback."""
    if (policy := controller.policy) is None:
        return controller
    policy = required.recorded_in(policy) if required else policy
    shipped: Controller = (
        SinglePrecisionController(policy)
        if numbers == "float32"
        else TreeController(policy, controller.actions)
    )
    shipped.name = controller.name
    return shipped


def _warn_of_other_settings(
    controllers: Sequence[Controller], environment: Environment, given: Mapping[str, Any]
) -> None:
    """All play one task, whose settings are the first policy's unless the user gave them."""
    played = environment.provenance()

    def unchosen(fields: Mapping[str, Any]) -> dict[str, Any]:
        settings = settings_of(fields)  # Without secrets, which a stored policy has lost.
        chosen = given.get("env_kwargs") or ()
        kwargs = {k: v for k, v in settings.get("env_kwargs", {}).items() if k not in chosen}
        return {k: v for k, v in settings.items() if given.get(k) is None} | {"env_kwargs": kwargs}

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
