"""A sweep's runs, each with a folder of its own, and the manifest that remembers them."""

import dataclasses
import glob
import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from treepolicy.controllers.model_files import holds_model
from treepolicy.documents import Document, read_mapping, validate
from treepolicy.environments.task import Task
from treepolicy.errors import InputError, TeacherError
from treepolicy.files import write_file
from treepolicy.privacy import redact
from treepolicy.training.methods import WRAPPING, Method
from treepolicy.training.recipes import overlay, recipe_keys, resolve_recipe
from treepolicy.training.run_folder import file_name, read_json

if TYPE_CHECKING:
    from treepolicy.commands.options import TrainRequest

MANIFEST = "manifest.json"
SIZES = ("depth", "max_splits", "max_terms")


@dataclass(frozen=True)
class Variant:
    """A `train` request but for its seed.

    `values` are the sizes and grid values that set it apart from its neighbours. `settings` is all
    that the user asked for, and `recipe` what that came to with the packaged defaults.
    """

    request: "TrainRequest"
    task: Task
    method: Method
    values: dict[str, Any]
    settings: dict[str, Any]
    recipe: dict[str, Any]
    is_ranked: bool = False

    @property
    def env(self) -> str:
        return self.task.environment.name

    @property
    def label(self) -> str:
        return _label(self.method.label, self.values)

    @property
    def series(self) -> str:
        """What it shares with the variants that differ only in size."""
        return _label(self.method.label, {k: v for k, v in self.values.items() if k not in SIZES})


class SweepRun(NamedTuple):
    """One run. `folder` lies within the sweep's."""

    variant: Variant
    seed: int
    folder: Path


class _Entry(Document):
    folder: str
    settings: dict[str, Any]
    recipe: dict[str, Any]


class _Manifest(Document):
    """Each variant that was ever begun in this folder, by a hash of its settings."""

    version: Literal[1] = 1
    variants: dict[str, _Entry] = {}


def plan_runs(variants: Sequence[Variant], seeds: Sequence[int], out: Path) -> list[SweepRun]:
    """A variant keeps the folder and the recipe that it began with, even if a default changes."""
    file = out / MANIFEST
    saved = read_json(file) if file.exists() else {}
    entries = dict(validate(_Manifest, saved, source=str(file)).variants)
    planned, keys = {}, dict[tuple[str, str], str]()
    for variant in variants:
        key = _digest([variant.env, variant.settings])[:16]
        if keys.setdefault((variant.env, variant.label), key) != key:
            raise InputError(
                f"Two variants are called '{variant.label}', so their runs would be pooled. Leave "
                "one out, or name their files by relative paths."
            )
        if key not in entries:
            taken = {entry.folder for entry in entries.values()}
            new = f"{_folder_name(variant)}_{key[:6]}", variant.recipe
            folder, recipe = _begun_without_manifest(variant, out, taken) or new
            entries[key] = _Entry(folder=folder, settings=redact(variant.settings), recipe=recipe)
        if not (out / entries[key].folder).resolve().is_relative_to(out.resolve()):
            raise InputError(f"{file} is damaged: it names a folder outside the sweep.")
        planned[entries[key].folder] = _with_recipe(variant, entries[key].recipe)
    write_file(file, _Manifest(variants=entries).model_dump_json(indent=2) + "\n")
    # Seed by seed, so that an interrupted sweep has a little of everything.
    return [
        SweepRun(variant, seed, Path(folder, f"seed_{seed}"))
        for seed in seeds
        for folder, variant in planned.items()
    ]


def _with_recipe(variant: Variant, recipe: dict[str, Any]) -> Variant:
    """Its request gets the whole recipe in place of the options that set a part of it."""
    parts: dict[str, Any] = dict.fromkeys([*variant.request.recipe_keys, "hyperparams"])
    if isinstance(variant.request.algo, type):
        del parts["algo"]
    config = {key: value for key, value in recipe.items() if key not in WRAPPING}
    request = variant.request.replace(config=config, **parts)
    return dataclasses.replace(variant, request=request, recipe=recipe)


