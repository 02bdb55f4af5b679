"""One episode beside the graph. Every path is worked out here; the page's script only shows it."""

import dataclasses
import math
from typing import Any

import numpy as np

from treepolicy.environments.environment import Environment
from treepolicy.environments.task import Task
from treepolicy.exporters.picture import to_svg
from treepolicy.exporters.subgraphs import Subgraph, constant_of, subgraphs
from treepolicy.phrasing import counted
from treepolicy.policy import Floats, TreePolicy
from treepolicy.policy.printing import NodeFormatter
from treepolicy.privacy import redact
from treepolicy.rollouts.episodes import Recording
from treepolicy.rollouts.evaluation import Evaluation
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.rollouts.trace import Trace
from treepolicy.verification.requirements.scenario_env import in_scenarios
from treepolicy.verification.requirements.scenarios import Scenario, scenario_at
from treepolicy.views.clips import clip
from treepolicy.views.features import (
    actuators,
    definition,
    faulty_name,
    features_by_influence,
    is_faulty,
    source_values,
    value_names,
)
from treepolicy.views.leaves import leaf_labels, leaf_shades, policy_and_leaves
from treepolicy.views.pages import Page, data_url, render
from treepolicy.views.video import MAX_LOSSLESS_BYTES, Video, with_video

DIGITS = 4
MAX_FEATURES = 48
MAX_PICTURED_SPLITS = 63

_Path = list[tuple[int, float, int]]


_CLIPS = {
    ".gif": ("image/gif", '<img src="{}" style="max-width: 100%" alt="The episode">'),
    ".mp4": ("video/mp4", '<video src="{}" style="max-width: 100%" controls></video>'),
}


def replay_episode(
    policy: TreePolicy,
    task: Task,
    scenario: Scenario,
    seed: int,
    worst_of: Evaluation | None,
    renders: bool,
    suffix: str,
) -> Page:
    """Plays the episode, and gives a page or, by the `suffix`, a clip."""
    video = Video(MAX_LOSSLESS_BYTES, lossless=True) if suffix in _CLIPS else Video()
    varied = played_in = in_scenarios(task, [scenario])
    if renders:
        filmed = Environment(lambda: with_video(varied.environment, video), task.environment.name)
        played_in = dataclasses.replace(varied, environment=filmed)
    else:
        video.give_up("Rendering is switched off")
    with Evaluator(played_in) as evaluator:
        played = evaluator.play(policy, [seed], Recording(visits=True, steps=True))
    policy = played.recorded_in(policy.with_provenance(**task.environment.provenance()))
    trace, notes = Trace.of(played, task.schema, policy), [scenario_at([scenario], seed).name]
    if worst_of is not None:
        lowest, count = worst_of.returns.min(), len(worst_of.seeds)
        note = f"the worst of {count:,} episodes, whose mean return is {worst_of.mean:.5g}"
        if not math.isclose(played.mean, lowest):
            trace = worst_of.trace(seed)
            video.give_up("This episode cannot be played again from its seed alone")
        if not math.isclose(trace.episodes.mean, lowest):
            note = f"the seed of {note}, but it did not repeat its return of {lowest:.5g}"
        notes.append(note)

    episode, env, total = _episode(trace), redact(task.environment.name), trace.episodes.mean
    facts = {"env": env, "seed": seed, "return": total, "length": len(trace.rewards)}
    steps = counted(len(trace.rewards), "step")
    summary = f"the episode of {env} with seed {seed}, return {total:.5g} in {steps}"
    if faults := episode["faults"]:
        facts["first_fault"] = first = min(faults)
        summary += f". {faults[first]} is first faulty at step {first}"
    if video.problem:
        summary += f". {video.problem}, so it plots the features"
    if suffix in _CLIPS:
        texts = [
            f"step {step}   {action}"
            + f"   fallback: {faults.get(step)} is faulty" * (step in faults)
            for step, action in enumerate(episode["actions"])
        ]
        content = clip(trace, video, episode["lit"], texts, suffix)
        media_type, element = _CLIPS[suffix]
        return Page(element.format(data_url(content, media_type)), summary, facts, clip=content)
    frames = [data_url(frame, "image/webp") for frame in video.frames]
    html = render(
        "replay.html",
        facts=facts,
        notes=list(filter(None, notes)),
        video=video,
        has_signals=bool(policy.schema.signals),
        n_hidden=len(policy.schema.sources) - len(episode["features"]),
        picture=to_svg(trace.policy or policy, digits=DIGITS, max_splits=MAX_PICTURED_SPLITS),
        episode=episode | {"frames": frames, "stride": video.stride},
    )
    return Page(html, summary, facts)


def _episode(trace: Trace) -> dict[str, Any]:
    """There is a route for each graph. At a faulty step its path is empty."""
    policy, leaves = policy_and_leaves(trace, "a replay")
    parts, schema = subgraphs(policy), trace.schema
    paths = [_paths(part, trace.x, is_faulty(trace)) for part in parts]
    routes = [
        {"title": part.title, "path": path, "leaf": reached}
        for part, path, reached in zip(parts, paths, leaves.tolist(), strict=True)
    ]
    visited = _leaves(policy, set(leaves.ravel().tolist()))
    return {
        "routes": routes,
        "lit": [_lit(routes, visited, step) for step in range(len(trace.rewards))],
        "splits": _splits(parts, {node for own in paths for path in own for node, _, _ in path}),
        "leaves": visited,
        "faults": {
            step: faulty_name(trace, step) for step in np.flatnonzero(is_faulty(trace)).tolist()
        },
        "features": _features(trace),
        "actuators": _actuators(trace),
        "actions": [schema.actions.describe(action, "{:.4g}".format) for action in trace.actions],
        "rewards": trace.rewards.tolist(),
    }


