"""What a network was fed: the observation flattened, one-hot encoded and normalised."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from treepolicy.controllers.sb3.archive import check_size, reading
from treepolicy.controllers.sb3.pickles import as_array, as_dict, read_pickle
from treepolicy.errors import TeacherError
from treepolicy.policy import EpisodeEncoder, Floats, Schema, encode_episode


@dataclass(frozen=True)
class Normalisation:
    """VecNormalize's mean and deviation for each key of a Dict, or for the key None."""

    moments: Mapping[str | None, tuple[Floats, Floats]]
    clip: float
    source: str


def read_normalisation(path: Path) -> Normalisation | None:
    """A saved VecNormalize's statistics; None if it left the observations alone."""
    with reading(path, "a saved VecNormalize"):
        check_size(path.stat().st_size, path)
        state = read_pickle(path.read_bytes()).state
        if not state["norm_obs"]:
            return None
        running = state["obs_rms"]
        by_key = as_dict(running) or {None: running}
        epsilon = as_array(state["epsilon"])
        moments = {
            key: (as_array(one.state["mean"]), np.sqrt(as_array(one.state["var"]) + epsilon))
            for key, one in by_key.items()
        }
        return Normalisation(moments, float(as_array(state["clip_obs"])), str(path))


def live_normalisation(wrapper: Any) -> Normalisation | None:
    if wrapper is None or not wrapper.norm_obs:
        return None
    by_key = wrapper.obs_rms if isinstance(wrapper.obs_rms, dict) else {None: wrapper.obs_rms}
    moments = {key: (one.mean, np.sqrt(one.var + wrapper.epsilon)) for key, one in by_key.items()}
    return Normalisation(moments, wrapper.clip_obs, "The model's VecNormalize")


class Inputs:
    """Turns observations into rows of `clip((x - mean) / deviation)`.

    For a stack of `frames`, the statistics may be those of one frame, as RL Zoo's are.
    """

    def __init__(
        self, schema: Schema, normalisation: Normalisation | None, frames: int = 1
    ) -> None:
        self.schema, self._frames, self._pads = schema, frames, False
        self.encoder, size = EpisodeEncoder(schema), len(schema.columns)
        self._mean, self._deviation, self._clip = (
            np.zeros(size),
            np.ones(size),
            np.full(size, np.inf),
        )
        if normalisation is not None:
            self._adopt(normalisation)

    def of_one(self, observation: Any) -> Floats:
        return self._normalise(np.array(self.encoder.encode(observation)))

    def of_many(self, observations: Sequence[Any], actions: Any = None) -> Floats:
        """With memory, they are those of one episode, in which these `actions` were taken."""
        inputs = self.schema.flatten_batch(observations)
        return self._normalise(encode_episode(self.schema, inputs, actions))

    def _normalise(self, x: Floats) -> Floats:
        standard = (x - self._mean) / self._deviation
        clipped: Floats = np.minimum(np.maximum(standard, -self._clip), self._clip)
        return np.where(self._is_padding(x), 0.0, clipped) if self._pads else clipped

    def _is_padding(self, x: Floats) -> Any:
        """The empty frames before an episode's first. They were added after normalising."""
        each = (np.arange(self._frames).repeat(math.prod(p.shape[1:])) for p in self.schema.parts)
        frame = np.concatenate(list(each))
        first = np.where(x != 0, frame, self._frames - 1).min(axis=-1, keepdims=True)
        return frame < first

    def _adopt(self, normalisation: Normalisation) -> None:
        key_of_entry = [part.key for part in self.schema.parts for _ in np.ndindex(part.shape)]
        for key, (mean, deviation) in normalisation.moments.items():
            columns = [
                index
                for index, column in enumerate(self.schema.columns)
                if key is None or key == key_of_entry[self.schema.entry_of[column.source]]
            ]
            if self._frames > 1 and mean.size * self._frames == len(columns):
                mean, deviation = np.tile(mean, self._frames), np.tile(deviation, self._frames)
                self._pads = True
            if not mean.size == deviation.size == len(columns):
                raise TeacherError(
                    f"{normalisation.source} holds statistics of {mean.size} values, but the "
                    f"teacher reads {len(columns)}. Use those that were saved with this model."
                )
            if not (np.isfinite(mean).all() and (deviation > 0).all()):
                raise TeacherError(f"{normalisation.source} holds NaN, so it cannot be applied.")
            self._mean[columns], self._deviation[columns] = mean.ravel(), deviation.ravel()
            self._clip[columns] = normalisation.clip
