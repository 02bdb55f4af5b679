"""The report's first screen: one finding for each question that a reviewer starts with."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

from treepolicy.phrasing import counted
from treepolicy.policy import TreePolicy
from treepolicy.rollouts.comparison import Comparison
from treepolicy.rollouts.compliance import Compliance
from treepolicy.rollouts.evaluation import Evaluation
from treepolicy.rollouts.statistics import Estimate
from treepolicy.rollouts.stress import Stress
from treepolicy.verification.proofs.verdicts import Verdict, Verdicts
from treepolicy.verification.requirements.evidence import HEADLINES, IS_MET, Evidence
from treepolicy.verification.requirements.limits import Limit

Tone = Literal["good", "bad", "unsure", "plain"]

MAX_NAMED = 3

# By a claim's or a limit's status. Only what was shown is good.
TONES: dict[str, Tone] = {
    "proved": "good",
    "met": "good",
    "counterexample": "bad",
    "broken": "bad",
    "undecided": "unsure",
    "vacuous": "unsure",
}


class Finding(NamedTuple):
    """`section` is the id of the part of the page that holds its evidence."""

    topic: str
    answer: str
    detail: str
    section: str
    tone: Tone = "plain"


def findings(
    policy: TreePolicy,
    comparison: Comparison,
    claims: Verdicts | None,
    stress: Stress | None = None,
) -> list[Finding]:
    ours = comparison[0]
    return [
        *([] if ours.compliance is None else [_requirements(ours, ours.compliance, stress)]),
        *([] if stress is None else [_stress(stress)]),
        *([] if claims is None else [_claims(claims, is_masked=policy.schema.masked)]),
        _return(ours),
        *(_against(comparison, place) for place in range(1, len(comparison))),
        _size(policy),
    ]


def is_met(compliance: Compliance, stress: Stress | None) -> bool | None:
    """An episode that `stress` finds counts as one of the test's does."""
    return False if stress is not None and stress.requirements_met is False else compliance.is_met


def _requirements(ours: Evaluation, compliance: Compliance, stress: Stress | None) -> Finding:
    if not (compliance.claims or compliance.limits):
        detail = "There is no claim and no limit, so nothing was checked."
        return Finding("Requirements", "None stated", detail, "requirements")
    (status,) = (one for one, met in IS_MET.items() if met is is_met(compliance, stress))
    nearest = _nearest(compliance)
    lines = [_shortfall(nearest[one]) if one in nearest else one for one in compliance.obstacles]
    if compliance.is_met:
        where = f" in each of {len(ours.scenarios)} scenarios" * (len(ours.scenarios) > 1)
        proved, kept = counted(len(compliance.claims), "claim"), counted(len(nearest), "limit")
        lines = [f"{proved} proved, and {kept} kept{where} in the test episodes."]
        lines += ["Under stress, a requirement breaks."] * (status == "broken")
    return Finding(
        "Requirements", HEADLINES[status], _first_few(lines), "requirements", TONES[status]
    )


def _judged(evidence: Evidence) -> float:
    """The value that the limit is about."""
    return evidence.mean if evidence.limit.over == "mean" else evidence.worst


def _excess(evidence: Evidence) -> float:
    return float(evidence.limit.shortfall([_judged(evidence)])[0])


def _nearest(compliance: Compliance) -> dict[str, Evidence]:
    """For each limit, the scenario that does worst by it."""
    ranks = {"met": 0, "undecided": 1, "broken": 2}
    ordered = sorted(compliance.limits, key=lambda one: (ranks[one.status], _excess(one)))
    return {one.limit.text: one for one in ordered}


def _shortfall(evidence: Evidence) -> str:
    limit, where = evidence.limit, f" with {evidence.scenario}" * bool(evidence.scenario)
    if evidence.status == "undecided":
        return f"{limit.text}: undecided{where}, {evidence.bound}."
    episodes = f"{evidence.n_broken:,} of {evidence.n_episodes:,} episodes, at worst"
    found = (
        f"{'the mean is' if limit.over == 'mean' else episodes} {limit.written(_judged(evidence))}"
    )
    return f"{limit.text}: broken{where} by {_excess(evidence):.4g} ({found})."


