"""The actor of an SB3 model as a controller, fed as it was in training."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from treepolicy.controllers.foreign import NetworkController
from treepolicy.controllers.sb3.modules import Actor
from treepolicy.controllers.sb3.normalisation import Normalisation
from treepolicy.environments.masks import masked
from treepolicy.errors import TeacherError
from treepolicy.policy import Actions, EpisodeEncoder, Floats, Schema, encode_episode


class Inputs:
    """Turns `x` into rows of `clip((x - mean) / deviation)`, laid out as in `shapes`.

    For a stack of `frames`, the statistics may be those of one frame, as RL Zoo's are.
    """

    def __init__(
        self,
        schema: Schema,
        normalisation: Normalisation | None,
        frames: int = 1,
        shapes: Sequence[tuple[int, ...]] = (),
    ) -> None:
        self.schema, self._frames, size = schema, frames, len(schema.columns)
        self.mean, self.deviation, self.clip = np.repeat([[0.0], [1.0], [np.inf]], size, axis=1)
        self._order = np.arange(size)  # The column that each of the network's inputs is.
        self._age = np.zeros(size)  # Of a frame that is stacked after it was normalised.
        self._is_cut = np.zeros(size, bool)  # Such a stack keeps a Box's type, also a whole one.
        key_of_entry = [part.key for part in schema.parts for _ in np.ndindex(part.shape)]
        keys = [
            key_of_entry[schema.entry_of[column.source]]
            for column in schema.columns[: schema.n_feature_columns]
        ]
        for part, shape in zip(schema.parts, shapes, strict=False):
            if len(shape) > 1 and shape != part.shape:
                own = np.flatnonzero([key == part.key for key in keys])
                self._order[own] = _as_stacked_by_sb3(own, part.shape, shape, frames)
        if normalisation is not None:
            for key, (mean, deviation) in normalisation.moments.items():
                own = np.arange(size) if key is None else np.flatnonzero([key == k for k in keys])
                self._adopt(own, mean.ravel(), deviation.ravel(), normalisation)
        self.has_memory = schema.has_memory or bool(self._age.any())

    def normalised(self, x: Floats, step: Any) -> Floats:
        """`step` is each row's place in its episode."""
        standard: Floats = (x - self.mean) / self.deviation
        standard = np.minimum(np.maximum(standard, -self.clip), self.clip)
        if self.has_memory:  # The frames before an episode's first are zeros in either order.
            standard = np.where(self._is_cut, np.trunc(standard), standard)
            standard = np.where((self._age > step) & (x == 0), 0.0, standard)
        return standard[..., self._order]

    def _adopt(self, own: Any, mean: Floats, deviation: Floats, given: Normalisation) -> None:
        if self._frames > 1 and mean.size * self._frames == len(own):
            self._age[own] = np.arange(self._frames)[::-1].repeat(mean.size)
            self._is_cut[own] = self.schema.columns[own[0]].feature.kind == "integer"
            mean, deviation = np.tile(mean, self._frames), np.tile(deviation, self._frames)
        else:
            own = self._order[own]
        if self._frames == 1 and 0 < mean.size < len(own) and len(own) % mean.size == 0:
            frames = len(own) // mean.size
            raise TeacherError(
                f"The model seems to stack {frames} frames after normalising them: it reads "
                f"{len(own)} values, and {given.source} has {mean.size}. Its first frames are then "
                "zeros in normalised units, so no tree in the environment's units is exact. Distil "
                f"it with --frame-stack {frames}, or train with VecNormalize around VecFrameStack. "
                "If it stacks none, these statistics are another model's."
            )
        if not mean.size == deviation.size == len(own):
            raise TeacherError(
                f"{given.source} holds statistics of {mean.size} values, but the teacher reads "
                f"{len(own)}. Use those that were saved with this model."
            )
        if not (np.isfinite(mean).all() and (deviation > 0).all()):
            raise TeacherError(f"{given.source} holds NaN, so it cannot be applied.")
        self.mean[own], self.deviation[own], self.clip[own] = mean, deviation, given.clip


def _as_stacked_by_sb3(
    columns: Any, given: tuple[int, ...], needed: tuple[int, ...], frames: int
) -> Any:
    """SB3 joins frames along their last axis or their first, where Gymnasium adds an axis."""
    if len(given) == 1 and frames == 1:
        return columns  # Flattened by a wrapper.
    for axis in (-1, 0):
        joined = np.concatenate(list(columns.reshape(given)), axis) if len(given) > 1 else columns
        if joined.shape == needed:
            return joined.ravel()
    raise TeacherError(
        f"The teacher reads arrays of shape {needed}, but gets {given}. Pass a function that "
        "arranges them as it needs."
    )


class ActorController(NetworkController):
    """With `has_unit_range`, the actor's -1 and 1 stand for the bounds of a number."""

    def __init__(
        self, name: str, actor: Actor, inputs: Inputs, actions: Actions, *, has_unit_range: bool
    ) -> None:
        self.name, self.n_parameters = name, actor.n_parameters
        self.actions = actions.with_rule("tanh") if actor.squashes else actions
        self.acts_in_batches = not (actor.is_recurrent or inputs.has_memory)
        self._actor, self._inputs, self._encoder = actor, inputs, EpisodeEncoder(inputs.schema)
        any_x = [column.equals == column.feature.start for column in inputs.schema.columns]
        n_given = len(actor(np.array(any_x, np.float64)))
        self._mapping = _output_mapping(actions, n_given, has_unit_range=has_unit_range)
        self.reset()

    def reset(self, seed: int = 0) -> None:
        self._actor.memory, self._step = None, 0
        self._encoder.reset()

    def act(self, observation: Any, mask: Any = None) -> Any:
        outputs = self._outputs(np.array(self._encoder.encode(observation)), self._step)
        self._step += 1
        action = self.actions.greedy(masked(outputs, mask))
        self.record(action)
        return action

    def record(self, action: Any) -> None:
        self._encoder.record(action)

    def forward(self, observations: Sequence[Any], actions: Any, masks: Any) -> Floats:
        """With memory, they are those of one episode, in which these `actions` were taken."""
        schema = self._inputs.schema
        x = encode_episode(schema, schema.flatten_batch(observations), actions)
        return self._outputs(x, np.arange(len(x))[:, None])

    def _outputs(self, x: Floats, step: Any) -> Floats:
        values = self._actor(self._inputs.normalised(x, step))
        return values if self._mapping is None else values @ self._mapping[0] + self._mapping[1]


def _output_mapping(
    actions: Actions, n_given: int, *, has_unit_range: bool
) -> tuple[Floats, Floats] | None:
    """The matrix and offset from an actor's numbers to teacher outputs; None if they are those."""
    counts = [len(output.choices) or 1 for output in actions.outputs]
    centre, half = np.repeat(actions.unit_scales, counts, axis=1)  # A score stays as it is.
    if actions.is_composite and len(half) == 2 * n_given == 2 * sum(actions.is_choice):
        return np.diag(half)[1::2], centre  # For MultiBinary, the logit of "on" alone.
    if n_given != len(half):
        raise ValueError("its weights do not fit its actions")
    return (np.diag(half), centre) if has_unit_range else None
