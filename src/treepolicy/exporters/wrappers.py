"""Folds a policy's recorded wrappers into it, so that its program meets the plant itself."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from treepolicy.environments.wrappers import split_entry
from treepolicy.errors import UnsupportedError
from treepolicy.language import Source
from treepolicy.language.literals import format_name
from treepolicy.policy import Feature, Floats, Schema, Signal, TreePolicy
from treepolicy.policy.editing import with_scaled_outputs
from treepolicy.policy.features import frame_name, split_frame_name
from treepolicy.policy.signals.scope import signal_scope, spelled
from treepolicy.verification.requirements.reading import read_requirements

_PREFIX = "gymnasium.wrappers."
# These change neither what the policy sees nor what its action does.
_WITHOUT_EFFECT = """
    Autoreset ClipReward HumanRendering NormalizeReward OrderEnforcing PassiveEnvChecker
    RecordEpisodeStatistics RecordVideo RenderCollection TimeLimit TransformReward
"""
_OF_OBSERVATIONS = ("FlattenObservation", "RescaleObservation", "ReshapeObservation")
_OF_ACTIONS = ("ClipAction", "RescaleAction")


def without_wrappers(
    policy: TreePolicy, plant: Callable[[], Schema]
) -> tuple[TreePolicy, list[str]]:
    """Also names those that it built in. `plant` gives the schema inside all wrappers."""
    origin = policy.provenance.redacted()
    entries = (name for name, _ in map(split_entry, origin.env_wrapper))
    names = [name for name in entries if name.removeprefix(_PREFIX) not in _WITHOUT_EFFECT.split()]
    for name in names:
        if name not in [_PREFIX + known for known in (*_OF_OBSERVATIONS, *_OF_ACTIONS)]:
            raise _refusal(name, "it may change observations or actions in any way")
    names = [name.removeprefix(_PREFIX) for name in names]

    if names:  # A scenario names the sensors and actuators outside the wrappers.
        lines = Source("\n".join(policy.provenance.requirements), "Its requirements").statements()
        kept = (line.as_one_line() for line in lines if line.keyword != "vary")
        policy = policy.with_provenance(requirements=tuple(kept))
    if (origin.frame_stack or 1) > 1:
        policy = _with_own_frames(policy)
        names.append(f"A stack of {origin.frame_stack} frames")
    if of_observations := [name for name in names if name in _OF_OBSERVATIONS]:
        policy = _with_plant_observations(policy, plant(), of_observations)
    if of_actions := [name for name in names if name in _OF_ACTIONS]:
        if len(set(of_actions)) > 1:
            raise _refusal("ClipAction", "it is combined with RescaleAction")
        policy = _with_plant_actions(policy, plant(), is_rescaled="RescaleAction" in of_actions)
    return policy.with_provenance(env_wrapper=(), frame_stack=None), names


def _with_own_frames(policy: TreePolicy) -> TreePolicy:
    """Each earlier frame becomes a signal, which is 0 before the episode's start."""
    schema, signals = policy.schema, []
    latest = tuple(f for f in schema.features if not split_frame_name(f.name)[1])
    n_frames = policy.provenance.frame_stack or 1
    if len(latest) * n_frames != len(schema.features) or schema.undecoded.categories:
        reason = "only frames of numbers with their usual names, as in speed[-1], can be kept"
        raise _refusal("--frame-stack", reason, "--frame-stack 1")
    by_name, steps = {f.name: f for f in schema.features}, f"integral(1, 0, {n_frames})"
    for age in range(1, n_frames):
        for feature in latest:
            text = f"delay({format_name(feature.name)}, {age}) * ({steps} > {age})"
            signals.append(_signal(by_name[frame_name(feature.name, age)], text))
    # Those signals are no float32 features, so what is compared with them needs every digit.
    exact = signal_scope([replace(f, dtype=None) for f in schema.features], schema.actions)
    signals += spelled(schema.signals, schema.expressions, exact)
    parts = tuple(replace(p, shape=p.shape[1:]) for p in schema.parts)
    return policy.with_schema(replace(schema, features=latest, parts=parts, signals=tuple(signals)))