def _stress(stress: Stress) -> Finding:
    if stress.requirements_met is False:
        return Finding("Stress", "Breach found", stress.headline, "stress", "bad")
    return Finding("Stress", "No breach found", stress.headline, "stress")


def _claims(claims: Verdicts, *, is_masked: bool) -> Finding:
    open_ones = [f"{_status(one)}: {one.claim}" for one in claims if one.status != "proved"]
    total = len(claims.verdicts)
    detail = _first_few(open_ones) or "For every observation within the declared bounds."
    if is_masked:
        detail += "\nA proof covers each mask that allows some action which keeps the claim."
    if outside := ", ".join(claims.outside_bounds):
        detail += f"\nSeen outside their bounds, and covered only as far as seen: {outside}."
    answer = f"{total - len(open_ones)} of {total} proved"
    return Finding("Claims", answer, detail, "claims", TONES[claims.status])


def _first_few(lines: list[str]) -> str:
    return "\n".join(lines[:MAX_NAMED] + ["and more"] * (len(lines) > MAX_NAMED))


def _status(verdict: Verdict) -> str:
    is_unsure = verdict.counterexample is not None and verdict.counterexample.may_be_unreachable
    return verdict.status + ", which may be unreachable" * is_unsure


def _return(ours: Evaluation) -> Finding:
    detail = (
        f"The mean of {len(ours.seeds):,} episodes{' in each scenario' * bool(ours.scenarios)}. "
        f"The worst gave {ours.episode_values['return'].min():.5g}, with seed {ours.worst_seed}."
    )
    if len(ours.seeds) == 1:
        detail = f"One episode, with seed {ours.worst_seed}, which gives no interval."
    return Finding("Return", Estimate.of(ours.returns).in_words(), detail, "results")


def _against(comparison: Comparison, place: int) -> Finding:
    ours, baseline, gain = comparison[0], comparison[place], comparison.difference(place)
    word = "Too few episodes to tell" if math.isnan(gain.low) else "No clear difference"
    tone: Tone = "unsure"
    if gain.excludes_zero:
        word, tone = ("Higher", "good") if gain.mean > 0 else ("Lower", "bad")
    answer = f"{word}: {gain.in_words(sign='+')}"
    if (ours.returns == baseline.returns).all():
        answer, tone = "The same return in every episode", "plain"
    same = "the same episodes" if comparison.is_paired else "other episodes, which no seed fixes,"
    detail = f"Its return on {same} is {Estimate.of(baseline.returns).in_words()}."
    if baseline.compliance is not None:
        detail = "\n".join([detail, *_on_the_limits(ours, baseline, baseline.compliance)])
    return Finding(f"Against {baseline.name}", answer, detail, "results", tone)


def _on_the_limits(ours: Evaluation, baseline: Evaluation, theirs: Compliance) -> Iterator[str]:
    nearest = _nearest(theirs)
    if broken := [_shortfall(one) for one in nearest.values() if one.status == "broken"]:
        yield f"It does not meet every limit. {_first_few(broken)}"
    elif nearest:
        is_shown = all(one.is_met for one in nearest.values())
        yield "It meets the limits." if is_shown else "Whether it meets the limits is undecided."
    for limit in (one.limit for one in nearest.values()):
        own, other = (_on_shared_episodes(limit, one) for one in (ours, baseline))
        if _excess(own) > _excess(other):
            values = " against ".join(limit.written(_judged(one)) for one in (own, other))
            yield f"The policy does worse than it on {limit.text}: {values}."


def _on_shared_episodes(limit: Limit, evaluation: Evaluation) -> Evidence:
    """In its worst scenario, and without the further episodes that only the policy played."""
    played = evaluation.scenarios.values() or [evaluation]
    each = (Evidence.of(limit, one.measures[limit.measure], one.seeds) for one in played)
    return max(each, key=_excess)


def _size(policy: TreePolicy) -> Finding:
    answer = f"{counted(policy.n_terms, 'term')}, {counted(policy.n_splits, 'split')}"
    asked = f"A step passes {policy.mean_path_length or 0:.1f} splits on average."
    term = "A term is a non-zero weight" + ", or a name in a signal" * bool(policy.schema.signals)
    return Finding("Size", answer, f"{term}. {asked}", "rules")
