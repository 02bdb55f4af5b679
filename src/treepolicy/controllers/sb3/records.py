"""What a model's folder records of its training: the environment, and what wrapped it."""

import json
import re
import warnings
from pathlib import Path
from typing import Any

import pydantic

from treepolicy.controllers.model_files import SavedModel, find_model
from treepolicy.controllers.sb3.archive import reading
from treepolicy.controllers.sb3.wrappers import check_wrappers
from treepolicy.documents import MAX_YAML_BYTES, parse_yaml
from treepolicy.environments.environment import Environment
from treepolicy.environments.packages import current_id, find_spec
from treepolicy.errors import EnvError, TeacherError
from treepolicy.files import PathLike, read_text
from treepolicy.policy import Provenance
from treepolicy.privacy import redact


def recorded_env(path: PathLike) -> Provenance:
    """The environment that a saved model trained on; empty if none is recorded."""
    model = find_model(path)
    if model.recipe:
        return _recorded_by_run(model.zip.absolute().parent)
    config, settings = (_read(model.settings / name) for name in ("config.yml", "args.yml"))
    if isinstance(env := settings.get("env"), str):
        env = _playable_id(env) or env
    else:  # RL Zoo names a zip ENV.zip, and the Hub ALGO-ENV.zip.
        guesses = model.zip.stem, model.zip.stem.partition("-")[2]
        env = next(filter(None, map(_playable_id, guesses)), None)
    own = _read(model.settings / "env_kwargs.yml")
    sources = config.get("env_kwargs"), own, settings.get("env_kwargs")
    kwargs = {k: v for source in sources if isinstance(source, dict) for k, v in source.items()}
    kwargs.pop("render_mode", None)
    limit, packages = settings.get("max_episode_steps"), settings.get("gym_packages")
    frames = config.get("frame_stack")
    return Provenance(
        env=env,
        env_wrapper=_entries(config.get("env_wrapper")),
        frame_stack=frames if isinstance(frames, int) and frames > 1 else None,
        env_kwargs=kwargs,
        max_episode_steps=limit if isinstance(limit, int) else None,
        gym_packages=tuple(map(str, packages)) if isinstance(packages, list) else (),
    )


def _playable_id(env_id: str) -> str | None:
    """The id itself for as long as it can be made, and then its successor."""
    try:
        return find_spec(env_id).id
    except EnvError:
        return current_id(env_id)


def config_normalises(model: SavedModel) -> bool | None:
    """Whether RL Zoo's config.yml asks for normalised observations; None if there is none."""
    config = _read(model.settings / "config.yml")
    if not config:
        return None
    # A bool, a dict, or Python source for a dict.
    setting = config.get("normalize")
    return bool(setting) and not re.search(r"(^|norm_obs\W+)False", str(setting))


def check_reproducible(model: SavedModel, environment: Environment) -> int:
    """As `check_wrappers`, and with a warning if arguments of the environment are missing."""
    config, recorded = _read(model.settings / "config.yml"), recorded_env(model.zip)
    wrappers = _entries(config.get("env_wrapper")) + _entries(config.get("vec_env_wrapper"))
    frames = None if model.recipe else recorded.frame_stack  # A run's is checked with its schema.
    size = check_wrappers(str(model.zip), wrappers, frames, environment)
    changed = {k: v for k, v in (recorded.env_kwargs or {}).items() if k not in environment.kwargs}
    if changed and environment.reference:
        warnings.warn(
            f"{model.zip} was trained with the environment arguments {redact(changed)}, which this "
            "run does not set. Pass them with --env-kwargs.",
            stacklevel=2,
        )
    return size


def _recorded_by_run(folder: Path) -> Provenance:
    record = (folder.parent if folder.name == "teacher" else folder) / "run.json"
    if not record.is_file():
        return Provenance()
    with reading(record, "the record of a run"):
        written = json.loads(read_text(record, max_bytes=MAX_YAML_BYTES))
        return pydantic.TypeAdapter(Provenance).validate_python(written["provenance"])


def _entries(setting: Any) -> tuple[Any, ...]:
    """A wrapper is a name or {name: arguments}, and there may be a list of them."""
    return tuple(setting) if isinstance(setting, list) else (setting,) if setting else ()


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