def _lit(routes: list[dict[str, Any]], leaves: dict[int, Any], step: int) -> tuple[str, ...]:
    """The ids in the picture of the nodes and edges that a step passed, in order."""
    ids = []
    for route in routes:
        for node, _, is_yes in route["path"][step]:
            ids += [f"node-{node}", f"edge-{node}-{'yes' if is_yes else 'no'}"]
        ids.append(f"node-{leaves[route['leaf'][step]]['node']}")
    return tuple(ids)


def _paths(part: Subgraph, x: Floats, faulty: Any) -> list[_Path]:
    """For each step and each split passed: its node, its value as worded, and 1 for `yes`."""
    graph, formatter = part.graph, NodeFormatter(part.policy)

    def answer(split: int, value: float) -> tuple[int, float, int]:
        threshold = graph.thresholds[split]
        # Rounding could put a near tie on its threshold, or beyond it.
        kept = value if math.isclose(value, threshold, rel_tol=1e-3) else _short(value) or 0.0
        return part.first_node + split, formatter.sign(split) * kept, int(value > threshold)

    def path(row: list[float]) -> _Path:
        passed: list[tuple[int, float]] = []
        graph.leaf_of(row, passed)
        return [answer(split, value) for split, value in passed]

    return [[] if skips else path(row) for row, skips in zip(x.tolist(), faulty, strict=True)]


def _splits(parts: list[Subgraph], visited: set[int]) -> dict[int, dict[str, Any]]:
    return {
        part.first_node + split: {
            "question": formatter.question(split),
            "threshold": formatter.sign(split) * float(part.graph.thresholds[split]),
            "yesIsAbove": formatter.sign(split) > 0,
            "isYesOrNo": formatter.is_yes_or_no(split),
            "note": part.policy.notes.get(split, ""),
            "isGuard": part.is_guard(split),
        }
        for part in parts
        for formatter in [NodeFormatter(part.policy, DIGITS)]
        for split in range(part.graph.n_splits)
        if part.first_node + split in visited
    }


def _leaves(policy: TreePolicy, visited: set[int]) -> dict[int, dict[str, Any]]:
    labels, shades = leaf_labels(policy), leaf_shades(policy)
    fallback: dict[str, Any] = {"label": labels[-1], "colour": shades[-1], "node": None}
    leaves = {len(labels) - 1: fallback}
    for part in subgraphs(policy):
        formatter, graph = NodeFormatter(part.policy, DIGITS), part.graph
        for leaf in range(graph.n_leaves):
            if (number := part.first_leaf + leaf) in visited:
                node = graph.n_splits + leaf
                leaves[number] = {
                    "label": labels[number],
                    "colour": shades[number],
                    "node": part.first_node + node,
                    "equations": _equations(part, formatter, leaf),
                    "preferences": part.preferences(leaf),
                    "note": part.policy.notes.get(node, ""),
                    "isGuard": part.is_guard(node),
                }
    return leaves


def _equations(part: Subgraph, formatter: NodeFormatter, leaf: int) -> list[str]:
    """A constant reads as the action that it gives."""
    if part.preferences(leaf):
        return []
    return [
        text
        if one.terms or one.choices
        else f"{one.output.name} = {formatter.number(constant_of(one))}"
        for one, text in zip(part.answers(leaf), formatter.leaf(leaf), strict=True)
    ]


def _features(trace: Trace) -> list[dict[str, Any]]:
    features, observed = [], source_values(trace)
    for place in sorted(features_by_influence(trace)[:MAX_FEATURES]):
        feature, values = trace.schema.sources[place], observed[:, place]
        labels = dict(enumerate(value_names(feature), feature.start))
        seen = [int(value) for value in np.unique(values) if value in labels]
        features.append(
            {
                "name": feature.name,
                "unit": feature.unit,
                "definition": definition(trace.schema, place),
                "values": list(map(_short, values)),
                "categories": {value: labels[value] for value in seen},
            }
        )
    return features


def _actuators(trace: Trace) -> list[dict[str, Any]]:
    """None if the lanes of the leaves tell the action: one choice, without a mask or a fault."""
    is_one_choice = trace.schema.actions.is_choice.tolist() == [True]
    if is_one_choice and trace.masks is None and not is_faulty(trace).any():
        return []
    return [
        {
            "name": one.name,
            "unit": one.unit,
            "values": list(map(_short, one.values)),
            "categories": list(one.choices),
            "allowed": None
            if one.allowed is None
            else [np.flatnonzero(row).tolist() for row in one.allowed],
        }
        for one in actuators(trace.schema, trace.actions, trace.masks)
    ]


def _short(value: float) -> float | None:
    """Seven digits, or every whole one. JSON has no NaN."""
    if not math.isfinite(value):
        return None
    return float(f"{value:.7g}" if abs(value) < 1e7 else f"{value:.0f}")
