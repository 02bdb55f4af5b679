"""Finds a model and what was saved beside it: by RL Zoo, on the Hugging Face Hub, or by a run."""

import json
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydantic

from treepolicy.documents import MAX_YAML_BYTES, parse_yaml
from treepolicy.environments.packages import playable_id
from treepolicy.errors import TeacherError
from treepolicy.files import PathLike, check_not_output, opening, read_text
from treepolicy.policy import Provenance

ZOO_FILES = ("config.yml", "args.yml", "env_kwargs.yml")
_NOT_MODELS = ("train_eval_metrics.zip",)
_CHECKPOINT = re.compile(r"(.+)_(\d+_steps)")


@dataclass(frozen=True)
class SavedModel:
    """`settings` is the folder of RL Zoo's `ZOO_FILES`."""

    zip: Path
    settings: Path

    @property
    def recipe(self) -> Path | None:
        """The recipe, if treepolicy trained the model."""
        path = self.zip.with_name("recipe.yaml")
        return path if path.is_file() else None

    def zoo_settings(self, name: str) -> dict[str, Any]:
        """RL Zoo dumps Python objects. Without their tags they are plain lists and names."""
        if not (path := self.settings / name).is_file():
            return {}
        text = read_text(path, max_bytes=MAX_YAML_BYTES)
        text = re.sub(r"!!python/name:(\S+) ''", r"\1", text)
        content = parse_yaml(re.sub(r"!!python/\S+", "", text), source=str(path))
        try:
            # An OrderedDict is written as its one argument, a list of pairs.
            return dict(content[0] if isinstance(content, list) else content or {})
        except (TypeError, ValueError, IndexError) as error:
            raise TeacherError(f"{path} is damaged: it does not hold settings by name.") from error

    def zoo_wrappers(self, key: str) -> tuple[Any, ...]:
        """A wrapper is a name or {name: arguments}, and there may be a list of them."""
        setting = self.zoo_settings("config.yml").get(key) or []
        return tuple(setting) if isinstance(setting, list) else (setting,)

    def provenance(self) -> Provenance:
        """The environment that it trained on; empty if none is recorded."""
        if self.recipe:
            return _recorded_by_run(self.zip.absolute().parent)
        config, settings, own = map(self.zoo_settings, ZOO_FILES)
        if isinstance(env := settings.get("env"), str):
            env = playable_id(env) or env
        else:  # RL Zoo names a zip ENV.zip, and the Hub ALGO-ENV.zip.
            env = playable_id(self.zip.stem) or playable_id(self.zip.stem.partition("-")[2])
        sources = config.get("env_kwargs"), own, settings.get("env_kwargs")
        kwargs = {k: v for source in sources if isinstance(source, dict) for k, v in source.items()}
        kwargs.pop("render_mode", None)
        limit, packages = settings.get("max_episode_steps"), settings.get("gym_packages")
        frames = config.get("frame_stack")
        return Provenance(
            env=env,
            env_wrapper=self.zoo_wrappers("env_wrapper"),
            frame_stack=frames if isinstance(frames, int) and frames > 1 else None,
            env_kwargs=kwargs,
            max_episode_steps=limit if isinstance(limit, int) else None,
            gym_packages=tuple(map(str, packages)) if isinstance(packages, list) else (),
        )

    def statistics(self) -> Path | None:
        """The saved VecNormalize: the one named after the zip, or else the folder's only one."""
        stem = self.zip.stem
        own_names = (
            _CHECKPOINT.sub(r"\1_vecnormalize_\2", stem) + ".pkl",
            f"{stem}_vecnormalize.pkl",
            f"{stem}_vec_normalize.pkl",
        )
        own = [self.zip.with_name(name) for name in own_names]
        usual = [self.settings / name for name in ("vecnormalize.pkl", "vec_normalize.pkl")]
        for path in own + usual:
            if path.is_file():
                return path
        others = statistics_in(self.zip.parent)
        if len(others) > 1:
            raise TeacherError(
                f"Which statistics belong to {self.zip}: {_names(others)}? "
                f"Rename the right file to {own_names[1]}."
            )
        return others[0] if others else None


def statistics_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.pkl") if "norm" in path.name.lower())


def _recorded_by_run(folder: Path) -> Provenance:
    record = (folder.parent if folder.name == "teacher" else folder) / "run.json"
    if not record.is_file():
        return Provenance()
    with opening(record, "the record of a run", TeacherError):
        written = json.loads(read_text(record, max_bytes=MAX_YAML_BYTES))
        return pydantic.TypeAdapter(Provenance).validate_python(written["provenance"])


def holds_model(source: PathLike) -> bool:
    """Whether a path means a neural model. A folder with a policy.json means that policy."""
    path = Path(source)
    if path.is_dir():
        return bool(_zips(path)) and not (path / "policy.json").is_file()
    if path.suffix.lower() == ".zip":
        return True
    if not path.is_file():
        return Path(f"{path}.zip").is_file()
    return zipfile.is_zipfile(path)  # `model.save("lr0.001")` adds no extension.


def find_model(source: PathLike) -> SavedModel:
    path = Path(source)
    if path.is_dir():
        path = _choose_zip(path)
    elif not path.is_file():
        path = Path(f"{path}.zip")
    if not path.is_file():
        raise TeacherError(f"There is no file or folder '{source}'.")
    check_not_output(path)
    return SavedModel(path, _settings_folder(path))


def _zips(folder: Path) -> list[Path]:
    """Its own, or else those of the teacher that a run trained."""
    own = [path for path in folder.glob("*.zip") if path.name not in _NOT_MODELS]
    return sorted(own or folder.glob("teacher/*.zip"))


def _choose_zip(folder: Path) -> Path:
    """The final model, ahead of the best one so far and of checkpoints."""
    zips = _zips(folder)
    finals = [p for p in zips if p.stem != "best_model" and not _CHECKPOINT.fullmatch(p.stem)]
    named = {stem: [p for p in zips if p.stem == stem] for stem in ("model", "best_model")}
    best = named["model"] or finals or named["best_model"] or zips
    if not best:
        raise TeacherError(f"The folder {folder} holds no model: there is no .zip file in it.")
    if len(best) > 1:
        raise TeacherError(f"{zips[0].parent} holds several models: {_names(best)}. Name one.")
    return best[0]


def _settings_folder(model: Path) -> Path:
    """RL Zoo uses a subfolder named after the environment; the Hub has them beside the zip."""
    namesake = model.with_suffix("")
    if any((namesake / name).is_file() for name in ("config.yml", "vecnormalize.pkl")):
        return namesake
    below = [path.parent for path in model.parent.glob("*/config.yml")]
    is_below = len(below) == 1 and not model.with_name("config.yml").exists()
    return below[0] if is_below else model.parent


def _names(paths: list[Path]) -> str:
    return ", ".join(path.name for path in paths[:6]) + (", ..." if len(paths) > 6 else "")
