"""The report: the evidence for one policy, on one page.

Its first screen has one finding for each question that a reviewer starts with.
"""

import contextlib
import itertools
import math
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from treepolicy.environments.settings import describe_settings
from treepolicy.errors import ExitCode, UnsupportedError
from treepolicy.exporters.picture import to_svg
from treepolicy.phrasing import counted
from treepolicy.policy import Provenance, TreePolicy
from treepolicy.policy.printing import format_rules
from treepolicy.printing import Cell, TextTable
from treepolicy.privacy import redact
from treepolicy.resources import versions
from treepolicy.rollouts.comparison import Comparison
from treepolicy.rollouts.compliance import Compliance
from treepolicy.rollouts.evaluation import Evaluation
from treepolicy.rollouts.statistics import Estimate
from treepolicy.rollouts.stress import Stress
from treepolicy.rollouts.trace import Trace
from treepolicy.verification.proofs.verdicts import Verdict, Verdicts
from treepolicy.verification.requirements.evidence import HEADLINES, IS_MET, Evidence
from treepolicy.verification.requirements.limits import Limit
from treepolicy.views.diff import Diff
from treepolicy.views.pages import Page, data_url, render
from treepolicy.views.reproduction import Downloads, linked_history, phrases
from treepolicy.views.steps import by_influence, source_values
from treepolicy.views.style import figure_bytes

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

MAX_FEATURE_ROWS = 48

# In points, within the margins. At this scale the picture's rules are 7 pt high.
_A4_WIDTH, _A4_HEIGHT, _LEAST_PRINTED_SCALE = 510, 720, 0.64
_PRINTED_CUTS = (15, 10, 7, 5, 3, 1)
# As in 13.600000000000001.
_ROUNDING_ERROR = re.compile(r"(?<![\w.])(?=[\d.]{17})\d+\.\d*(0{9}|9{9})\d\d?\b")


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
    each = (Evidence.of(limit, limit.values(one.measures), one.seeds) for one in played)
    return max(each, key=_excess)


def _size(policy: TreePolicy) -> Finding:
    answer = f"{counted(policy.n_terms, 'term')}, {counted(policy.n_splits, 'split')}"
    asked = f"A step passes {policy.mean_path_length or 0:.1f} splits on average."
    term = "A term is a non-zero weight" + ", or a name in a signal" * bool(policy.schema.signals)
    return Finding("Size", answer, f"{term}. {asked}", "rules")


@matplotlib.style.context("default")  # The page has a look of its own, also in the dark.
def report_page(
    comparison: Comparison,
    *,
    claims: Verdicts | None,
    stress: Stress | None,
    diffs: Sequence[Diff],
    commands: Sequence[str],
    downloads: Downloads,
) -> Page:
    """The first of `comparison` is the policy, and the others are its baselines.

    `commands` make the page again from `downloads`.
    """
    evaluation = comparison[0]
    policy, compliance = evaluation.policy, evaluation.compliance
    assert policy is not None
    made, origin = evaluation.made.redacted(), policy.provenance.redacted()
    picture, exact = to_svg(policy), format_rules(policy, header=False)
    rules = _ROUNDING_ERROR.sub(lambda number: f"{float(number[0]):.15g}", exact)
    unzipping = [shlex.join(["python", "-m", "zipfile", "-e", a, "."]) for a in downloads.archives]
    html = render(
        "report.html",
        evaluation=evaluation,
        env=redact(evaluation.env),
        policy=policy,
        findings=findings(policy, comparison, claims, stress),
        tones=TONES,
        rules=rules,
        are_exact=rules == exact,
        picture=picture,
        printed_picture=_printed_picture(policy, picture),
        comparison=comparison,
        compliance=compliance,
        stress=stress,
        stress_tables=stress and list(map(_without_commands, stress.tables())),
        claims=claims,
        diffs=diffs,
        image=_image,
        behaviour=_behaviour(evaluation),
        features=_features(evaluation.trace()),
        least_width=_least_width,
        made=made,
        made_on=made.env and _setting(made.env, made),
        played_on=_setting(origin.env or redact(evaluation.env), origin),
        versions=versions("gymnasium", "numpy"),
        commands=[*unzipping, *commands],
        history=linked_history(origin.commands, downloads.name_of),
        phrases=phrases,
        downloads=downloads,
        data_url=data_url,
    )
    mean, _ = Estimate.of(evaluation.returns).texts()
    episodes = counted(len(evaluation.seeds), "episode")
    summary = f"the report on {evaluation.name}, mean return {mean} over {episodes}"
    if len(downloads.files) > 1:  # The author should know what the page gives away.
        summary += f". It holds copies of {', '.join(downloads.files)}"
    facts = comparison.to_dict() | {"check": None if claims is None else claims.to_dict()}
    facts |= {"diffs": [diff.to_dict() for diff in diffs], "stress": stress and stress.to_dict()}
    if compliance is None or not (compliance.claims or compliance.limits):
        return Page(html, summary, facts)
    facts["requirements_met"] = met = is_met(compliance, stress)
    return Page(html, summary, facts, exit_code=ExitCode.of(met))


