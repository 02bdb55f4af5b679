"""What a model's folder records of its training: the environment, and what wrapped it."""

import re
import warnings
from pathlib import Path
from typing import Any

from treepolicy.documents import MAX_YAML_BYTES, parse_yaml
from treepolicy.errors import TeacherError
from treepolicy.files import PathLike, read_text
from treepolicy.graph import Provenance
from treepolicy.rollouts.environment import Env, Environment
from treepolicy.rollouts.registry import current_id
from treepolicy.sb3.teachers.folders import SavedModel, find_model

# These change neither what a policy sees nor what its actions do.
_HARMLESS_WRAPPERS = {"Monitor", "VecMonitor", "RecordEpisodeStatistics", "VecCheckNan"}


def recorded_env(path: PathLike) -> Provenance:
    """The environment that a saved model trained on, by today's id; empty if none is recorded."""
    model = find_model(path)
    settings = _read(model.recipe) if model.recipe else _read(model.settings / "args.yml")
    env = settings.get("env")
    if not isinstance(env, str):
        # RL Zoo names a zip ENV.zip, and the Hub ALGO-ENV.zip.
        guesses = model.zip.stem, model.zip.stem.partition("-")[2]
        env = next(filter(None, map(current_id, guesses)), None)
    elif model.recipe is None:
        env = current_id(env) or env
    limit, packages = settings.get("max_episode_steps"), settings.get("gym_packages")
    return Provenance(
        env=env,
        env_kwargs=_env_kwargs(model, settings),
        max_episode_steps=limit if isinstance(limit, int) else None,
        gym_packages=tuple(map(str, packages)) if isinstance(packages, list) else (),
    )


def config_normalises(model: SavedModel) -> bool | None:
    """Whether RL Zoo's config.yml asks for normalised observations; None if there is none."""
    config = _read(model.settings / "config.yml")
    if not config:
        return None
    # A bool, a dict, or Python source for a dict.
    setting = config.get("normalize")
    return bool(setting) and not re.search(r"(^|norm_obs\W+)False", str(setting))


def check_reproducible(model: SavedModel, environment: Environment) -> None:
    """Refuse a teacher that saw the environment through something that is not there now."""
    config = _read(model.settings / "config.yml")
    needed = [
        name
        for key in ("env_wrapper", "vec_env_wrapper")
        for name in _wrapper_names(config.get(key))
        if name.rpartition(".")[2] not in _HARMLESS_WRAPPERS
    ]
    stack = config.get("frame_stack")
    if needed or stack not in (None, 1):
        with environment.make() as env:
            present = _wrappers_around(env)
        missing = [f"the wrapper {n}" for n in needed if n.rpartition(".")[2] not in present]
        if stack not in (None, 1):
            missing.append(f"a stack of {stack} frames (frame_stack)")
        if missing:
            raise TeacherError(
                f"{model.zip} was trained with {' and '.join(missing)}, which treepolicy cannot "
                "reproduce. Choose another teacher, or build the wrapped environment yourself and "
                "name it with --env file.py:function."
            )
    recorded = recorded_env(model.zip).env_kwargs or {}
    changed = {key: value for key, value in recorded.items() if key not in environment.kwargs}
    if changed and environment.reference:
        warnings.warn(
            f"{model.zip} was trained with the environment arguments {changed}, which this run "
            "does not set. Pass them with --env-kwargs.",
            stacklevel=2,
        )


def _env_kwargs(model: SavedModel, settings: dict[str, Any]) -> dict[str, Any]:
    sources = (
        _read(model.settings / "config.yml").get("env_kwargs"),
        _read(model.settings / "env_kwargs.yml"),
        settings.get("env_kwargs"),
    )
    merged = {k: v for source in sources if isinstance(source, dict) for k, v in source.items()}
    merged.pop("render_mode", None)
    return merged


def _wrapper_names(setting: Any) -> list[str]:
    """A wrapper is a name or {name: arguments}, and there may be a list of them."""
    if isinstance(setting, list):
        return [name for item in setting for name in _wrapper_names(item)]
    if isinstance(setting, dict):
        return list(map(str, setting))
    return [str(setting)] if setting else []


def _wrappers_around(env: Env) -> set[str]:
    inner = getattr(env, "env", None)
    return set() if inner is None else {type(env).__name__} | _wrappers_around(inner)


def _read(path: Path) -> dict[str, Any]:
    """RL Zoo dumps Python objects. Without their tags they are plain lists and names."""
    if not path.is_file():
        return {}
    text = read_text(path, max_bytes=MAX_YAML_BYTES)
    text = re.sub(r"!!python/name:(\S+) ''", r"\1", text)
    content = parse_yaml(re.sub(r"!!python/\S+", "", text), source=str(path))
    try:
        # An OrderedDict is written as its one argument, a list of pairs.
        return dict(content[0] if isinstance(content, list) else content or {})
    except (TypeError, ValueError, IndexError) as error:
        raise TeacherError(f"{path} is damaged: it does not hold settings by name.") from error
