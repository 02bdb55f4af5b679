"""The answers that `check` gives."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from treepolicy.errors import ExitCode
from treepolicy.language import format_number
from treepolicy.phrasing import counted
from treepolicy.policy import TreePolicy
from treepolicy.policy.arrays import plain

# From worst to best.
Status = Literal["vacuous", "counterexample", "undecided", "proved"]

_HEADLINES: dict[Status, str] = {
    "counterexample": "Counterexample:",
    "undecided": "Undecided.",
    "vacuous": "No observation within the bounds meets the condition, so the claim says nothing.",
    "proved": "Proved for every observation within the bounds.",
}


@dataclass(frozen=True, eq=False)
class Counterexample:
    """The policy takes `action` for `observation`, under `mask` and after the observations `past`.

    `values` is the same observation by feature name, and `given` in words. If it
    `may_be_unreachable`, each of `signals` is within its range, but no episode was found in which
    they have these values together.
    """

    observation: Any
    values: dict[str, float]
    action: Any
    description: str
    given: str = ""
    signals: dict[str, float] = field(default_factory=dict)
    past: tuple[Any, ...] = ()
    mask: tuple[bool, ...] | None = None
    may_be_unreachable: bool = False


@dataclass(frozen=True)
class Verdict:
    """The answer to one claim. `n_programs` counts the linear programs that it took."""

    claim: str
    status: Status
    counterexample: Counterexample | None
    note: str
    n_programs: int

    @property
    def is_kept(self) -> bool:
        return self.status == "proved"

    holds = is_kept  # Its name in the public API.

    @property
    def answer(self) -> str:
        example = self.counterexample.description if self.counterexample else ""
        headline = _HEADLINES[self.status]
        if self.counterexample and self.counterexample.may_be_unreachable:
            headline = "Counterexample, which may be unreachable:"
        return " ".join(filter(None, [headline, example, self.note]))

    def to_dict(self) -> dict[str, Any]:
        example = self.counterexample
        return {
            "claim": self.claim,
            "status": self.status,
            "answer": self.answer,
            "counterexample": example and example.values,
            "action": example and plain(example.action),
            "signals": example and example.signals,
            "past": example and plain(example.past),
            "mask": example and example.mask and list(example.mask),
            "may_be_unreachable": example and example.may_be_unreachable,
            "n_programs": self.n_programs,
        }

    def __str__(self) -> str:
        return f"{self.claim}\n    {self.answer}"


@dataclass(frozen=True)
class Verdicts:
    """The answers to one or more claims. It is true only if every claim is proved.

    `notes` say what the answers do not cover.
    """

    verdicts: tuple[Verdict, ...]
    notes: tuple[str, ...] = ()
    unchecked_limits: tuple[str, ...] = ()
    outside_bounds: dict[str, tuple[float, float]] = field(default_factory=dict, hash=False)
    numbers: str = "float64"

    @classmethod
    def of(
        cls,
        policy: TreePolicy,
        verdicts: tuple[Verdict, ...],
        limits: tuple[str, ...],
        numbers: str,
    ) -> "Verdicts":
        notes = tuple(_not_covered(policy, limits, numbers))
        return cls(verdicts, notes, limits, policy.provenance.outside_bounds, numbers)

    @property
    def requirements_met(self) -> bool | None:
        """None if no claim fails, but one is undecided or there are limits."""
        if self.status in ("vacuous", "counterexample"):
            return False
        return None if self.status == "undecided" or self.unchecked_limits else True

    @property
    def exit_code(self) -> ExitCode:
        """For the claims alone."""
        if self.status == "vacuous":
            return ExitCode.MISTAKE
        return ExitCode.of(None if self.status == "undecided" else bool(self))

    @property
    def status(self) -> Status:
        """The worst among the claims."""
        return min((verdict.status for verdict in self), key=get_args(Status).index)

    @property
    def counterexample(self) -> Counterexample | None:
        """The first, if there is any."""
        return next((verdict.counterexample for verdict in self if verdict.counterexample), None)

    @property
    def n_programs(self) -> int:
        return sum(verdict.n_programs for verdict in self)

    def to_dict(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "numbers": self.numbers,
            "n_programs": self.n_programs,
            "claims": [verdict.to_dict() for verdict in self],
            "requirements_met": self.requirements_met,
            "unchecked_limits": list(self.unchecked_limits),
            "outside_bounds": {name: list(seen) for name, seen in self.outside_bounds.items()},
            "warnings": list(self.notes),
        }

    def __iter__(self) -> Iterator[Verdict]:
        return iter(self.verdicts)

    def __bool__(self) -> bool:
        return all(verdict.holds for verdict in self)

    def __str__(self) -> str:
        lines = [str(verdict) for verdict in self]
        if len(lines) > 1:
            counts = Counter(verdict.status for verdict in self)
            lines.append(", ".join(f"{status}: {count}" for status, count in counts.items()))
        if self.numbers != "float64":
            lines.insert(0, f"In {self.numbers}, with every input and every number rounded to it:")
        return "\n".join([*lines, *self.notes])

    __repr__ = __str__


def _not_covered(policy: TreePolicy, limits: tuple[str, ...], numbers: str) -> Iterator[str]:
    def span(ends: tuple[float, float]) -> str:
        return " to ".join(format_number(end, 7) for end in ends)

    declared = {f.name: f", declared {span(f.bounds)}" for f in policy.schema.features}
    if outside := policy.provenance.outside_bounds.items():
        ranges = (f"\n    {name}: seen {span(at)}{declared.get(name, '')}" for name, at in outside)
        yield (
            "Observations were seen outside their declared bounds, so these proofs cover what was "
            f"seen too, and no more. Widen the bounds.{''.join(ranges)}"
        )
    curves = [head.curve.tree for head in policy.schema.actions.heads if head.curve]
    used = {node.op for tree in (*curves, *policy.schema.expressions) for node in tree.walk()}
    functions = " or ".join(name for name in ("tanh", "atan2") if name in used)
    if functions and numbers == "float32":
        yield (
            f"A target's own {functions} may differ from the reference in its last digits, and "
            "these proofs do not cover that."
        )
    if limits:
        yield (
            f"Not checked: {counted(len(limits), 'limit')}. Limits need episodes, "
            "which `treepolicy evaluate` plays."
        )
