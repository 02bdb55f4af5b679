"""The replay page. Every path is worked out here; the page's script only shows it."""

import math
from typing import Any

import numpy as np

from treepolicy.evaluation.trace import Trace
from treepolicy.exporters.picture import to_svg
from treepolicy.graph import TreePolicy
from treepolicy.graph.rules import NodeFormatter
from treepolicy.phrasing import counted
from treepolicy.views.features import features_by_influence
from treepolicy.views.leaves import leaf_labels, leaf_shades, policy_and_leaves
from treepolicy.views.pages import Page, data_url, render
from treepolicy.views.video import Video

DIGITS = 4
MAX_FEATURES = 48
MAX_PICTURED_SPLITS = 63


def replay_page(trace: Trace, video: Video, *, env: str, note: str = "") -> Page:
    """`trace` holds one episode, and `video` its frames."""
    policy, leaves = policy_and_leaves(trace, "a replay")
    seed, total = int(trace.episodes.seeds[0]), float(trace.episodes.returns[0])
    paths = _paths(policy, trace)
    features = _features(trace)
    episode = {
        "nSplits": policy.n_splits,
        "splits": _splits(policy, {split for path in paths for split, _, _ in path}),
        "leaves": _leaves(policy, set(leaves.tolist())),
        "features": features,
        "steps": {
            "path": paths,
            "leaf": leaves.tolist(),
            "action": [trace.schema.actions.describe(a, "{:.4g}".format) for a in trace.actions],
            "reward": trace.rewards.tolist(),
        },
        "frames": [data_url(frame, "image/webp") for frame in video.frames],
        "stride": video.stride,
    }
    html = render(
        "replay.html",
        env=env,
        seed=seed,
        total=total,
        n_steps=len(leaves),
        note=note,
        video=video,
        n_hidden=len(policy.schema.features) - len(features),
        picture=to_svg(policy, digits=DIGITS, max_splits=MAX_PICTURED_SPLITS),
        episode=episode,
    )
    steps = counted(len(leaves), "step")
    summary = f"the episode of {env} with seed {seed}, return {total:.5g} in {steps}"
    if video.problem:
        summary += f". {video.problem}, so the page plots the features"
    return Page(html, summary, {"env": env, "seed": seed, "return": total, "length": len(leaves)})


def _paths(policy: TreePolicy, trace: Trace) -> list[list[tuple[int, float, int]]]:
    """For each step and each split passed: the split, its value as worded, and 1 for `yes`."""
    graph, formatter = policy.graph, NodeFormatter(policy)

    def answer(split: int, value: float) -> tuple[int, float, int]:
        threshold = graph.thresholds[split]
        # Rounding could put a near tie on its threshold, or beyond it.
        kept = value if math.isclose(value, threshold, rel_tol=1e-3) else _short(value)
        return split, formatter.sign(split) * kept, int(value > threshold)

    def path(x: list[float]) -> list[tuple[int, float, int]]:
        passed: list[tuple[int, float]] = []
        graph.leaf_of(x, passed)
        return [answer(split, value) for split, value in passed]

    return list(map(path, trace.x.tolist()))


def _splits(policy: TreePolicy, visited: set[int]) -> dict[int, dict[str, Any]]:
    formatter = NodeFormatter(policy, DIGITS)
    return {
        split: {
            "question": formatter.question(split),
            "threshold": formatter.sign(split) * float(policy.graph.thresholds[split]),
            "yesIsAbove": formatter.sign(split) > 0,
            "isYesOrNo": formatter.is_yes_or_no(split),
            "note": policy.notes.get(split, ""),
        }
        for split in visited
    }


def _leaves(policy: TreePolicy, visited: set[int]) -> dict[int, dict[str, Any]]:
    labels, shades = leaf_labels(policy), leaf_shades(policy)
    formatter, equations = NodeFormatter(policy, DIGITS), policy.graph.leaves.equations
    return {
        leaf: {
            "label": labels[leaf],
            "colour": shades[leaf],
            "equations": formatter.leaf(leaf) if equations[leaf] else [],
            "note": policy.notes.get(policy.n_splits + leaf, ""),
        }
        for leaf in visited
    }


def _features(trace: Trace) -> list[dict[str, Any]]:
    features = []
    for place in sorted(features_by_influence(trace)[:MAX_FEATURES]):
        feature, values = trace.schema.features[place], trace.inputs[:, place]
        labels = dict(enumerate(feature.categories, feature.start))
        seen = [int(value) for value in np.unique(values) if value in labels]
        features.append(
            {
                "name": feature.name,
                "unit": feature.unit,
                "values": list(map(_short, values)),
                "categories": {value: labels[value] for value in seen},
            }
        )
    return features


def _short(value: float) -> float:
    """Seven digits, or every whole one."""
    return float(f"{value:.7g}" if abs(value) < 1e7 else f"{value:.0f}")
