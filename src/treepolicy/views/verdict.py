"""The report's first screen: one finding for each question that a reviewer starts with."""

import math
from typing import Literal, NamedTuple

from treepolicy.phrasing import counted
from treepolicy.policy import TreePolicy
from treepolicy.rollouts.comparison import Comparison
from treepolicy.rollouts.compliance import Compliance
from treepolicy.rollouts.evaluation import Evaluation
from treepolicy.rollouts.summaries import Estimate
from treepolicy.verification.proofs.verdicts import Status, Verdict, Verdicts

Tone = Literal["good", "bad", "unsure", "plain"]

MAX_NAMED_CLAIMS = 3

TONES: dict[Status, Tone] = {
    "proved": "good",
    "counterexample": "bad",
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


def findings(policy: TreePolicy, comparison: Comparison, claims: Verdicts | None) -> list[Finding]:
    ours, *baselines = comparison
    return [
        *([] if ours.compliance is None else [_requirements(ours.compliance, len(ours.scenarios))]),
        *([] if claims is None else [_claims(claims, is_masked=policy.schema.masked)]),
        _return(ours),
        *(_against(ours, baseline) for baseline in baselines),
        _size(policy),
    ]


def _requirements(compliance: Compliance, n_scenarios: int) -> Finding:
    if not compliance.is_met:
        detail = "\n".join(f"In the way: {obstacle}" for obstacle in compliance.obstacles)
        return Finding("Requirements", "Not met", detail, "requirements", "bad")
    n_limits = len({evidence.limit for evidence in compliance.limits})
    where = f" in each of {n_scenarios} scenarios" if n_scenarios > 1 else ""
    proved = counted(len(compliance.claims), "claim")
    detail = f"{proved} proved, and {counted(n_limits, 'limit')} kept{where}."
    return Finding("Requirements", "Met", detail, "requirements", "good")


def _claims(claims: Verdicts, *, is_masked: bool) -> Finding:
    open_ones = [f"{_status(verdict)}: {verdict.claim}" for verdict in claims if not verdict.holds]
    total = len(claims.verdicts)
    named = open_ones[:MAX_NAMED_CLAIMS] + ["and more"] * (len(open_ones) > MAX_NAMED_CLAIMS)
    detail = "\n".join(named) or "For every observation within the declared bounds."
    if is_masked:
        detail += "\nA proof covers each mask that allows some action which keeps the claim."
    if claims.outside_bounds:
        detail += (
            f"\nSeen outside the bounds, where no proof holds: {', '.join(claims.outside_bounds)}."
        )
    answer = f"{total - len(open_ones)} of {total} proved"
    return Finding("Claims", answer, detail, "claims", TONES[claims.status])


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


def _against(ours: Evaluation, baseline: Evaluation) -> Finding:
    differences = ours.returns - baseline.returns
    gain = Estimate.of(differences)
    word = "Too few episodes to tell" if math.isnan(gain.low) else "No clear difference"
    tone: Tone = "unsure"
    if gain.excludes_zero:
        word, tone = ("Higher", "good") if gain.mean > 0 else ("Lower", "bad")
    answer = f"{word}: {gain.in_words(sign='+')}"
    if not differences.any():
        answer, tone = "The same return in every episode", "plain"
    detail = f"Its return on the same episodes is {Estimate.of(baseline.returns).in_words()}."
    return Finding(f"Against {baseline.name}", answer, detail, "results", tone)


def _size(policy: TreePolicy) -> Finding:
    answer = f"{counted(policy.n_terms, 'term')}, {counted(policy.n_splits, 'split')}"
    asked = f"A step passes {policy.mean_path_length or 0:.1f} splits on average."
    term = "A term is a non-zero weight" + ", or a name in a signal" * bool(policy.schema.signals)
    return Finding("Size", answer, f"{term}. {asked}", "rules")
