"""From a sweep's settings to its runs, each with a folder of its own."""

import copy
import dataclasses
import hashlib
import itertools
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic

from treepolicy.documents import Document, read_yaml
from treepolicy.environments.loading import EnvOptions, load_task
from treepolicy.environments.task import Task
from treepolicy.errors import InputError
from treepolicy.search import SimplificationSettings
from treepolicy.training.recipes import (
    WRAPPING,
    check_method,
    recipe_keys,
    resolve_recipe,
    term_limit,
    with_wrapping,
)
from treepolicy.training.run_folder import file_name

MAX_RUNS = 100_000

T = TypeVar("T")
OneOrMore = Annotated[
    list[T],
    pydantic.BeforeValidator(
        lambda value: list(value) if isinstance(value, list | tuple | range) else [value]
    ),
    pydantic.Field(min_length=1),
]
Seed = Annotated[int, pydantic.Field(ge=0, lt=2**32)]


class SweepSettings(Document):
    """The keys of a sweep file. `seeds` is a count, or a list of the seeds themselves."""

    env: OneOrMore[Any]
    policy: OneOrMore[str] = ["dtsemnet"]
    seeds: pydantic.PositiveInt | OneOrMore[Seed] = 3
    depth: OneOrMore[int] | None = None
    max_splits: OneOrMore[int] | None = None
    max_terms: int | None = None
    grid: dict[str, OneOrMore[Any]] = {}
    baseline: bool = False
    algo: str | None = None
    n_timesteps: int | None = None
    config: Path | dict[str, Any] | None = None
    hyperparams: dict[str, Any] = {}
    teacher: Path | None = None
    trust: bool = False
    simplify: bool = True
    device: str = "cpu"
    vector_env: str | None = None
    test_episodes: pydantic.PositiveInt | None = None
    tensorboard_log: Path | None = None
    env_kwargs: dict[str, Any] | None = None
    max_episode_steps: int | None = None
    gym_packages: list[str] = []
    env_wrapper: Any = None
    frame_stack: int | None = None
    action_mask: bool = False
    describe: Path | dict[str, Any] | None = None


@dataclass(frozen=True)
class Job:
    """One run. `values` are the sizes and grid values that set it apart from its neighbours."""

    task: Task
    policy: str
    values: dict[str, Any]
    recipe: dict[str, Any]
    settings: SweepSettings
    train: Callable[..., object]
    seed: int = 0

    @property
    def teacher(self) -> Path | None:
        return None if self.policy == "mlp" else self.settings.teacher

    @property
    def label(self) -> str:
        return " ".join([self.policy, *(f"{key}={value}" for key, value in self.values.items())])

    @property
    def folder(self) -> Path:
        """Its name holds a hash of the settings, so that a rerun never mistakes one for another."""
        environment, settings = self.task.environment, self.settings
        teacher = self.teacher and self.teacher.parts[-2:]
        made_on = environment.provenance()
        identity = [
            # The recipe holds the wrappers, if there are any.
            {key: value for key, value in made_on.items() if key not in WRAPPING},
            self.recipe,
            teacher,
            settings.simplify,
            settings.describe,
            self.values,
            *filter(None, [settings.vector_env, settings.test_episodes, environment.action_mask]),
        ]
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True, default=str).encode())
        name = f"{file_name(self.label)}_{digest.hexdigest()[:6]}"
        return Path(file_name(environment.name), name, f"seed_{self.seed}")


def plan(settings: SweepSettings, out: Path, train: Callable[..., object]) -> list[Job]:
    """Every recipe is resolved here, so that a mistake is found before the first run."""
    if isinstance(settings.describe, os.PathLike):
        settings = settings.model_copy(update={"describe": read_yaml(settings.describe)})
    seeds = range(settings.seeds) if isinstance(settings.seeds, int) else settings.seeds
    axes = (
        settings.env,
        settings.policy,
        seeds,
        settings.depth,
        settings.max_splits,
        *settings.grid.values(),
    )
    if (count := math.prod(len(axis) for axis in axes if axis)) > MAX_RUNS:
        raise InputError(f"This sweep has {count:,} runs; the limit is {MAX_RUNS:,}.")
    tasks = [_load(env, settings, settings.hyperparams) for env in settings.env]
    if len({task.environment.name for task in tasks}) < len(tasks):
        raise InputError("Two of the sweep's environments have the same name.")
    for name in (task.environment.name for task in tasks if task.environment.is_lent):
        raise InputError(
            f"A sweep's runs are other processes, and {name} holds a live object that cannot be "
            "sent there. Pass a function that makes the environment and all it needs."
        )
    variants = [variant for task in tasks for variant in _variants(task, settings, train)]
    variants = [_as_begun(variant, out) for variant in variants]
    # Seed by seed, so that an interrupted sweep has a little of everything.
    jobs = (dataclasses.replace(variant, seed=seed) for seed in seeds for variant in variants)
    return list({job.folder: job for job in jobs}.values())


