"""`Compliance`: whether a policy keeps its requirements, with the proofs and the evidence."""

from dataclasses import dataclass
from typing import Any

from treepolicy.errors import ExitCode
from treepolicy.printing import Cell, TextTable
from treepolicy.verification.proofs.verdicts import Verdict
from treepolicy.verification.requirements.evidence import Evidence


@dataclass(frozen=True)
class Compliance:
    """A claim that a played step broke has a counterexample, whatever its proof says."""

    lines: tuple[str, ...]
    claims: tuple[Verdict, ...]
    limits: tuple[Evidence, ...]

    @property
    def obstacles(self) -> list[str]:
        """Each claim that is not proved, and each limit that is not met."""
        claims = [one.claim for one in self.claims if not one.is_kept]
        limits = [one.limit.text for one in self.limits if not one.is_met]
        return list(dict.fromkeys([*claims, *limits]))

    @property
    def is_met(self) -> bool | None:
        """None if that is undecided, or if there was nothing to check."""
        statuses = {one.status for one in self.claims} | {one.status for one in self.limits}
        if statuses - {"proved", "met", "undecided"}:
            return False
        return None if "undecided" in statuses or not statuses else True

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.of(self.is_met) if self.obstacles else ExitCode.OK

    @property
    def headline(self) -> str:
        if not self.obstacles:
            return "Requirements met." if self.is_met else "There is no claim or limit to check."
        verdict = "UNDECIDED" if self.is_met is None else "NOT met"
        return f"Requirements {verdict}. In the way: " + "; ".join(self.obstacles)

    def to_dict(self) -> dict[str, Any]:
        details = {
            "obstacles": self.obstacles,
            "claims": [verdict.to_dict() for verdict in self.claims],
            "limits": [evidence.to_dict() for evidence in self.limits],
        }
        return {"requirements_met": self.is_met, "requirements": details}

    def table(self, name: str) -> TextTable:
        rows = [(one.claim, "", one.answer, not one.is_kept) for one in self.claims]
        rows += [(one.limit.text, one.scenario, one.answer, not one.is_met) for one in self.limits]
        cells = [
            [Cell(text), Cell(where), Cell(answer, is_notable=fails)]
            for text, where, answer, fails in rows
        ]
        return TextTable(f"{name}: {self.headline}", ["requirement", "scenario", "evidence"], cells)

    def __str__(self) -> str:
        lines = [str(verdict) for verdict in self.claims]
        for text in dict.fromkeys(evidence.limit.text for evidence in self.limits):
            lines.append(text)
            lines += [
                f"    {one.scenario + ': ' if one.scenario else ''}{one.answer}"
                for one in self.limits
                if one.limit.text == text
            ]
        undecided = [one.episodes_needed for one in self.limits if one.status == "undecided"]
        if undecided and self.is_met is None:
            lines.append(f"Deciding would take about {max(undecided):,} episodes.")
        return "\n".join([*lines, self.headline])
