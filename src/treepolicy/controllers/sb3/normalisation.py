"""Whether a model was trained under `VecNormalize`, and with which statistics."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import VecNormalize

from treepolicy.controllers.model_files import SavedModel
from treepolicy.controllers.sb3.archive import ON_POLICY, ModelZip, check_size
from treepolicy.controllers.sb3.pickles import as_array, as_dict, attribute, read_pickle
from treepolicy.environments.spaces import Space
from treepolicy.errors import InputError, TeacherError
from treepolicy.files import opening
from treepolicy.policy import Floats

_LIVE = "The model's VecNormalize"


@dataclass(frozen=True)
class Normalisation:
    """VecNormalize's mean and deviation for each key of a Dict, or for the key None."""

    moments: Mapping[str | None, tuple[Floats, Floats]]
    clip: float
    source: str


def normalisation_of(wrapper: Any, source: str = _LIVE) -> Normalisation | None:
    """Of a VecNormalize, live or pickled; None if it left the observations alone."""
    if not attribute(wrapper, "norm_obs"):
        return None
    running, epsilon = attribute(wrapper, "obs_rms"), as_array(attribute(wrapper, "epsilon"))
    moments = {
        key: (as_array(attribute(one, "mean")), np.sqrt(as_array(attribute(one, "var")) + epsilon))
        for key, one in (as_dict(running) or {None: running}).items()
    }
    return Normalisation(moments, float(as_array(attribute(wrapper, "clip_obs"))), source)


def read_normalisation(path: Path) -> Normalisation | None:
    with opening(path, "a saved VecNormalize", TeacherError):
        check_size(path.stat().st_size, path)
        return normalisation_of(read_pickle(path.read_bytes()), str(path))


def saved_normalisation(model: SavedModel, archive: ModelZip) -> Normalisation | None:
    was_used = _config_normalises(model)
    if was_used is None or (not was_used and model.statistics()):
        was_used = was_normalised(archive)
    if was_used is False:
        return None
    if path := model.statistics():
        return read_normalisation(path)
    if was_used:
        raise TeacherError(
            f"{model.zip} was trained on normalised observations, but the statistics are missing. "
            "Put its vecnormalize.pkl (from VecNormalize.save) beside it."
        )
    return None


def _config_normalises(model: SavedModel) -> bool | None:
    """Whether RL Zoo's config.yml asks for normalised observations; None if there is none."""
    if not (config := model.zoo_settings("config.yml")):
        return None
    # A bool, a dict, or Python source for a dict.
    setting = config.get("normalize")
    return bool(setting) and not re.search(r"(^|norm_obs\W+)False", str(setting))


def was_normalised(model: BaseAlgorithm | ModelZip) -> bool | None:
    """By the last observation that the model kept in both forms; None if that does not tell."""
    if isinstance(model, ModelZip):
        seen, original = model.pickled("_last_obs"), model.pickled("_last_original_obs")
        space, is_on_policy = model.space("observation_space"), model.algorithm in ON_POLICY
    else:
        seen, original, space = model._last_obs, model._last_original_obs, model.observation_space
        is_on_policy = isinstance(model, OnPolicyAlgorithm)
    if is_on_policy:
        return original is not None if seen is not None or original is not None else None
    return None if seen is None or original is None else _differ(seen, original, space) or None


def _differ(seen: Any, original: Any, space: Space) -> bool:
    """An off-policy model keeps both anyway. A normalised one changes type or leaves its space."""
    if isinstance(space, spaces.Dict):
        seen, original = as_dict(seen), as_dict(original)
        return any(_differ(seen[key], original[key], member) for key, member in space.items())
    if not isinstance(space, spaces.Box):
        return False
    seen, original = as_array(seen), as_array(original)
    seen_fits, original_fits = (
        np.all((space.low <= values) & (values <= space.high)) for values in (seen, original)
    )
    return bool(seen.dtype != original.dtype or (original_fits and not seen_fits))


def given_normalisation(given: object) -> Normalisation | None:
    if isinstance(given, str | os.PathLike):
        return read_normalisation(Path(given))
    if given is not None and given is not False and not isinstance(given, VecNormalize):
        raise InputError("vec_normalize must be a VecNormalize, the file that it saved, or False.")
    return normalisation_of(given) if given else None


def own_normalisation(model: BaseAlgorithm) -> Normalisation | None:
    """That of the environment it has, if that shows how it was trained."""
    if (wrapper := model.get_vec_normalize_env()) or model._last_original_obs is None:
        return normalisation_of(wrapper) if wrapper else None
    if was_normalised(model):
        raise InputError(
            "This model was trained under VecNormalize, whose statistics are not in its zip. "
            "Pass the file that it saved as vec_normalize=."
        )
    # Loading with an environment clears the last observation.
    if model.get_env() is None or model._last_obs is None:
        raise InputError(
            f"A loaded {type(model).__name__} does not show whether it was trained under "
            "VecNormalize. Pass the path of its zip in its place, or vec_normalize=: the "
            "statistics, or False if there were none."
        )
    return None
