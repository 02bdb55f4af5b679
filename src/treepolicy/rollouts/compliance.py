"""`Compliance`: whether a policy keeps its requirements, with the proofs and the evidence."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from treepolicy.errors import ExitCode
from treepolicy.phrasing import counted
from treepolicy.policy import TreePolicy
from treepolicy.rollouts.episodes import Episodes
from treepolicy.rollouts.summaries import Cell, Table
from treepolicy.verification.proofs.breaches import breaches
from treepolicy.verification.proofs.proving import prove
from treepolicy.verification.proofs.verdicts import Verdict
from treepolicy.verification.requirements.evidence import Evidence
from treepolicy.verification.requirements.reading import Requirements, read_requirements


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

    def table(self, name: str) -> Table:
        rows = [(one.claim, "", one.answer, not one.is_kept) for one in self.claims]
        rows += [(one.limit.text, one.scenario, one.answer, not one.is_met) for one in self.limits]
        cells = [
            [Cell(text), Cell(where), Cell(answer, is_notable=fails)]
            for text, where, answer, fails in rows
        ]
        return Table(f"{name}: {self.headline}", ["requirement", "scenario", "evidence"], cells)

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


class Audit:
    """Holds one player to its requirements, as its episodes come in."""

    def __init__(self, requirements: Requirements, policy: TreePolicy | None, numbers: str) -> None:
        self._requirements, self._numbers = requirements, numbers
        self._claims = requirements.claims
        if policy is not None and self._claims:
            # Read again, since this policy may encode the observation in a way of its own.
            self._claims = read_requirements(policy.schema, recorded=requirements.lines).claims
        self._played: dict[str, list[Episodes]] = {}
        self._n_steps, self._n_broken = 0, np.zeros(len(self._claims), np.int64)
        self._first_breaches: dict[int, str] = {}

    def add(self, scenario: str, episodes: Episodes) -> None:
        """If there are claims, the episodes come with their steps."""
        self._played.setdefault(scenario, []).append(episodes.without_steps())
        self._n_steps += episodes.steps
        inputs, lengths = None, episodes.lengths
        for place, claim in enumerate(self._claims):
            inputs = claim.schema.flatten_batch(episodes.observations) if inputs is None else inputs
            broken = breaches(
                claim, inputs, episodes.actions, lengths, episodes.masks, self._numbers
            )
            self._n_broken[place] += broken.sum()
            if broken.any() and place not in self._first_breaches:
                episode = np.searchsorted(lengths.cumsum(), broken.argmax(), "right")
                self._first_breaches[place] = (
                    f"step {broken.argmax() - lengths[:episode].sum()} of the episode with seed "
                    f"{episodes.seeds[episode]}{f' ({scenario})' if scenario else ''}"
                )

    def evidence(self) -> tuple[Evidence, ...]:
        played: Mapping[str, Episodes] = {k: Episodes.join(v) for k, v in self._played.items()}
        return tuple(
            Evidence.of(limit, episodes.by_measure[limit.measure], episodes.seeds, scenario)
            for limit in self._requirements.limits
            for scenario, episodes in played.items()
        )

    def compliance(self, policy: TreePolicy | None) -> Compliance:
        """`policy` records what it saw, and is proved for that too."""
        verdicts, steps = [], counted(self._n_steps, "step")
        for place, claim in enumerate(self._claims):
            note = f"Only rules can be proved. It held in the {steps} played."
            verdict = Verdict(claim.text, "undecided", None, note, 0)
            if policy is not None:
                verdict = prove(policy, claim, numbers=self._numbers)
            if first := self._first_breaches.get(place):
                note = (
                    f"Broken in {self._n_broken[place]:,} of the {steps} played, first at {first}."
                )
                verdict = dataclasses.replace(verdict, status="counterexample", note=note)
            verdicts.append(verdict)
        return Compliance(self._requirements.lines, tuple(verdicts), self.evidence())
