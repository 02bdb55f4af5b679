"""The report: the evidence for one policy, on one page."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.figure import Figure

from treepolicy.analysis.verdicts import Verdicts
from treepolicy.evaluation.comparison import Comparison
from treepolicy.evaluation.evaluation import Evaluation
from treepolicy.evaluation.summaries import Cell, Estimate, Table
from treepolicy.evaluation.trace import Trace
from treepolicy.exporters.picture import to_svg
from treepolicy.graph import Provenance
from treepolicy.graph.rules import format_rules
from treepolicy.graph.storage import to_json
from treepolicy.phrasing import counted
from treepolicy.resources import versions
from treepolicy.views.features import features_by_influence
from treepolicy.views.leaves import policy_and_leaves
from treepolicy.views.pages import Page, data_url, render
from treepolicy.views.style import figure_bytes

MAX_FEATURE_ROWS = 48


class _Plot(NamedTuple):
    url: str
    width: int
    caption: str


def report_page(
    comparison: Comparison, *, claims: Verdicts | None, commands: Sequence[str]
) -> Page:
    """The first of `comparison` is the policy, and the others are its baselines."""
    evaluation = comparison[0]
    trace = evaluation.trace()
    policy, _ = policy_and_leaves(trace, "a report")
    mean, interval = Estimate.of(evaluation.returns).texts()
    html = render(
        "report.html",
        evaluation=evaluation,
        policy=policy,
        mean=mean,
        interval=interval,
        rules=format_rules(policy, header=False),
        picture=to_svg(policy),
        results=comparison.tables(),
        distribution=_plot(comparison.plot(), ""),
        claims=claims,
        plots=_behaviour(evaluation),
        features=_features(trace),
        provenance=_provenance(evaluation.made, policy.rules_hash),
        played_on=_setting(policy.provenance.env or evaluation.env, policy.provenance),
        commands=commands,
        policy_url=data_url(to_json(policy).encode(), "application/json"),
        versions=_listed(versions("gymnasium", "numpy")),
    )
    episodes = counted(len(evaluation.seeds), "episode")
    summary = f"the report on {evaluation.name}, mean return {mean} over {episodes}"
    check = None if claims is None else claims.to_dict()
    return Page(html, summary, comparison.to_dict() | {"check": check})


def _plot(figure: Figure, caption: str) -> _Plot:
    url = data_url(figure_bytes(figure, dpi=160), "image/png")
    return _Plot(url, round(100 * figure.get_figwidth()), caption)


def _behaviour(evaluation: Evaluation) -> list[_Plot]:
    caption = "The worst episode, coloured by the leaf that acted."
    plots = [_plot(evaluation.plot_trajectory(), caption)]
    if len(evaluation.seeds) > 1:
        caption = "A leaf that the worst episodes favour is a place to look for their cause."
        plots.append(_plot(evaluation.plot_leaf_use(), caption))
    if len(features_by_influence(evaluation.trace())) > 1:
        caption = "The rules, seen over two of the features that sway them most."
        plots.append(_plot(evaluation.plot_regions(), caption))
    return plots


def _features(trace: Trace) -> Table:
    """The range of states that the evidence covers."""
    rows = []
    for place in sorted(features_by_influence(trace)[:MAX_FEATURE_ROWS]):
        feature, values = trace.schema.features[place], trace.inputs[:, place]
        ranges = ((values.min(), values.max()), feature.bounds)
        visited, declared = (Cell(f"{low:.4g} to {high:.4g}") for low, high in ranges)
        clamp = "clamped to [{:.4g}, {:.4g}]".format(*feature.clamp) if feature.clamp else ""
        rows.append([Cell(feature.name, clamp), Cell(feature.unit), visited, declared])
    title = "The episodes are evidence only for the states that they visited"
    if len(rows) < len(trace.schema.features):
        title += f" ({len(rows)} of {len(trace.schema.features)} features shown)"
    return Table(title, ["feature", "unit", "visited", "declared"], rows)


def _setting(env: str | None, recorded: Provenance) -> str:
    """An environment with its arguments and time limit; nothing if there is none."""
    kwargs, limit = recorded.env_kwargs, recorded.max_episode_steps
    parts = [env]
    if kwargs is None:
        parts.append("with arguments that a file cannot hold")
    elif kwargs:
        parts.append(f"with {json.dumps(kwargs, ensure_ascii=False)}")
    if limit is not None:
        parts.append(f"for at most {counted(limit, 'step')}")
    return " ".join(filter(None, parts)) if env else ""


def _provenance(made: Provenance, rules_hash: str) -> dict[str, object]:
    facts = {
        "Method": made.method,
        "Made on": _setting(made.env, made) or None,
        "Training seed": made.seed,
        "Teacher": made.teacher,
        "Environment steps": None if made.env_steps is None else f"{made.env_steps:,}",
        "Made with": _listed(made.versions) or None,
        "Hash of the rules": rules_hash,
    }
    return {name: value for name, value in facts.items() if value is not None}


def _listed(packages: dict[str, str]) -> str:
    return ", ".join(f"{name} {version}" for name, version in packages.items())