def _load(env: Any, settings: SweepSettings, values: Mapping[str, Any]) -> Task:
    options: Any = {key: getattr(settings, key) for key in EnvOptions.__annotations__}
    return load_task(env, **with_wrapping(options, settings.config, values))


def _as_begun(job: Job, out: Path) -> Job:
    """A sweep goes on with the defaults that it began with, where they have changed since."""
    forms = (dataclasses.replace(job, recipe=recipe) for recipe in _recipes_over_time(job))
    return next((form for form in forms if (out / form.folder.parent).exists()), job)


def _recipes_over_time(job: Job) -> Iterator[dict[str, Any]]:
    """Today's; that before long runs got a longer search; and that of version 0.1, which had no
    patience, and did not shrink a distilled run's search to fit `-n`.
    """
    yield job.recipe
    asked = repr((job.settings.hyperparams, job.settings.config, job.values))
    recipe, usual = copy.deepcopy(job.recipe), SimplificationSettings().n_timesteps
    is_packaged = job.policy != "mlp" and not _sets_search_budget(job)
    if is_packaged:
        recipe["simplification"]["n_timesteps"] = min(
            recipe["simplification"]["n_timesteps"], usual
        )
        yield copy.deepcopy(recipe)
    if "patience" not in asked:
        recipe.pop("patience", None)
        recipe.get("distillation", {}).pop("patience", None)
    if job.teacher and is_packaged:
        recipe["simplification"]["n_timesteps"] = usual
    yield recipe


def _sets_search_budget(job: Job) -> bool:
    config = job.settings.config
    written = read_yaml(config) if isinstance(config, Path) else config
    return any(
        "simplification.n_timesteps" in keys or "n_timesteps" in (keys.get("simplification") or ())
        for keys in (written or {}, job.settings.hyperparams, job.values)
    )


def _at_point(task: Task, settings: SweepSettings, point: Mapping[str, Any]) -> Task:
    """A grid may vary the wrappers, and with them the task."""
    options: Any = {key: point[key] for key in WRAPPING if key in point}
    if not options:
        return task
    if options.get("env_wrapper", ()) is None:
        options["env_wrapper"] = ()
    return load_task(task.environment, describe=settings.describe, **options)


def _variants(task: Task, settings: SweepSettings, train: Callable[..., object]) -> Iterator[Job]:
    sizes = [{"depth": depth} for depth in settings.depth or ()]
    sizes += [{"max_splits": splits} for splits in settings.max_splits or ()]
    points = [
        dict(zip(settings.grid, point, strict=True))
        for point in itertools.product(*settings.grid.values())
    ]
    shared = settings.hyperparams | settings.model_dump(
        include={"algo", "n_timesteps"}, exclude_none=True
    )
    methods = [check_method(policy) for policy in settings.policy]
    limit = term_limit(settings.max_terms, simplify=settings.simplify)
    if limit and set(methods) == {"mlp"}:
        raise InputError("--max-terms limits the size of rules, and the MLP baseline has none.")
    for method in methods:
        has_teacher = settings.teacher is not None and method != "mlp"
        for size, point in itertools.product(sizes if sizes and method != "mlp" else [{}], points):
            wrapped = _at_point(task, settings, point)
            recipe = resolve_recipe(
                method,
                wrapped,
                config=settings.config,
                overrides=shared | limit | size | point,
                has_teacher=has_teacher,
            )
            keys = recipe_keys(recipe, method, has_teacher=has_teacher)
            yield Job(wrapped, method, size | point, keys, settings, train)
    if settings.baseline and "mlp" not in methods:
        # The trees' settings would not suit an MLP: it gets its own recipe, and the same budget.
        budget = settings.model_dump(include={"n_timesteps"}, exclude_none=True)
        recipe = resolve_recipe("mlp", task, overrides=budget)
        yield Job(task, "mlp", {}, recipe_keys(recipe, "mlp", has_teacher=False), settings, train)
