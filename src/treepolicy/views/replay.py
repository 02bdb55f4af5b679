"""One episode beside the graph. Every path is worked out here; the page's script only shows it."""

import dataclasses
import math
from typing import Any

import numpy as np

from treepolicy.environments.environment import Environment
from treepolicy.environments.task import Task
from treepolicy.exporters.picture import to_svg
from treepolicy.phrasing import counted
from treepolicy.policy import TreePolicy
from treepolicy.policy.printing.subgraphs import Subgraph, subgraphs
from treepolicy.privacy import redact
from treepolicy.rollouts.episodes import Recording
from treepolicy.rollouts.evaluation import Evaluation
from treepolicy.rollouts.evaluator import Evaluator
from treepolicy.rollouts.trace import Trace
from treepolicy.verification.requirements.scenario_env import in_scenarios
from treepolicy.verification.requirements.scenarios import Scenario, scenario_at
from treepolicy.views import steps
from treepolicy.views.pages import Page, data_url, render
from treepolicy.views.video import CLIPS, MAX_LOSSLESS_BYTES, Video, clip, with_video

MAX_FEATURES = 48
MAX_PICTURED_SPLITS = 63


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
    video = Video(MAX_LOSSLESS_BYTES, lossless=True) if suffix in CLIPS else Video()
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
            policy = trace.policy or policy
            video.give_up("This episode cannot be played again from its seed alone")
        if not math.isclose(trace.episodes.mean, lowest):
            note = f"the seed of {note}, but it did not repeat its return of {lowest:.5g}"
        notes.append(note)

    episode, env = _episode(policy, trace), redact(task.environment.name)
    total = trace.episodes.mean
    facts = {"env": env, "seed": seed, "return": total, "length": len(trace.rewards)}
    summary = f"the episode of {env} with seed {seed}, return {total:.5g}"
    summary += f" in {counted(len(trace.rewards), 'step')}"
    if faults := episode["faults"]:
        facts["first_fault"] = first = min(faults)
        summary += f". {faults[first]} is first faulty at step {first}"
    if video.problem:
        summary += f". {video.problem}, so it plots the features"
    if suffix in CLIPS:
        content, (media_type, element) = clip(policy, trace, video, episode, suffix), CLIPS[suffix]
        return Page(element.format(data_url(content, media_type)), summary, facts, clip=content)
    frames = [data_url(frame, "image/webp") for frame in video.frames]
    html = render(
        "replay.html",
        facts=facts,
        notes=filter(None, notes),
        video=video,
        schema=policy.schema,
        picture=to_svg(policy, max_splits=MAX_PICTURED_SPLITS),
        episode=episode | {"frames": frames, "stride": video.stride},
    )
    return Page(html, summary, facts)


def _episode(policy: TreePolicy, trace: Trace) -> dict[str, Any]:
    """There is a route for each graph. At a faulty step its path is empty.

    `lit` has the ids in the picture of the nodes and edges that each step passed, in order.
    """
    schema, is_faulty = trace.schema, steps.is_faulty(trace)
    reached, labels, colours = steps.leaves_taken(trace)
    leaves = {n: {"label": labels[n], "colour": colours[n]} for n in np.unique(reached).tolist()}
    routes, splits, lit = [], {}, [list[str]() for _ in trace.rewards]
    for part, own in zip(subgraphs(policy), reached.tolist(), strict=True):
        paths: list[list[tuple[int, float, int]]] = [[] for _ in own]
        for step in np.flatnonzero(~is_faulty).tolist():
            leaf = part.graph.leaf_of(trace.x[step].tolist(), passed := list[tuple[int, float]]())
            paths[step] = [_answer(part, split, value) for split, value in passed]
            for node, _, is_yes in paths[step]:
                lit[step] += [f"node-{node}", f"edge-{node}-{'yes' if is_yes else 'no'}"]
            lit[step].append(f"node-{part.first_node + part.graph.n_splits + leaf}")
        for node in {node for path in paths for node, _, _ in path}:
            splits[node] = _split(part, node - part.first_node)
        for number in set(own) - {len(labels) - 1}:
            leaves[number] |= _leaf(part, number - part.first_leaf)
        routes.append({"title": part.title, "path": paths, "leaf": own})

    faulty = [*(feature.name for feature in schema.features), "A computed value"]
    faults = enumerate([] if trace.faults is None else trace.faults.tolist())
    observed, actuators = steps.sources(trace), steps.actuators(schema, trace.actions, trace.masks)
    if schema.actions.is_choice.tolist() == [True] and trace.masks is None and not is_faulty.any():
        actuators = []  # The lanes of the leaves tell the action.
    return {
        "routes": routes,
        "lit": lit,
        "splits": splits,
        "leaves": leaves,
        "faults": {step: faulty[place] for step, place in faults if place >= 0},
        "features": [
            _series(observed[p]) for p in sorted(steps.by_influence(trace)[:MAX_FEATURES])
        ],
        "actuators": list(map(_series, actuators)),
        "actions": [schema.actions.describe(action, "{:.4g}".format) for action in trace.actions],
        "rewards": trace.rewards.tolist(),
    }


def _answer(part: Subgraph, split: int, value: float) -> tuple[int, float, int]:
    """Its node, its value as it is worded, and 1 for `yes`."""
    threshold = part.graph.thresholds[split]
    # Rounding could put a near tie on its threshold, or beyond it.
    kept = value if math.isclose(value, threshold, rel_tol=1e-3) else _short(value) or 0.0
    return part.first_node + split, part.formatter.sign(split) * kept, int(value > threshold)


def _split(part: Subgraph, split: int) -> dict[str, Any]:
    return _note(part, split) | {
        "question": part.formatter.question(split),
        "threshold": part.formatter.sign(split) * part.graph.thresholds.item(split),
        "yesIsAbove": part.formatter.sign(split) > 0,
        "isYesOrNo": part.formatter.is_yes_or_no(split),
    }


def _leaf(part: Subgraph, leaf: int) -> dict[str, Any]:
    preferences = part.preferences(leaf)
    texts = {
        "preferences": preferences,
        "equations": [] if preferences else part.formatter.leaf(leaf),
    }
    return _note(part, part.graph.n_splits + leaf) | texts


def _note(part: Subgraph, node: int) -> dict[str, Any]:
    return {"note": part.policy.notes.get(node, ""), "isGuard": part.is_guard(node)}


def _series(series: steps.Series) -> dict[str, Any]:
    allowed = series.allowed
    return series._asdict() | {
        "values": list(map(_short, series.values)),
        "allowed": None if allowed is None else [np.flatnonzero(row).tolist() for row in allowed],
    }


def _short(value: float) -> float | None:
    """Seven digits, or every whole one. JSON has no NaN."""
    if not math.isfinite(value):
        return None
    return float(f"{value:.7g}" if abs(value) < 1e7 else f"{value:.0f}")
