"""Where a policy came from and how it did. All of it is optional, and none of it is ever run."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from treepolicy.privacy import redact, redact_command


@dataclass(frozen=True)
class Result:
    """An evaluation of the rules with this hash.

    `visits` counts each split's (no, yes) edges. `spreads` says how much what each node reads
    varied there, so that a picture can order its terms by effect.
    """

    rules_hash: str
    mean_return: float
    std_return: float
    episodes: int
    first_seed: int
    visits: tuple[tuple[int, int], ...] | None = None
    spreads: tuple[float, ...] | None = None


@dataclass(frozen=True)
class RuleText:
    """The text that names a policy's `param`s. A hash of both ties it to those very rules."""

    fingerprint: str
    text: str


@dataclass(frozen=True)
class Provenance:
    """`env_kwargs` is None when the environment took arguments that JSON cannot hold.

    `requirements` holds the lines of a requirements file. `outside_bounds` holds the range that was
    seen of each feature that left its declared bounds, and `narrow_ranges` that of each whose
    spread is small beside its values, so that rounded rules show enough digits.
    """

    env: str | None = None
    env_kwargs: dict[str, Any] | None = field(default_factory=dict)
    max_episode_steps: int | None = None
    gym_packages: tuple[str, ...] = ()
    method: str | None = None
    seed: int | None = None
    teacher: str | None = None
    env_steps: int | None = None
    commands: tuple[str, ...] = ()
    versions: dict[str, str] = field(default_factory=dict)
    result: Result | None = None
    env_wrapper: tuple[Any, ...] = ()
    frame_stack: int | None = None
    requirements: tuple[str, ...] = ()
    outside_bounds: dict[str, tuple[float, float]] = field(default_factory=dict)
    narrow_ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    rule_text: RuleText | None = None

    def redacted(self) -> Self:
        """As it may be written to a file: without secrets and absolute paths."""
        names = ("env", "env_kwargs", "env_wrapper", "gym_packages", "teacher")
        changes = {name: redact(getattr(self, name)) for name in names}
        return replace(self, commands=tuple(map(redact_command, self.commands)), **changes)
