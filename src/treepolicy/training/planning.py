"""From a `train` request to all that its run needs, checked before any work.

The plan of an interrupted run comes from its folder, and from what the user names again.
"""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any

from treepolicy.controllers.resolver import resolve_teacher, with_masks_for
from treepolicy.documents import read_mapping
from treepolicy.environments.baselines import RandomController
from treepolicy.environments.descriptions import DescriptionLike, declared_features, named_schema
from treepolicy.environments.environment import Environment, is_same_reference
from treepolicy.environments.loading import load_task, load_with_task, read_policy
from treepolicy.environments.recognition import could_be_codes, recognised, undeclared
from treepolicy.environments.seeds import check_seed, derived_seeds, evaluation_seeds
from treepolicy.environments.spaces import check_fits, schema_of_spaces
from treepolicy.environments.task import Task
from treepolicy.environments.user_code import names_a_file
from treepolicy.environments.vector import BUILT_IN
from treepolicy.environments.wrappers import UNWRAPPED, recorded_wrappers
from treepolicy.errors import EnvError, InputError, import_extra
from treepolicy.files import check_writable, utf8_only
from treepolicy.policy import Controller, Floats, Ints, Provenance, Schema, TreePolicy
from treepolicy.policy.storage import schema_from_json, schema_to_json
from treepolicy.privacy import is_withheld, redact
from treepolicy.resources import versions
from treepolicy.rollouts.episodes import STEPS
from treepolicy.rollouts.evaluator import Evaluator, Resources
from treepolicy.training.callbacks import Callbacks
from treepolicy.training.methods import WRAPPING, Method, choose_method
from treepolicy.training.recipes import Recipe, overlay, resolve_recipe, write_recipe
from treepolicy.training.run_folder import RunFolder, RunRecord, new_folder
from treepolicy.verification.requirements.reading import Requirements, read_requirements

if TYPE_CHECKING:
    from treepolicy.commands.options import TrainRequest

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
        request, values = self.request, dict(self.request.hyperparams or {})
        flags: dict[str, Any] = dict.fromkeys(request.unrecorded)
        if isinstance(request.config, Mapping):  # On a command line, only a file can be a --config.
            values, flags["config"] = overlay(dict(request.config), values), None
        flags["hyperparams"] = {key: values[key] for key in values if key not in WRAPPING}
        if request.policy == "auto":
            flags["policy"] = self.method.name
        sources = read_mapping(request.config), vars(self.init.provenance) if self.init else {}
        for key, off in UNWRAPPED.items():
            if not getattr(self.recipe, key) and any(source.get(key) for source in sources):
                flags[key] = off
        return request.command_in(self.task.environment, **flags)


@contextlib.contextmanager
def opened(request: "TrainRequest") -> Iterator[tuple[RunFolder, Plan | None]]:
    """The run's folder, which is locked, and its plan, unless it is finished."""
    if request.resume is None:
        plan = plan_of(request)
        with new_folder(request.out, f"{plan.task.environment.name}_{plan.method.title}") as folder:
            plan.write(folder)
            yield folder, plan
    else:
        folder = RunFolder(request.resume)
        folder.read_record()  # Before the lock, which would leave a file in any other folder.
        with folder.locked():
            yield folder, resumed_plan(request, folder)


def settings_of(request: "TrainRequest", *, keep_paths: bool = False) -> dict[str, Any]:
    """The options that decide what is learned, as JSON. A file stands as what it holds."""
    whole = request.replace(config=read_mapping(request.config) or None)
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
    if recipe.simplification.frontier:
        raise InputError("train saves no frontier. Give its result to `simplify --frontier`.")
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


def resumed_plan(request: "TrainRequest", folder: RunFolder) -> Plan | None:
    """None if the run is finished. A setting other than the run's own is refused even then."""
    record = folder.read_record()
    request = _with_own_settings(request, record)
    if record.stage == "finished" and request.env is None:
        return None
    task, lines = _recorded_task(request, record), record.provenance.requirements
    init = read_policy(folder.init) if folder.init.exists() else None
    if request.requirements or request.require or request.vary or request.no_requirements:
        given = request.read_requirements(task, init)
        _check_same(
            "--requirements", (given.stored_lines, given.fallback), (lines, record.fallback)
        )
    else:
        given = read_requirements((init or task).schema, recorded=lines)
    if record.stage == "finished":
        return None
    if is_withheld(given.variations):
        raise InputError(
            "A run stores no secret and no absolute path, and its scenarios have some. Give all "
            "of --requirements, --require and --vary again, as at its start."
        )
    required = dataclasses.replace(given, fallback=record.fallback)
    has_teacher = request.teacher is not None
    method = Method.of(request.policy, searches=record.simplify, has_teacher=has_teacher)
    algo = {"algo": request.algo} if isinstance(request.algo, type) else {}
    with utf8_only():
        recipe = resolve_recipe(
            method.name, task, config=folder.recipe, overrides=algo, has_teacher=has_teacher
        )
    resources = request.resources(task, required)
    return Plan(request, method, task, recipe, required, resources, init).with_teacher()