def _with_plant_observations(policy: TreePolicy, plant: Schema, names: list[str]) -> TreePolicy:
    """Each rescaled feature becomes a signal."""
    schema, signals = policy.schema, []
    if len(plant.features) != len(schema.features) or plant.undecoded.categories:
        raise _refusal(names[0], "the plant's observation is not one of numbers alone")
    features = schema.features
    if "RescaleObservation" in names:
        raw, declared = (np.transpose([f.bounds for f in one.features]) for one in (plant, schema))
        wanted = _range_of(policy, "RescaleObservation", "obs", raw)
        factors, offsets = (each.tolist() for each in _affine(raw, wanted, "RescaleObservation"))
        ends = np.where(declared == wanted, raw, (declared - offsets) / factors)
        features = tuple(
            replace(own, low=low, high=high, excluded=True, clamp=None)
            for own, low, high in zip(plant.features, *ends.tolist(), strict=True)
        )
        for own, scaled, a, b in zip(features, schema.features, factors, offsets, strict=True):
            signals.append(_signal(scaled, f"{a} * {format_name(own.name)} + {b}"))
    layout = {"container": plant.container, "parts": plant.parts}
    return policy.with_schema(
        replace(schema, features=features, signals=(*signals, *schema.signals), **layout)  # type: ignore[arg-type]
    )


def _with_plant_actions(policy: TreePolicy, plant: Schema, *, is_rescaled: bool) -> TreePolicy:
    schema, own = policy.schema, policy.schema.actions
    raw, declared = np.array(plant.actions.bounds), np.array(own.bounds)
    if not is_rescaled:
        if schema.program.reads_action or own.curve:
            raise _refusal("ClipAction", "the rules rely on the action before it is clipped")
        actions = _bounded(own, declared.clip(*raw) if own.rule == "clip" else raw, "clip")
        fallback = policy.fallback and tuple(np.clip(policy.fallback, *actions.bounds))
        return replace(policy, schema=replace(schema, actions=actions), fallback=fallback)

    required = read_requirements(schema, recorded=policy.provenance.requirements)
    if schema.program.reads_action or required.claims:
        raise _refusal("RescaleAction", "a signal or a claim names the rescaled action")
    if own.curve and own.rule != "tanh":
        raise _refusal("RescaleAction", f"the output rule '{own.rule}' does not scale")
    given = _range_of(policy, "RescaleAction", "action", raw)
    factors, offsets = _affine(given, raw, "RescaleAction")
    ends = np.where(declared == given, raw, factors * declared + offsets)
    actions = _bounded(plant.actions, ends, own.rule)
    # tanh spans the bounds, whichever they are.
    graph, fallback = policy.graph, policy.fallback
    graph = graph if own.rule == "tanh" else with_scaled_outputs(graph, factors, offsets)
    fallback = fallback and tuple((factors * fallback + offsets).clip(*actions.bounds))
    return replace(policy, graph=graph, schema=replace(schema, actions=actions), fallback=fallback)


def _range_of(policy: TreePolicy, name: str, noun: str, raw: Floats) -> Floats:
    """What the outermost such wrapper rescales to. The policy may declare other bounds."""
    arguments = dict(map(split_entry, policy.provenance.env_wrapper))[_PREFIX + name]
    ends = (np.ravel(arguments.get(f"{end}_{noun}", np.nan)) for end in ("min", "max"))
    return np.array([np.broadcast_to(end, len(raw[0])) for end in ends], np.float64)


def _bounded(head: Any, ends: Floats, rule: str | None) -> Any:
    low, high = map(tuple, ends.tolist())
    return replace(head, low=low, high=high, rule=rule)


def _affine(source: Floats, target: Floats, name: str) -> tuple[Floats, Floats]:
    """The factors and offsets that take the bounds `source` to the bounds `target`."""
    is_same = (source == target).all(axis=0)
    source, target = (np.where(is_same, [[0.0], [1.0]], bounds) for bounds in (source, target))
    if not np.isfinite([source, target]).all() or (source[0] == source[1]).any():
        raise _refusal(name, "it rescales a range that is empty or has no end")
    factors = (target[1] - target[0]) / (source[1] - source[0])
    return factors, target[0] - factors * source[0]


def _signal(feature: Feature, text: str) -> Signal:
    text = "clip({}, {}, {})".format(text, *feature.clamp) if feature.clamp else text
    return Signal(feature.name, text, feature.unit)


def _refusal(name: str, reason: str, flag: str = "--env-wrapper with no name") -> Exception:
    return UnsupportedError(
        f"This policy was made with {name}, which cannot be built into the program: {reason}. "
        f"If the program's caller does the same itself, say so: export with {flag}."
    )
