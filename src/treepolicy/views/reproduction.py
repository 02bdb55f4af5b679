"""Puts the files that a report's arguments name among its downloads, and renames the arguments."""

import os
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

from treepolicy.controllers.model_files import find_model
from treepolicy.controllers.resolver import kind_of
from treepolicy.documents import format_yaml
from treepolicy.environments.environment import Environment
from treepolicy.environments.user_code import names_a_file
from treepolicy.environments.wrappers import as_word
from treepolicy.policy.storage import to_json
from treepolicy.rollouts.evaluation import Evaluation
from treepolicy.views.downloads import Downloads

_SAVED_WITH_A_MODEL = ("config.yml", "args.yml", "env_kwargs.yml")


def carry_entry(source: Any, played: Evaluation, downloads: Downloads) -> Any:
    """The name by which `evaluate` finds this player among the downloads."""
    is_named = isinstance(source, str | os.PathLike)
    if played.policy is not None and kind_of(source) == "tree":
        stem = Path(source).stem.lstrip("-.") if is_named else ""
        return downloads.add(f"{stem or 'baseline'}.json", to_json(played.policy).encode())
    if not is_named or kind_of(source) in ("random", "constant"):
        return source
    if names_a_file(os.fspath(source)):
        return downloads.add_code(os.fspath(source))
    if kind_of(source) == "onnx":
        if (weights := Path(f"{source}.data")).is_file():
            downloads.add_file(weights)
        return downloads.add_file(source)
    return _carry_model(source, downloads)


def carry_flags(
    flags: Mapping[str, Any],
    environment: Environment,
    given_kwargs: Container[str],
    downloads: Downloads,
) -> dict[str, Any]:
    """The flags that choose `environment`, with each file that they name among the downloads.

    A file in its arguments is carried only if the caller gave it: a policy may come from anyone,
    and its record must not choose what a page gives away.
    """

    def carry_code(name: str) -> str:
        if names_a_file(name):
            return downloads.add_code(name)
        downloads.add_module(name)
        return name

    carried: dict[str, Any] = dict(flags) | {"env_kwargs": dict(environment.kwargs)}
    if names_a_file(environment.reference or ""):
        carried["env"] = downloads.add_code(flags["env"])
    for package in environment.packages:
        carry_code(package)
    carried["env_wrapper"] = []
    for entry in (wrapper.entry for wrapper in environment.wrappers):
        if isinstance(entry, Mapping):
            entry = {carry_code(name): arguments for name, arguments in entry.items()}
        carried["env_wrapper"].append(
            as_word(carry_code(entry) if isinstance(entry, str) else entry)
        )
    for key, value in environment.kwargs.items():
        if isinstance(value, str | os.PathLike) and os.path.isfile(value):  # noqa: PTH113
            if key in given_kwargs:
                carried["env_kwargs"][key] = downloads.add_file(value)
            else:
                downloads.left_out.append(os.fspath(value))
    if isinstance(describe := flags.get("describe"), Mapping):
        carried["describe"] = downloads.add("describe.yaml", format_yaml(dict(describe)).encode())
    elif describe is not None:
        carried["describe"] = downloads.add_file(describe)
    return carried


def _carry_model(source: Any, downloads: Downloads) -> Any:
    """A model acts with the statistics and settings beside it, so it keeps a folder."""
    model = find_model(source)
    files = {model.zip: Path("model.zip")}
    if (statistics := model.statistics()) is not None:
        files[statistics] = Path("vecnormalize.pkl")
    beside = [model.settings / name for name in _SAVED_WITH_A_MODEL]
    beside += [model.zip.with_name(name) for name in ("recipe.yaml", "run.json")]
    files |= {file: Path(file.name) for file in beside if file.is_file()}
    return downloads.add_folder(Path(source), files) or source
