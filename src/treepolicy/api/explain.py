"""`explain`: from a policy and an observation, however it is given, to an `Explanation`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from treepolicy.analysis import explanation
from treepolicy.analysis.values import read_value
from treepolicy.api.load import load
from treepolicy.environments.loading import EnvOptions, PolicyLike
from treepolicy.errors import InputError
from treepolicy.graph import Floats, LinearLeaves, Schema, TreePolicy
from treepolicy.phrasing import did_you_mean

if TYPE_CHECKING:
    from treepolicy.environments.environment import EnvLike

# What NumPy and torch print around the numbers.
_WRAPPING = re.compile(r"\b(array|tensor|np\.\w+)(?=\()|\bdtype=[\w.]+(?=\))")


def explain(
    policy: PolicyLike, obs: Any, *, env: EnvLike | None = None, **options: Unpack[EnvOptions]
) -> explanation.Explanation:
    """The path for one observation, with each term's share and the margin at each split.

    `obs` is an observation, a mapping from feature names to values, or text as on the command
    line: numbers in order, or `name=value`. By name, features that no rule reads may be left out.
    """
    loaded = load(policy, env, **options)
    words = [obs] if isinstance(obs, str) else obs
    if isinstance(words, list | tuple) and words and all(isinstance(w, str) for w in words):
        obs = _from_words(loaded, words)
    elif isinstance(obs, Mapping) and not all(part.key in obs for part in loaded.schema.parts):
        obs = _from_names(loaded, obs)
    loaded.schema.to_entries(loaded.schema.flatten(obs)[None])  # Refuses digits of no state.
    return explanation.explain(loaded, obs)


def _from_words(policy: TreePolicy, words: Sequence[str]) -> Floats:
    schema, whole = policy.schema, policy.schema.undecoded
    words = [_WRAPPING.sub("", word) for word in words]
    if any("=" in word for word in words):
        known = {feature.name for feature in schema.features + whole.features}
        pairs = [pair for word in words for pair in _pairs(word, known)]
        names = [name for name, _ in pairs]
        for name in names:
            if names.count(name) > 1:
                raise InputError(f"The observation gives '{name}' twice.")
        return _from_names(policy, dict(pairs))
    # As a list or an array prints, so that one can be pasted.
    values = re.findall(r"[^\s,;\[\]()]+", " ".join(words))
    if len(values) == len(schema.features):
        return np.array(list(map(read_value, schema.features, values)))
    whole.flatten(np.zeros(len(values)))  # Refuses a wrong count, and lists the features.
    return schema.flatten(np.array(list(map(read_value, whole.features, values))))


def _pairs(word: str, names: set[str]) -> list[tuple[str, str]]:
    """One `name=value`, whatever the name holds, or several with spaces or commas between."""
    is_single = word.count("=") == 1 or word.rpartition("=")[0].strip() in names
    pairs = []
    for item in [word] if is_single else re.split(r"[\s,]+", re.sub(r"\s*=\s*", "=", word.strip())):
        name, equals, value = item.rpartition("=")
        if not equals:
            raise InputError(f"'{item}' is not name=value. Name all the values, or none.")
        pairs.append((name if name in names else name.strip(), value.strip(" ,")))
    return pairs


def _from_names(policy: TreePolicy, values: Mapping[str, Any]) -> Floats:
    features = {feature.name: feature for feature in policy.schema.features}
    values = _with_states_decoded(policy.schema, values)
    for name in values:
        if name not in features:
            hint = did_you_mean(str(name), features) or f" The features are {', '.join(features)}."
            raise InputError(f"There is no feature '{name}'.{hint}")
    if missing := [name for name in _features_read(policy) if name not in values]:
        raise InputError(f"The rules also read {', '.join(missing)}. Give a value for each.")
    return np.array(
        [
            read_value(feature, values[name]) if name in values else np.clip(0.0, *feature.bounds)
            for name, feature in features.items()
        ]
    )


def _with_states_decoded(schema: Schema, values: Mapping[str, Any]) -> dict[str, Any]:
    """A state that is given whole stands for its digits."""
    decoded = dict(values)
    for state, digits in zip(schema.undecoded.features, schema.entries, strict=True):
        if digits[0].digit_of is None or state.name not in decoded:
            continue
        if both := [digit.name for digit in digits if digit.name in decoded]:
            raise InputError(
                f"The observation gives '{state.name}' and also its digit '{both[0]}'."
            )
        inputs = Schema(digits, schema.actions).flatten(read_value(state, decoded.pop(state.name)))
        decoded |= {digit.name: value for digit, value in zip(digits, inputs, strict=True)}
    return decoded


def _features_read(policy: TreePolicy) -> list[str]:
    graph, columns = policy.graph, policy.schema.columns
    is_read = graph.weights.any(axis=0)
    if isinstance(graph.leaves, LinearLeaves):
        is_read = is_read | graph.leaves.weights.any(axis=(0, 1))
    return list(dict.fromkeys(columns[index].feature.name for index in np.flatnonzero(is_read)))
