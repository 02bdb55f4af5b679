"""From what a user may name in `evaluate` to players, and to the one task that they share."""

from __future__ import annotations

import os
import zipfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, Unpack

from treepolicy.environments import user_code
from treepolicy.environments.descriptions import Task
from treepolicy.environments.environment import EnvLike
from treepolicy.environments.loading import EnvOptions, PolicyLike, load_task, read_policy
from treepolicy.environments.spaces import check_fits
from treepolicy.errors import InputError, TreePolicyError
from treepolicy.evaluation.play import Actor
from treepolicy.evaluation.players import Player, constant_player, function_player, random_player
from treepolicy.graph import Provenance, TreePolicy


class Model(Protocol):
    """A Stable-Baselines3 model or policy."""

    def predict(self, observation: Any, /) -> Any: ...


Entry = PolicyLike | Actor | Model
Entries = Sequence[Entry] | Mapping[str, Entry]


def as_entries(entries: Entry | Entries) -> Entries:
    """A list or a mapping as it is, and anything else as a list of one."""
    if isinstance(entries, Sequence | Mapping) and not isinstance(entries, str):
        return entries
    return [entries]


def name_entries(entries: Entries) -> dict[str, Entry]:
    """A mapping's keys, or else what each entry was called. Equal names are numbered."""
    if isinstance(entries, Mapping):
        return {str(name): entry for name, entry in entries.items()}
    names = [_default_name(entry) for entry in entries]
    counts = Counter(names)
    return {
        name if counts[name] == 1 else f"{name} #{place}": entry
        for place, (name, entry) in enumerate(zip(names, entries, strict=True), 1)
    }


def load_players(
    entries: Mapping[str, Entry], env: EnvLike | None, *, trust: bool, **options: Unpack[EnvOptions]
) -> tuple[list[Player], Task]:
    """Without `env`, all of them play in the environment of the first that records one."""
    if not entries:
        raise InputError("There is nothing to evaluate. Name at least one policy.")
    if isinstance(env, TreePolicy):
        raise InputError("To compare policies, pass them in one list: evaluate([a, b]).")
    task = load_task(env, _recorded(list(entries.values()), env, options), **options)
    return [_player(name, entry, task, trust, options) for name, entry in entries.items()], task


def _default_name(entry: Any) -> str:
    if isinstance(entry, str | os.PathLike):
        return str(os.fspath(entry))
    if isinstance(entry, TreePolicy):
        return entry.provenance.method or "policy"
    return str(getattr(entry, "__name__", type(entry).__name__)).strip("<>")


def _kind(entry: Any) -> Literal["tree", "network", "function", "random", "constant"]:
    if not isinstance(entry, str | os.PathLike):
        if hasattr(entry, "predict") and not isinstance(entry, TreePolicy):
            return "network"
        return "function" if callable(entry) else "tree"
    if entry == "random":
        return "random"
    if isinstance(entry, str) and entry.startswith("constant:"):
        return "constant"
    if user_code.names_a_file(os.fspath(entry)):
        return "function"
    return "network" if _is_checkpoint(Path(entry)) else "tree"


def _is_checkpoint(path: Path) -> bool:
    """Decided without `sb3.teachers`, so that evaluating a tree does not import torch."""
    if path.is_dir():
        return not (path / "policy.json").is_file() and any(path.glob("*.zip"))
    archive = path if path.exists() else f"{path}.zip"
    return path.suffix.lower() == ".zip" or zipfile.is_zipfile(archive)


def _recorded(entries: list[Any], env: EnvLike | None, options: EnvOptions) -> Provenance | None:
    """What the first entry that records an environment says of it."""
    failures = []
    for entry in entries:
        recorded = Provenance()
        if _kind(entry) == "tree":
            try:
                recorded = read_policy(entry, env, **options).provenance
            except TreePolicyError as error:
                failures.append(error)  # Rules without a header may borrow a later environment.
        elif _kind(entry) == "network" and env is None and isinstance(entry, str | os.PathLike):
            from treepolicy.teachers.sb3 import recorded_env

            recorded = recorded_env(entry)
        if recorded.env is not None:
            return recorded
    if failures:
        raise failures[0]
    return None


def _player(name: str, entry: Any, task: Task, trust: bool, options: EnvOptions) -> Player:
    match _kind(entry):
        case "random":
            return random_player(name, task)
        case "constant":
            return constant_player(name, entry.removeprefix("constant:"), task.schema.actions)
        case "function":
            function = entry if callable(entry) else user_code.load_callable(os.fspath(entry))
            return function_player(name, function, task.schema.actions)
        case "network":
            from treepolicy.teachers.sb3 import read_teacher

            teacher = read_teacher(entry, task, trust=trust)
            return Player(name, teacher.act, n_parameters=teacher.n_parameters)
        case "tree":
            policy = read_policy(entry, task.environment, describe=options.get("describe"))
            check_fits(policy.schema, task.schema, policy=f"'{name}'", env=task.environment.name)
            return Player(name, policy.act, policy)
