"""From a `train` request to all that its run needs, checked before any work."""

import contextlib
import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from treepolicy.controllers.resolver import resolve_teacher, with_masks_for
from treepolicy.documents import read_mapping
from treepolicy.environments.baselines import RandomController
from treepolicy.environments.descriptions import DescriptionLike, declared_features
from treepolicy.environments.environment import Environment
from treepolicy.environments.loading import load_task, load_with_task
from treepolicy.environments.recognition import could_be_codes, recognised, undeclared
from treepolicy.environments.seeds import check_seed, derived_seeds, evaluation_seeds
from treepolicy.environments.task import Task
from treepolicy.environments.vector import BUILT_IN
from treepolicy.errors import EnvError, InputError, import_extra
from treepolicy.files import check_writable
from treepolicy.policy import Controller, Floats, Ints, Provenance, TreePolicy
from treepolicy.policy.storage import schema_to_json
from treepolicy.resources import versions
from treepolicy.rollouts.episodes import STEPS
from treepolicy.rollouts.evaluator import Evaluator, Resources
from treepolicy.training.callbacks import Callbacks
from treepolicy.training.methods import WRAPPING, Method, choose_method
from treepolicy.training.recipes import Recipe, overlay, resolve_recipe, write_recipe
from treepolicy.training.run_folder import RunFolder, RunRecord
from treepolicy.verification.requirements.reading import Requirements

if TYPE_CHECKING:
    from treepolicy.commands.train import TrainRequest

# The steps of random play that show which features are categories.
_FIRST_STEPS, _MOST_STEPS = 5, 2_000
_SHARE_OF_BUDGET = 0.05


@dataclass(frozen=True)
class Plan:
    """A request, resolved. The stages read any other option from the request itself."""

    request: "TrainRequest"
    method: Method
    task: Task
    recipe: Recipe
    requirements: Requirements
    resources: Resources
    init: TreePolicy | None
    teacher: Controller | None = None

    def __post_init__(self) -> None:
        learns = not (self.method.is_grown or self.method.has_teacher)
        Callbacks(self.request.callback).check(learns=learns)
        if self.request.tensorboard_log is not None:
            import_extra("tensorboard", extra="tensorboard", purpose="--tensorboard-log")
            check_writable(Path(self.request.tensorboard_log, "events"))

    def with_teacher(self) -> "Plan":
        if self.request.teacher is None:
            return self
        teacher = resolve_teacher(self.request.teacher, self.task, trust=self.request.trust)
        return dataclasses.replace(self, task=with_masks_for(self.task, [teacher]), teacher=teacher)

    def write(self, folder: RunFolder) -> None:
        """The record comes last, so that a folder with one can be resumed."""
        write_recipe(folder.recipe, self.recipe, self.method)
        if self.init is not None:
            self.init.save(folder.init)
        folder.write_record(self._record())

    def _record(self) -> RunRecord:
        request, method = self.request, self.method
        earlier = self.init.provenance if self.init else Provenance()
        provenance = Provenance(
            **self.task.environment.provenance(),
            method=method.describe(getattr(request.algo, "__name__", self.recipe.algo)),
            seed=request.seed,
            teacher=earlier.teacher,
            requirements=self.requirements.stored_lines,
            commands=(*earlier.commands, self._command()),
            versions=versions("gymnasium", "stable-baselines3", "torch"),
        )
        settings = {k: v for k, v in settings_of(request).items() if k not in request.of_the_task}
        settings |= {name: request.stored()[name] for name in request.remembered}
        settings["simplify"] = method.searches
        if method.estimator is None:
            settings["policy"] = method.name
        if request.vector_env not in BUILT_IN:
            settings["vector_env"] = None  # No stored file runs code.
        return RunRecord(
            stage=method.first_stage,
            provenance=provenance,
            describe=request.description,
            inputs=schema_to_json(self.task.schema),
            fallback=self.requirements.fallback,
            has_teacher=method.has_teacher,
            teacher_path=settings.pop("teacher"),
            **settings,
        )

    def _command(self) -> str:
        request, flags = self.request, dict.fromkeys(self.request.unrecorded)
        values = dict(request.hyperparams or {})
        if isinstance(request.config, Mapping):  # On a command line, only a file can be a --config.
            values, flags["config"] = overlay(dict(request.config), values), None
        flags["hyperparams"] = {key: values[key] for key in values if key not in WRAPPING}
        if request.policy == "auto":
            flags["policy"] = self.method.name
        return request.command_in(self.task.environment, **flags)