def must_be_named_again(stored: object) -> bool:
    return is_withheld(stored) or names_a_file(str(stored))


def _with_own_settings(request: "TrainRequest", record: RunRecord) -> "TrainRequest":
    """Those that decide what is learned may only be repeated."""
    own, asked, kept = record.settings, settings_of(request), {}
    if "policy" in request.given and isinstance(request.policy, str):
        asked["policy"] = choose_method(request).name
    free = {*request.remembered, "vector_env", *["teacher"] * record.has_teacher}
    _check_same("--out", request.out, None)
    for name, option in request.options.items():
        if name in request.of_the_task or (name in request.incidental and name not in free):
            continue
        if name not in request.given or getattr(request, name) is None:
            kept[name] = option.checked(own.get(name, option.default), is_data=True)
        elif name not in free:
            _check_same(option.spelling, asked[name], own.get(name, option.default))
    for name in ("policy", "algo", "teacher", "tensorboard_log"):
        value = str(kept.get(name))
        if record.stage != "finished" and (value.startswith("<") or must_be_named_again(value)):
            raise InputError(
                f"This run's {name} was {value}. A stored run runs no code, "
                "and holds no Python object and no absolute path. Give it again: "
                f"{request.options[name].spelling}, or {name}= in Python."
            )
    if record.stage != "finished" and kept.get("vector_env") not in (None, *BUILT_IN):
        raise InputError(
            f"This run's vector environment was {kept['vector_env']}, whose code runs only when "
            "you name it. Give --vector-env again, or --vector-env off to go on without it."
        )
    return request.replace(**kept)


def _recorded_task(request: "TrainRequest", record: RunRecord) -> Task:
    """The request may repeat the run's own options, and must repeat what its record withholds."""
    made, env, options = record.provenance, request.env, request.env_options
    schema = schema_from_json(record.inputs, source="run.json") if record.inputs else None
    own: Any = {"describe": record.describe, "action_mask": bool(schema and schema.masked)}
    own |= {"max_episode_steps": made.max_episode_steps, "frame_stack": made.frame_stack or 1}
    for name in own.keys() & options.keys():
        given = request.description if name == "describe" else options[name]
        _check_same(request.options[name].spelling, given, own[name])

    if not isinstance(env, Environment):  # A sweep's has all of its arguments and wrappers.
        if made.env_kwargs and (isinstance(env, type) or not hasattr(env, "step")):
            own["env_kwargs"] = _with_withheld(made.env_kwargs, request.env_kwargs or {})
        if "env_wrapper" not in options:
            own["env_wrapper"] = [one.entry for one in recorded_wrappers(made.env_wrapper)]
    task = load_task(env, made, **options | own)

    now = Provenance(**task.environment.provenance())
    _check_same("--env", not (now.env and made.env) or is_same_reference(now.env, made.env), True)
    _check_same("--max-episode-steps", now.max_episode_steps, made.max_episode_steps)
    _check_same("--env-kwargs", redact(now.env_kwargs), redact(made.env_kwargs))
    _check_same("--env-wrapper", _anywhere(now.env_wrapper), _anywhere(made.env_wrapper))
    if schema is not None:
        check_fits(schema, task.schema, policy="This run", env=task.environment.name)
    return dataclasses.replace(task, schema=schema or _first_releases_schema(task, record))


def _with_withheld(recorded: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    kwargs = {**recorded, **given}
    if missing := " ".join(f"{key}:..." for key, value in kwargs.items() if is_withheld(value)):
        raise InputError(
            f"A run stores no secret and no absolute path. Give them again: --env-kwargs {missing}"
        )
    return kwargs


def _first_releases_schema(task: Task, record: RunRecord) -> Schema:
    """It recorded none, read states whole, and named by place alone."""
    with task.environment.make() as env:
        plain = schema_of_spaces(env.observation_space, env.action_space)
        metadata = {**env.unwrapped.metadata, **env.metadata}
    return named_schema(plain, task.environment.name, metadata, record.describe).undecoded


def _anywhere(entries: Iterable[Any]) -> list[tuple[str, Any]]:
    """Wrappers without their files' folders: a file counts as the same wherever it is now."""
    named = (entry if isinstance(entry, Mapping) else {entry: {}} for entry in entries)
    return [(PureWindowsPath(name).name, redact(one[name])) for one in named for name in one]


def _check_same(flag: str, given: object, own: object) -> None:
    if given != own:
        raise InputError(
            f"--resume continues a run with its own settings, and {flag} is not one of them. "
            "Leave the others out, or start a new run."
        )
