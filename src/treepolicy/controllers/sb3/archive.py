"""An SB3 zip, read within limits and without running any of its code."""

import base64
import io
import json
import zipfile
from pathlib import Path
from typing import Any

import torch
from gymnasium import spaces

from treepolicy.controllers.sb3.pickles import Inert, as_array, as_dict, read_pickle
from treepolicy.environments.spaces import Space
from treepolicy.errors import TeacherError
from treepolicy.files import MEGABYTE, opening

MAX_MEMBER_BYTES = 256 * MEGABYTE

# A setting that each algorithm saves and none further down does.
_ALGORITHM_BY_SETTING = {
    "n_quantiles": "QR-DQN",
    "exploration_fraction": "DQN",
    "top_quantiles_to_drop_per_net": "TQC",
    "target_entropy": "SAC",
    "policy_delay": "TD3",
    "cg_damping": "TRPO",
    "clip_range": "PPO",
    "n_epochs": "PPO",
    "gae_lambda": "A2C",
}
ON_POLICY = ("PPO", "A2C", "TRPO")
MASKABLE = "sb3_contrib.common.maskable"


class ModelZip:
    """`data` is SB3's JSON, in which each pickled value also lists its attributes as text."""

    def __init__(self, path: Path, data: dict[str, Any], weights: dict[str, torch.Tensor]) -> None:
        self.path, self.data, self.weights = path, data, weights
        self.policy_module = str(data["policy_class"].get("__module__"))
        kwargs, buffer = data.get("policy_kwargs") or {}, data.get("rollout_buffer_class") or {}
        self.policy_kwargs = {key: kwargs[key] for key in kwargs if not key.startswith(":")}
        # Its buffer tells, whatever its policy's class.
        modules = self.policy_module, buffer.get("__module__", "")
        self.is_maskable = any(module.startswith(MASKABLE) for module in modules)

    @property
    def algorithm(self) -> str:
        """Told by the settings saved, because several algorithms share each policy class."""
        for setting, algorithm in _ALGORITHM_BY_SETTING.items():
            if setting in self.data:
                is_ddpg = self.data.get("policy_delay") == 1 and not self.data["target_noise_clip"]
                return "DDPG" if algorithm == "TD3" and is_ddpg else algorithm
        known = ", ".join(sorted({"DDPG", *_ALGORITHM_BY_SETTING.values()}))
        raise TeacherError(
            f"{self.path} was not saved by any of {known}. Load it yourself, and in Python pass "
            "a function from an observation to an action."
        )

    def pickled(self, key: str) -> Any:
        entry = self.data.get(key)
        return entry and read_pickle(base64.b64decode(entry[":serialized:"]))

    def space(self, key: str) -> Space:
        return _rebuild_space(self.pickled(key))


def read_archive(path: Path) -> ModelZip:
    with opening(path, "a Stable-Baselines3 zip", TeacherError):
        with zipfile.ZipFile(path) as archive:
            data, weights = (_read_member(archive, name, path) for name in ("data", "policy.pth"))
        return ModelZip(path, dict(json.loads(data)), _read_weights(weights, path))


def check_size(n_bytes: int, path: Path) -> None:
    if n_bytes > MAX_MEMBER_BYTES:
        raise TeacherError(
            f"{path} unpacks to {n_bytes // MEGABYTE:,} MB; the limit is "
            f"{MAX_MEMBER_BYTES // MEGABYTE} MB. If it is sound, load it yourself and pass the "
            "model in Python."
        )


def _read_member(archive: zipfile.ZipFile, name: str, path: Path) -> bytes:
    size = archive.getinfo(name).file_size
    check_size(size, path)
    with archive.open(name) as member:
        return member.read(size)


def _read_weights(data: bytes, path: Path) -> dict[str, torch.Tensor]:
    if zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as inner:
            check_size(sum(member.file_size for member in inner.infolist()), path)
    try:
        weights = dict(torch.load(io.BytesIO(data), map_location="cpu", weights_only=True))
    except Exception as error:
        # Torch's own message advises turning the protection off.
        raise ValueError("policy.pth does not hold plain weights") from error
    # A tensor can repeat a few stored bytes any number of times.
    check_size(sum(tensor.numel() * tensor.element_size() for tensor in weights.values()), path)
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise TeacherError(f"{path} holds NaN or infinite weights: its training diverged.")
    return weights


def _rebuild_space(pickled: Inert) -> Space:
    """Today's Gymnasium space for one pickled by any version of gym or Gymnasium."""
    state = pickled.state
    match pickled.name:
        case "Box":
            low, high = as_array(state["low"]), as_array(state["high"])
            return spaces.Box(low, high, dtype=low.dtype.type)
        case "Discrete":
            n, start = (int(as_array(state.get(key, 0))) for key in ("n", "start"))
            return spaces.Discrete(n, start=start)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(as_array(state["nvec"]))
        case "MultiBinary":
            return spaces.MultiBinary(state["n"])
        case "Dict":
            members = as_dict(state["spaces"]).items()
            return spaces.Dict([(key, _rebuild_space(member)) for key, member in members])
    raise TeacherError(f"A teacher with a {pickled.name} space cannot be read.")
