"""The replay page. Every path is worked out here; the page's script only shows it."""

import math
from typing import Any

import numpy as np

from treepolicy.exporters.picture import to_svg
from treepolicy.exporters.subgraphs import Subgraph, subgraphs
from treepolicy.language import NodeFormatter
from treepolicy.phrasing import counted
from treepolicy.policy import Floats, MultiActions, TreePolicy
from treepolicy.rollouts.trace import Trace
from treepolicy.views.actuators import actuators
from treepolicy.views.features import definition, features_by_influence, source_values, value_names
from treepolicy.views.leaves import leaf_labels, leaf_shades, policy_and_leaves
from treepolicy.views.pages import Page, data_url, render
from treepolicy.views.video import Video

DIGITS = 4
MAX_FEATURES = 48
MAX_PICTURED_SPLITS = 63

_Path = list[tuple[int, float, int]]


def replay_page(trace: Trace, video: Video, *, env: str, note: str = "") -> Page:
    """`trace` holds one episode, and `video` its frames."""
    policy, leaves = policy_and_leaves(trace, "a replay")
    seed, total = int(trace.episodes.seeds[0]), float(trace.episodes.returns[0])
    parts, features, n_steps = subgraphs(policy), _features(trace), len(trace.rewards)
    paths = [_paths(part, trace.x) for part in parts]
    episode = {
        "routes": [
            {"title": part.title, "path": path, "leaf": reached}
            for part, path, reached in zip(parts, paths, leaves.tolist(), strict=True)
        ],
        "splits": _splits(parts, {node for own in paths for path in own for node, _, _ in path}),
        "leaves": _leaves(policy, set(leaves.ravel().tolist())),
        "features": features,
        "actuators": _actuators(trace),
        "actions": [trace.schema.actions.describe(a, "{:.4g}".format) for a in trace.actions],
        "rewards": trace.rewards.tolist(),
        "frames": [data_url(frame, "image/webp") for frame in video.frames],
        "stride": video.stride,
    }
    html = render(
        "replay.html",
        env=env,
        seed=seed,
        total=total,
        n_steps=n_steps,
        note=note,
        video=video,
        has_signals=bool(policy.schema.signals),
        n_hidden=len(policy.schema.sources) - len(features),
        picture=to_svg(policy, digits=DIGITS, max_splits=MAX_PICTURED_SPLITS),
        episode=episode,
    )
    summary = (
        f"the episode of {env} with seed {seed}, return {total:.5g} in {counted(n_steps, 'step')}"
    )
    if video.problem:
        summary += f". {video.problem}, so the page plots the features"
    return Page(html, summary, {"env": env, "seed": seed, "return": total, "length": n_steps})


def _paths(part: Subgraph, x: Floats) -> list[_Path]:
    """For each step and each split passed: its node, its value as worded, and 1 for `yes`."""
    graph, formatter = part.graph, NodeFormatter(part.policy)

    def answer(split: int, value: float) -> tuple[int, float, int]:
        threshold = graph.thresholds[split]
        # Rounding could put a near tie on its threshold, or beyond it.
        kept = value if math.isclose(value, threshold, rel_tol=1e-3) else _short(value)
        return part.first_node + split, formatter.sign(split) * kept, int(value > threshold)

    def path(row: list[float]) -> _Path:
        passed: list[tuple[int, float]] = []
        graph.leaf_of(row, passed)
        return [answer(split, value) for split, value in passed]

    return list(map(path, x.tolist()))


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
    labels, shades, leaves = leaf_labels(policy), leaf_shades(policy), {}
    for part in subgraphs(policy):
        formatter, graph = NodeFormatter(part.policy, DIGITS), part.graph
        for leaf in range(graph.n_leaves):
            if (number := part.first_leaf + leaf) in visited:
                node, has_equations = graph.n_splits + leaf, graph.leaves.equations[leaf]
                leaves[number] = {
                    "label": labels[number],
                    "colour": shades[number],
                    "node": part.first_node + node,
                    "equations": formatter.leaf(leaf) if has_equations else [],
                    "preferences": part.preferences(leaf),
                    "note": part.policy.notes.get(node, ""),
                    "isGuard": part.is_guard(node),
                }
    return leaves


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
    """Only where the lanes of the leaves do not tell the action: under a mask, or with heads."""
    if trace.masks is None and not isinstance(trace.schema.actions, MultiActions):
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
        for one in actuators(trace)
    ]


def _short(value: float) -> float:
    """Seven digits, or every whole one."""
    return float(f"{value:.7g}" if abs(value) < 1e7 else f"{value:.0f}")