def settings_of(request: "TrainRequest", *, keep_paths: bool = False) -> dict[str, Any]:
    """The options that decide what is learned, as JSON. A file stands as what it holds."""
    whole = dataclasses.replace(request, config=read_mapping(request.config) or None)
    stored = whole.stored(keep_paths=keep_paths) | {"describe": request.description}
    return {name: value for name, value in stored.items() if name not in request.incidental}


def plan_of(request: "TrainRequest") -> Plan:
    plan = outline_of(request).with_teacher()
    if plan.init is not None:
        return plan
    budget = plan.recipe.distillation.max_env_steps if plan.teacher else plan.recipe.n_timesteps
    task = with_kinds_recognised(plan.task, request.describe, budget)
    return dataclasses.replace(plan, task=task, requirements=request.read_requirements(task))


def outline_of(request: "TrainRequest") -> Plan:
    """As much of the plan as needs neither the teacher nor an episode."""
    method, options = choose_method(request), request.env_options
    check_seed(request.seed)
    evaluation_seeds(request.test_episodes)
    if request.env is None and request.init is None:
        raise InputError("Name an environment with --env, such as --env CartPole-v1.")
    if not isinstance(request.env, Environment):  # A sweep's has its wrappers already.
        keys = read_mapping(request.config) | request.overrides
        options = {key: keys[key] for key in WRAPPING if keys.get(key) is not None} | options
    if request.init is None:
        init, task = None, load_task(request.env, **options)
    else:
        from treepolicy.training import warm_start  # It imports torch.

        init, task = load_with_task(request.init, request.env, **options)
        init = warm_start.adapted(init, task.schema)
    required = request.read_requirements(task, init)
    if method.name == "mlp" and (required.claims or required.fallback is not None):
        raise InputError("Claims and fallbacks need rules, and the MLP baseline has none.")
    recipe = resolve_recipe(
        method.name,
        task,
        config=request.config,
        overrides=request.overrides,
        has_teacher=method.has_teacher,
        has_limits=bool(required.limits),
        init=init,
    )
    return Plan(request, method, task, recipe, required, request.resources(task, required), init)


def with_kinds_recognised(task: Task, describe: DescriptionLike | None, budget: int) -> Task:
    """From the states that random actions reach. A few steps show if it is worth playing more."""
    sources = undeclared(task.schema, declared_features(task.environment.name, describe))
    # An environment may refuse random actions, and still serve a teacher.
    with contextlib.suppress(EnvError):
        if sources:
            is_code = could_be_codes(_random_states(task, _FIRST_STEPS)[0])
            sources = [source for source in sources if is_code[source]]
        if sources:
            steps = max(min(_MOST_STEPS, int(_SHARE_OF_BUDGET * budget)), _FIRST_STEPS)
            schema = recognised(task.schema, sources, *_random_states(task, steps))
            return dataclasses.replace(task, schema=schema)
    return task


def _random_states(task: Task, steps: int) -> tuple[Floats, Ints]:
    # The same for every seed, so that the runs of a sweep read the same features.
    seeds = derived_seeds(0, "recognition", steps)
    with Evaluator(task.with_time_limit(min(task.time_limit or steps, steps))) as evaluator:
        played = evaluator.play_within_budget(RandomController(task), seeds, STEPS, steps=steps)
    return task.schema.flatten_batch(played.observations), played.lengths