def _begun_without_manifest(
    variant: Variant, out: Path, taken: set[str]
) -> tuple[str, dict[str, Any]] | None:
    """The folder and recipe of the same variant from the releases before manifests.

    They named a folder by a hash of its settings and its whole recipe, defaults and all. So each
    stored recipe is tried in that hash, and must hold every value that is asked for now.
    """
    request, environment, method = variant.request, variant.task.environment, variant.method
    if request.require or request.init or isinstance(request.algo, type):
        return None
    values = {key: value for key, value in variant.values.items() if key != "max_terms"}
    place = {key: value for key, value in environment.provenance().items() if key not in WRAPPING}
    teacher = request.teacher and Path(request.teacher).parts[-2:]
    test_episodes = variant.settings.get("test_episodes")
    more = [*filter(None, [request.vector_env, test_episodes, request.action_mask])]
    flags = [method.searches] if method.name != "mlp" else [True, False]
    name = _folder_name(dataclasses.replace(variant, values=values))

    found = []
    for file in sorted(out.glob(f"{glob.escape(name)}_??????/seed_*/recipe.yaml")):
        folder, stored = file.parents[1].relative_to(out).as_posix(), read_mapping(file)
        hashes = [
            _digest([place, stored, teacher, simplify, request.describe, values, *more])[:6]
            for simplify in flags
        ]
        if folder not in taken and folder[-6:] in hashes and _holds_all_asked(stored, variant):
            found.append((folder, stored))
    now = variant.recipe
    return max(found, key=lambda one: sum(one[1].get(k) == now[k] for k in now), default=None)


def _holds_all_asked(stored: dict[str, Any], variant: Variant) -> bool:
    method, task, request, now = variant.method, variant.task, variant.request, variant.recipe

    def resolved(overrides: Mapping[str, Any]) -> dict[str, Any]:
        recipe = resolve_recipe(
            method.name, task, config=stored, overrides=overrides, has_teacher=method.has_teacher
        )
        return recipe_keys(recipe, method)

    def goals(recipe: dict[str, Any]) -> dict[str, Any]:
        return {**recipe.get("simplification", {}), "n_timesteps": None}

    def length(recipe: dict[str, Any]) -> int:
        return int(recipe.get("n_timesteps") or recipe["distillation"]["max_env_steps"])

    then = resolved({})
    return (
        resolved(overlay(read_mapping(request.config), request.overrides)) == then
        and goals(then) == goals(now)
        and all(stored.get(key) == now.get(key) for key in WRAPPING)
        and 10 * length(then) >= length(now)  # No default changed that much: it was a trial.
    )


def _folder_name(variant: Variant) -> str:
    return f"{file_name(variant.env)}/{file_name(_label(variant.method.title, variant.values))}"


def _label(method: str, values: Mapping[str, Any]) -> str:
    return " ".join([method, *(f"{key}={value}" for key, value in redact(values).items())])


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def teachers_for(envs: Sequence[str], teacher: Any) -> list[Path | None]:
    """From one path for all, or one for each environment in their order or by their names."""
    if isinstance(teacher, Mapping):
        if set(teacher) != set(envs):
            raise InputError(
                f"The teachers are for {', '.join(map(str, teacher))}, but the environments are "
                f"{', '.join(envs)}. Name one for each."
            )
        teacher = [teacher[env] for env in envs]
    teachers = list(teacher) if isinstance(teacher, list | tuple) else [teacher]
    if len(teachers) not in (1, len(envs)):
        raise InputError(
            f"--teacher takes one path, or one for each of the {len(envs)} environments, "
            f"not {len(teachers)}."
        )
    if not all(isinstance(one, str | os.PathLike | None) for one in teachers):
        raise InputError("A sweep's runs are other processes. Save the teacher, and name its path.")
    teachers *= len(envs) // len(teachers)
    return [one and _in_zoo(Path(one), env) for one, env in zip(teachers, envs, strict=True)]


def _in_zoo(path: Path, env: str) -> Path:
    """RL Zoo keeps its agents as ALGO/ENV_N, and the highest N is the latest."""
    if not path.is_dir() or holds_model(path) or (path / "policy.json").is_file():
        return path
    # An agent of the same environment in an earlier version will do, if there is no other.
    name = env.replace("/", "-")
    patterns = re.escape(name), re.escape(re.sub(r"-v\d+$", "", name)) + r"-v\d+"
    folders = sorted(one for one in [*path.glob("*"), *path.glob("*/*")] if holds_model(one))
    for pattern in patterns:
        if agents := [one for one in folders if re.fullmatch(rf"{pattern}_\d+", one.name)]:
            if len(algorithms := sorted({str(one.parent) for one in agents})) > 1:
                raise TeacherError(
                    f"{path} holds agents for {env} in {' and '.join(algorithms)}. Name one of "
                    "those, or a teacher for each environment."
                )
            return max(agents, key=lambda one: int(one.name.rpartition("_")[2]))
    raise TeacherError(f"{path} holds no agent for {env}, in a folder such as ppo/{name}_1.")
