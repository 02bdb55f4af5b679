"""Which of an environment's names, units and best return are still true outside a wrapper.

A copy of the wrapper is tried on made-up observations and rewards: in real states a leg may never
touch the ground, but in these every number varies. The simulator is reset once and never stepped.
"""

import copy
import itertools
import math
import warnings
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from treepolicy.environments.adapter import Env
from treepolicy.environments.description_format import in_frame
from treepolicy.environments.packages import without_mission
from treepolicy.environments.seeds import derived_seeds
from treepolicy.environments.spaces import (
    MAX_ARRAY_SIZE,
    is_declared_as_image,
    members_of,
    schema_of_spaces,
)
from treepolicy.environments.wrappers import FRAME_STACKS, layers_of
from treepolicy.errors import UnsupportedError
from treepolicy.policy import Actions, Feature, Floats, Schema
from treepolicy.policy.features import whole_entry

Wrapper = gym.Wrapper[Any, Any, Any, Any]
Origins = dict[int, tuple[int, str]]

# These may delay, repeat or record, but every number means what it did.
_TRANSPARENT = {
    *("ActionMask", "Adapter", "Autoreset", "DelayObservation", "FreshWorld", "HumanRendering"),
    *("Monitor", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics", "RecordVideo"),
    *("RenderCollection", "StickyAction", "TimeLimit"),
}
_LIBRARIES = ("gymnasium.", "stable_baselines3.", "treepolicy.")
# A picture has some pixel brighter than this, and a grid of codes has no code so large.
_LARGEST_CODE = 31
# Above this, one number is taken to be a function of the other alone.
_LEAST_CORRELATION = 0.95
# Noise or rounding moves a number by less than this share of its spread.
_MOST_NOISE = 0.3
# Two unrelated flags agree this often once in a million million tries.
_STEPS = 40
_STEPS_PER_CHOICE = 5


def plain_schema(env: Env) -> Schema:
    """With default names. What is declared as a small image is looked at, as it may be a grid."""
    space = without_mission(env)
    images = {key: part for key, part in members_of(space).items() if is_declared_as_image(part)}
    is_symbolic = False
    if images and all(math.prod(part.shape or ()) <= MAX_ARRAY_SIZE for part in images.values()):
        seen = env.reset(seed=derived_seeds(0, "first look", 1)[0])[0]
        is_symbolic = all(np.max(seen if k is None else seen[k]) <= _LARGEST_CODE for k in images)
    return schema_of_spaces(space, env.action_space, is_symbolic=is_symbolic)


def through_wrapper(
    wrapper: Wrapper, inner: Schema | None, best_return: float | None
) -> tuple[Schema | None, float | None]:
    """The schema and best return outside the wrapper, from those inside. None is unknown."""
    if isinstance(wrapper, gym.wrappers.NormalizeObservation) and wrapper.update_running_mean:
        warnings.warn(
            "The environment is wrapped in NormalizeObservation, whose statistics go on changing "
            "and are not saved, so a rule's numbers have no fixed meaning. Remove the wrapper: "
            "training standardises observations itself.",
            stacklevel=1,
        )
    if _is_transparent(wrapper):
        return inner, best_return
    if isinstance(wrapper, gym.RewardWrapper):
        return inner, None
    if inner is None:
        return None, best_return
    try:
        outer = plain_schema(wrapper)
    except UnsupportedError:
        return None, None
    outer = replace(outer, step_seconds=inner.step_seconds)
    if isinstance(wrapper, FRAME_STACKS):
        return _stacked(inner, outer), best_return
    unnamed = plain_schema(wrapper.env)
    if isinstance(wrapper, gym.wrappers.NormalizeObservation):
        origins = {place: (place, "scaled") for place in range(len(inner.entries))}
        features = _features(inner, outer, origins if len(origins) == len(outer.entries) else {})
        return replace(outer, features=features, actions=inner.actions), best_return
    if best_return is None and inner.step_seconds is None and inner == unnamed:
        return outer, None
    try:
        seen = _Probe(wrapper, inner.undecoded, outer)
    except Exception as error:  # Anything, since the wrapper is the user's and the data made up.
        return _unverified(wrapper, inner, outer, error), None
    features = _features(inner, outer, _origins(seen.inner_entries, seen.outer_entries))
    if inner.actions != unnamed.actions:
        outer = replace(outer, actions=_actions(inner.actions, outer.actions, seen))
    seconds = inner.step_seconds and inner.step_seconds * seen.inner_steps
    outer = replace(outer, features=features, step_seconds=seconds or None)
    return outer, best_return if seen.keeps_rewards else None


def _stacked(frame: Schema, stack: Schema) -> Schema:
    """Each part of the observation holds its own frames, the oldest first."""
    features: list[Feature] = []
    entries, plain = iter(frame.entries), iter(stack.features)
    for part, frames in zip(frame.parts, stack.parts, strict=True):
        own = list(itertools.islice(entries, math.prod(part.shape)))
        for age in reversed(range(math.prod(frames.shape) // len(own))):
            for group, declared in zip(own, plain, strict=False):
                features += in_frame(group, age, declared)
    return replace(stack, features=tuple(features), actions=frame.actions)


def trusted_metadata(env: Env) -> dict[str, Any]:
    """Of an environment that is in use, so that its wrappers cannot be tried out. Names and units
    are left out, with a warning, where a wrapper may have changed what they mean.
    """
    metadata: dict[str, Any] = {}
    inherited: dict[str, Any] = {}
    for layer in layers_of(env):
        if isinstance(layer, gym.Wrapper) and not _is_transparent(layer):
            for kind, is_kept in zip(("feature", "action"), _seems_to_keep(layer), strict=True):
                if not is_kept and metadata.pop(f"{kind}_names", None) is not None:
                    metadata.pop(f"{kind}_units", None)
                    warnings.warn(
                        f"{type(layer).__name__} may change what the {kind}s mean, so their names "
                        "are left out. Pass env= to have it tried out, or describe=.",
                        stacklevel=1,
                    )
        metadata |= {k: v for k, v in layer.metadata.items() if v is not inherited.get(k)}
        inherited = layer.metadata
    return metadata


def _is_transparent(wrapper: Wrapper) -> bool:
    kind = type(wrapper)
    return kind.__name__ in _TRANSPARENT and kind.__module__.startswith(_LIBRARIES)


def _seems_to_keep(wrapper: Wrapper) -> tuple[bool, bool]:
    """The features, and the actions, as far as its spaces and its class tell."""
    return (
        wrapper.observation_space == wrapper.env.observation_space
        and not isinstance(wrapper, gym.ObservationWrapper),
        wrapper.action_space == wrapper.env.action_space
        and not isinstance(wrapper, gym.ActionWrapper),
    )


def _unverified(wrapper: Wrapper, inner: Schema, outer: Schema, error: Exception) -> Schema:
    """A wrapper that cannot be tried is believed, unless its spaces or its class tell otherwise."""
    keeps_features, keeps_actions = _seems_to_keep(wrapper)
    if keeps_features and not isinstance(wrapper, gym.ActionWrapper):
        warnings.warn(
            f"{type(wrapper).__name__} could not be tried out ({type(error).__name__}), so the "
            "names and units inside it are assumed to hold. If it changes what they mean, give "
            "the right ones with --describe.",
            stacklevel=1,
        )
    actions = inner.actions if keeps_actions else outer.actions
    return replace(inner if keeps_features else outer, actions=actions)


def _features(inner: Schema, outer: Schema, origins: Origins) -> tuple[Feature, ...]:
    features: list[Feature] = []
    for place, own in enumerate(outer.features):
        source, relation = origins.get(place, (0, None))
        group = inner.entries[source]
        whole = whole_entry(group)
        if relation is None or (len(group) == 1 and whole.name == inner.default_names[source]):
            features.append(own)
        elif relation == "scaled":
            features.append(replace(own, name=_scaled_name(whole.name), excluded=whole.excluded))
        elif relation == "equal" and (whole.kind, own.kind) != ("number", "number"):
            features += group
        else:
            features.append(replace(own, name=whole.name, unit=whole.unit, excluded=whole.excluded))
    is_unique = len({feature.name for feature in features}) == len(features)
    return tuple(features) if is_unique else outer.features


def _scaled_name(name: str) -> str:
    return f"scaled_{name.removeprefix('scaled_')}"


def _actions(inner: Actions, outer: Actions, seen: "_Probe") -> Actions:
    if inner.is_composite or outer.is_composite:
        is_kept = inner.fits(outer) and np.array_equal(seen.inner_actions, seen.outer_actions)
        return inner if is_kept else outer
    if inner.is_choice[0] != outer.is_choice[0] or not len(seen.inner_actions):
        return outer
    names, units = list(outer.names), [""] * len(outer.names)
    if inner.is_choice[0]:
        known = {value: name for name, value in inner.places.items()}
        for place, value in enumerate(outer.places.values()):
            passed = Counter(seen.inner_actions[seen.outer_actions == value].tolist())
            for usual, count in passed.most_common(1):
                if 2 * count > passed.total():
                    names[place] = known.get(usual, names[place])
    else:
        for place, (source, relation) in _origins(seen.inner_actions, seen.outer_actions).items():
            if relation == "scaled":
                names[place] = _scaled_name(inner.names[source])
            else:
                names[place] = inner.names[source]
                units[place] = inner.outputs[source].unit
    return outer.renamed(tuple(names), tuple(units)) if len(set(names)) == len(names) else outer


def _origins(inner: Floats, outer: Floats) -> Origins:
    """For each outer column the inner one that it shows, if any, and whether it is "equal" to it,
    "near" it or "scaled". No inner column is shown twice.
    """
    found: Origins = {}
    spread = inner.std(axis=0)
    for place, column in enumerate(outer.T):
        errors = (inner - column[:, None]) / np.where(spread > 0, spread, 1)
        distance = np.sqrt(np.mean(errors**2, axis=0))
        equal = np.flatnonzero(np.isclose(inner, column[:, None], 1e-6, 0).all(axis=0)).tolist()
        if place in equal or (len(equal) == 1 and spread[equal[0]] > 0):
            found[place] = place if place in equal else equal[0], "equal"
        elif column.std() > 0:
            covariance = (column - column.mean()) @ (inner - inner.mean(axis=0)) / len(column)
            correlation = np.abs(covariance) / np.where(spread > 0, spread, np.inf) / column.std()
            source = int(correlation.argmax())
            if correlation[source] > _LEAST_CORRELATION:
                is_near = distance[source] < _MOST_NOISE and correlation[source] < 1 - 1e-9
                found[place] = source, "near" if is_near else "scaled"
    # Of several that show the same, an equal one wins, and then the last: a stack's latest frame.
    ranked = sorted(found, key=lambda place: (found[place][1] == "equal", place))
    return {place: found[place] for place in {found[p][0]: p for p in ranked}.values()}


class _Probe:
    """Plays a copy of the wrapper, and keeps a row for each step on each of its two sides.

    The schemas are those of the two sides, without digits.
    """

    def __init__(self, wrapper: Wrapper, inner: Schema, outer: Schema) -> None:
        seed = derived_seeds(0, "wrapper probe", 1)[0]
        stand_in = _StandIn(wrapper.env, inner, np.random.default_rng(seed))
        shared: Any = {id(wrapper.unwrapped): wrapper.unwrapped, id(wrapper.env): stand_in}
        trial, space = copy.deepcopy(wrapper, shared), copy.deepcopy(wrapper.action_space)
        trial.reset(seed=seed)
        space.seed(seed)
        actions = [space.sample() for _ in range(_STEPS)]
        actions[:0] = list(outer.actions.choices.values())[:_STEPS] * _STEPS_PER_CHOICE
        shown, seen, given, passed, total = [], [], [], [], 0.0
        for action in actions:
            stand_in.actions.clear()
            observation, reward, terminated, truncated, _ = trial.step(copy.copy(action))
            shown.append(stand_in.entries)
            seen.append(outer.flatten(observation).copy())
            given += [action] * len(stand_in.actions)
            passed += stand_in.actions
            total += float(reward)
            if terminated or truncated:
                trial.reset()
        self.inner_entries, self.outer_entries = np.array(shown), np.array(seen)
        self.inner_actions: Any = inner.actions.as_rows(passed)
        self.outer_actions: Any = outer.actions.as_rows(given)
        self.keeps_rewards = math.isclose(total, stand_in.total_reward, rel_tol=1e-6)
        self.inner_steps = len(passed) / len(actions)  # For each of the wrapper's.


class _StandIn(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, schema: Schema, rng: np.random.Generator) -> None:
        super().__init__(env)
        self._schema, self._rng = schema, rng
        self._real, self._info = env.reset(seed=int(rng.integers(2**31, 2**32)))
        self.entries = np.zeros(0)
        self.actions: list[Any] = []
        self.total_reward = 0.0

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        return self._observation(), defaultdict(float, self._info or {})

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward = self._rng.normal(0, 10)
        self.actions.append(copy.copy(action))
        self.total_reward += reward
        return self._observation(), reward, False, False, defaultdict(float, self._info or {})

    def _observation(self) -> Any:
        schema, members = self._schema, members_of(self.observation_space)
        drawn = schema.unflatten(np.array([self._draw(feature) for feature in schema.features]))
        observation: Any
        if schema.container == "array":
            observation = drawn.astype(members[None].dtype)[()]
        else:
            parts = drawn if schema.container == "dict" else dict(enumerate(drawn))
            typed = {key: values.astype(members[key].dtype)[()] for key, values in parts.items()}
            observation = {**self._real, **typed} if parts is drawn else tuple(typed.values())
        self.entries = schema.flatten(observation).copy()
        return observation

    def _draw(self, feature: Feature) -> float:
        low, high = feature.bounds
        if not math.isfinite(high - low):
            low = low if math.isfinite(low) else min(high - 4, -2)
            high = min(high, low + 4)
        if feature.kind == "number":
            return self._rng.uniform(low, high)
        return float(np.floor(self._rng.uniform(low, high + 1)))
