"""What can be tuned in distillation."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from treepolicy.documents import Document
from treepolicy.learners.settings import DTSemNetSettings, EMSettings, TnTSettings


class DistillationSettings(Document):
    """docs/distillation.md describes each key."""

    rounds: PositiveInt = 20
    patience: NonNegativeInt | None = None
    steps_per_round: PositiveInt = 4_000
    validation_episodes: PositiveInt = 40
    max_env_steps: PositiveInt = 500_000
    max_samples: PositiveInt = 30_000
    memory: Annotated[float, Field(gt=0, le=1)] = 1.0
    exploration: Annotated[float, Field(ge=0, le=1)] = 0.0
    gap_power: NonNegativeFloat = 1.0
    softness: NonNegativeFloat = 0.0
    output_rule: Literal["teacher", "clip", "tanh"] = "teacher"
    fresh_start_every: NonNegativeInt = 1
    em: EMSettings = EMSettings()
    tnt: TnTSettings = TnTSettings()
    dtsemnet: DTSemNetSettings = DTSemNetSettings()
