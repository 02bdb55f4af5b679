"""`Compliance`: whether a policy keeps its requirements, with the proofs and the evidence."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from treepolicy.policy import TreePolicy
from treepolicy.policy.single_precision import Numbers
from treepolicy.rollouts.episodes import Episodes
from treepolicy.rollouts.summaries import Cell, Table
from treepolicy.verification.proofs.proving import prove
from treepolicy.verification.proofs.verdicts import Verdict
from treepolicy.verification.requirements.evidence import Evidence
from treepolicy.verification.requirements.reading import Requirements, read_requirements

_UNPROVABLE = "Not proved: only rules can be."


@dataclass(frozen=True)
class Compliance:
    """`unprovable` holds the claims on a player that has no rules to prove them from."""

    lines: tuple[str, ...]
    claims: tuple[Verdict, ...]
    limits: tuple[Evidence, ...]
    unprovable: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        requirements: Requirements,
        policy: TreePolicy | None,
        played: Mapping[str, Episodes],
        numbers: Numbers = "float64",
    ) -> Self:
        """`played` holds the episodes of each scenario, by name."""
        evidence = tuple(
            Evidence.of(limit, episodes.by_measure[limit.measure], episodes.seeds, scenario)
            for limit in requirements.limits
            for scenario, episodes in played.items()
        )
        if policy is None:
            return cls(requirements.lines, (), evidence, tuple(c.text for c in requirements.claims))
        # Read again, since this policy may encode the observation in a way of its own.
        claims = read_requirements(policy.schema, recorded=requirements.lines).claims
        verdicts = tuple(prove(policy, claim, numbers=numbers) for claim in claims)
        return cls(requirements.lines, verdicts, evidence)

    @property
    def obstacles(self) -> list[str]:
        """Each claim that is not proved, and each limit that is not met."""
        claims = [one.claim for one in self.claims if not one.is_kept]
        limits = [one.limit.text for one in self.limits if not one.is_met]
        return list(dict.fromkeys([*claims, *self.unprovable, *limits]))

    @property
    def is_met(self) -> bool:
        return not self.obstacles

    @property
    def headline(self) -> str:
        if self.is_met:
            return "Requirements met."
        return "Requirements NOT met. In the way: " + "; ".join(self.obstacles)

    def to_dict(self) -> dict[str, Any]:
        details = {
            "obstacles": self.obstacles,
            "claims": [verdict.to_dict() for verdict in self.claims],
            "limits": [evidence.to_dict() for evidence in self.limits],
        }
        return {"requirements_met": self.is_met, "requirements": details}

    def table(self, name: str) -> Table:
        rows = [(one.claim, "", one.answer, one.claim in self.obstacles) for one in self.claims]
        rows += [(claim, "", _UNPROVABLE, True) for claim in self.unprovable]
        rows += [(one.limit.text, one.scenario, one.answer, not one.is_met) for one in self.limits]
        cells = [
            [Cell(text), Cell(where), Cell(answer, is_notable=fails)]
            for text, where, answer, fails in rows
        ]
        return Table(f"{name}: {self.headline}", ["requirement", "scenario", "evidence"], cells)

    def __str__(self) -> str:
        lines = [str(verdict) for verdict in self.claims]
        lines += [f"{claim}\n    {_UNPROVABLE}" for claim in self.unprovable]
        for text in dict.fromkeys(evidence.limit.text for evidence in self.limits):
            lines.append(text)
            lines += [
                f"    {one.scenario + ': ' if one.scenario else ''}{one.answer}"
                for one in self.limits
                if one.limit.text == text
            ]
        return "\n".join([*lines, self.headline])