def _printed_picture(policy: TreePolicy, whole: str) -> str | None:
    """`whole` if it is legible on A4, or else the largest cut that is; None if none is."""
    cuts = (to_svg(policy, max_splits=n) for n in _PRINTED_CUTS if n < policy.n_splits)
    for svg in itertools.chain([whole], cuts):
        width, height = map(float, re.findall(r'viewBox="\S+ \S+ (\S+) (\S+)"', svg)[0])
        if min(_A4_WIDTH / width, _A4_HEIGHT / height) >= _LEAST_PRINTED_SCALE:
            return svg if svg is whole else svg.replace(' id="', ' id="printed-')
    return None


def _without_commands(table: TextTable) -> TextTable:
    """They stand under it, where they can be copied."""
    kept = [heading != "replay" for heading in table.header]
    rows = [list(itertools.compress(row, kept)) for row in table.rows]
    return TextTable(table.title, list(itertools.compress(table.header, kept)), rows)


def _least_width(table: TextTable) -> int:
    """In characters, with each note under its text. In less room, the page stacks the cells."""
    widths = []
    for column, heading in enumerate(table.header):
        cells = [row[column] for row in table.rows]
        texts = (heading.replace(":", ": "), *(cell.text for cell in cells))
        words = (word for text in texts for word in text.split())
        longest = max(map(len, words), default=0)
        notes = max((0.75 * len(note) for cell in cells for note in cell.notes), default=0)
        widths.append(max(longest, notes) + 2)
    return round(sum(widths))


def _image(figure: Figure) -> dict[str, object]:
    """The attributes of its element."""
    url = data_url(figure_bytes(figure, dpi=160), "image/png")
    return {"src": url, "width": round(100 * figure.get_figwidth())}


def _behaviour(evaluation: Evaluation) -> dict[str, Figure]:
    """By caption."""
    plots = {"The worst episode. A colour is the leaf that acted.": evaluation.plot_trajectory()}
    if len(evaluation.seeds) > 1:
        caption = "A leaf that the worst episodes favour is a place to look for their cause."
        plots[caption] = evaluation.plot_leaf_use()
    with contextlib.suppress(UnsupportedError):  # There may be one feature, or no healthy step.
        caption = "The rules, seen over two of the features that sway them most."
        plots[caption] = evaluation.plot_regions()
    return plots


def _features(trace: Trace) -> TextTable:
    """The range of states that the evidence covers."""
    rows, sources, observed = [], trace.schema.sources, source_values(trace)
    for place in sorted(by_influence(trace)[:MAX_FEATURE_ROWS]):
        feature, values = sources[place], observed[:, place]
        values = values[np.isfinite(values)]
        ranges = ((values.min(initial=np.inf), values.max(initial=-np.inf)), feature.bounds)
        visited, declared = (Cell(_range(*ends)) for ends in ranges)
        if feature.categories:
            visited = Cell(counted(len(np.unique(values)), "value"))
            declared = Cell(counted(len(feature.categories), "value"))
        clamp = "clamped to [{:.4g}, {:.4g}]".format(*feature.clamp) if feature.clamp else ""
        rows.append([Cell(feature.label, clamp), visited, declared])
    title = "The episodes are evidence only for the states that they visited"
    if len(rows) < len(sources):
        title += f" ({len(rows)} of {len(sources)} features shown)"
    return TextTable(title, ["feature", "visited", "declared"], rows)


def _range(low: float, high: float) -> str:
    """Four digits, or every whole one."""
    ends = (f"{end:.0f}" if 1e4 <= abs(end) < 1e12 else f"{end:.4g}" for end in (low, high))
    if low > high:
        return "always lost"
    return "any" if (low, high) == (-math.inf, math.inf) else " to ".join(ends)


def _setting(env: str, recorded: Provenance) -> str:
    """An environment with its arguments and time limit."""
    return f"{env} {describe_settings(vars(recorded))}".rstrip()
