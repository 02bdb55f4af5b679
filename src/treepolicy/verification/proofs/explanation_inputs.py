"""The step that `explain` is asked about, however it is given, and the row that the rules read."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from treepolicy.errors import InputError
from treepolicy.language.expression import MEMORY_OPS, number
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Feature, Schema, TreePolicy
from treepolicy.policy.faults import Status
from treepolicy.policy.reference import Outcome, Reference

# What NumPy and torch print around the numbers.
_WRAPPING = re.compile(r"\b(array|tensor|np\.\w+)(?=\()|\bdtype=[\w.]+(?=\))")
_TRUTHS = {"0": False, "1": True, "false": False, "true": True}


class StepInput(NamedTuple):
    """`given` has the value of some signals, by place in `Schema.sources`. The others are computed.

    `past` has the episode's earlier observations, on which the policy took its own actions.
    """

    observation: Any
    given: Mapping[int, float] = {}
    past: Sequence[Any] = ()
    mask: Any = None

    def played(self, policy: TreePolicy) -> Outcome:
        """Its last step, faults included. Where a signal is given, only `x` counts."""
        schema, reference, mask = policy.schema, Reference(policy), self.allowed(policy.schema)
        if self.past and schema.masked and schema.program.reads_action:
            raise InputError(
                "Past actions depend on past masks. Give the signals' values instead, by name."
            )

        def step(observation: Any, state: list[float]) -> Outcome:
            (entries,) = schema.to_entries(schema.flatten(observation)[None])
            return reference.step(entries, state, mask)

        state = [0.0] * schema.program.n_state
        for observation in self.past:
            state = step(observation, state).state
        if not self.given:
            return step(self.observation, state)
        with contextlib.suppress(InputError):  # A signal that is given need not be computable.
            outcome = step(self.observation, state)
            if outcome.status == Status.FALLBACK and outcome.faulty_input is not None:
                return outcome
        values = list(schema.program.values)
        for signal, value in self.given.items():
            place = schema.program.signals[signal - len(schema.features)]
            values[place] = (values[place][0], number(value))
        inputs, x = schema.read(self.observation)
        x = x + replace(schema.program, values=tuple(values)).compute_signals(inputs + state)
        return Outcome(Status.OK, [], state, None, x)

    def allowed(self, schema: Schema) -> Any:
        """Its mask. Without one, every action is taken to be allowed."""
        is_missing = schema.masked and self.mask is None
        return [True] * len(schema.actions.names) if is_missing else self.mask


def remembering(schema: Schema) -> set[int]:
    """The places of the signals that have a memory of their own."""
    trees = enumerate(schema.expressions, len(schema.features))
    return {place for place, tree in trees if any(part.op in MEMORY_OPS for part in tree.walk())}


def read_step(policy: TreePolicy, obs: Any, past: Sequence[Any], mask: Any) -> StepInput:
    schema, past = policy.schema, [past] if isinstance(past, str) else past
    earlier = [_read_observation(policy, one) for one in past]
    if any(one.given for one in earlier):
        raise InputError("A past step is an observation. Give a signal's value with --obs.")
    observation, given, *_ = _read_observation(policy, obs)
    mask = schema.mask_in(observation) if schema.masked and mask is None else _mask(schema, mask)
    return StepInput(observation, given, [one.observation for one in earlier], mask)


def _read_observation(policy: TreePolicy, obs: Any) -> StepInput:
    schema, words = policy.schema, [obs] if isinstance(obs, str) else obs
    asked = StepInput(obs)
    if isinstance(words, list | tuple) and words and all(isinstance(w, str) for w in words):
        asked = _from_words(policy, words)
    elif isinstance(obs, Mapping) and not all(part.key in obs for part in schema.parts):
        asked = _from_names(policy, obs)
    elif isinstance(obs, Mapping):
        keys = {part.key for part in schema.parts}
        beside = {name: value for name, value in obs.items() if name not in keys}
        asked = StepInput(obs, _signals_given(schema, beside))
    schema.to_entries(schema.flatten(asked.observation)[None])  # Refuses digits of no state.
    return asked


def _mask(schema: Schema, mask: Any) -> Any:
    actions, words = schema.actions, [mask] if isinstance(mask, str) else mask
    if not actions.can_be_masked or not isinstance(words, list | tuple):
        return mask
    if not all(isinstance(word, str) for word in words):
        return mask
    words = [part for word in words for part in ([word] if word in actions.names else _cut(word))]
    truths = [_TRUTHS.get(word.lower()) for word in words]
    if len(words) == len(actions.names) and None not in truths:
        return truths
    if None not in truths and not set(words) <= set(actions.names):
        raise InputError(
            f"A mask has a 0 or a 1 for each of the {len(actions.names)} actions, or names those "
            f"that are allowed: {', '.join(actions.names)}."
        )
    allowed = set(map(actions.parse, words))
    return [value in allowed for value in sorted(actions.places.values())]


def _cut(text: str) -> list[str]:
    """As a list or an array prints, so that one can be pasted."""
    return re.findall(r"[^\s,;\[\]()]+", _WRAPPING.sub("", text))


def _from_words(policy: TreePolicy, words: Sequence[str]) -> StepInput:
    schema, whole = policy.schema, policy.schema.undecoded
    words = [_WRAPPING.sub("", word) for word in words]
    if any("=" in word for word in words):
        known = {feature.name for feature in schema.sources + whole.features}
        pairs = [pair for word in words for pair in _pairs(word, known)]
        names = [name for name, _ in pairs]
        for name in names:
            if names.count(name) > 1:
                raise InputError(f"The observation gives '{name}' twice.")
        return _from_names(policy, dict(pairs))
    values = _cut(" ".join(words))
    if len(values) == len(schema.features):
        return StepInput(np.array(list(map(Feature.parse, schema.features, values))))
    whole.flatten(np.zeros(len(values)))  # Refuses a wrong count, and lists the features.
    return StepInput(schema.flatten(np.array(list(map(Feature.parse, whole.features, values)))))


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


def _from_names(policy: TreePolicy, values: Mapping[str, Any]) -> StepInput:
    schema = policy.schema
    known = dict.fromkeys(feature.name for feature in schema.sources)
    values = _with_states_decoded(schema, values)
    for name in values:
        if name not in known:
            hint = did_you_mean(str(name), known) or f" The features are {', '.join(known)}."
            raise InputError(f"There is no feature '{name}'.{hint}")
    given, count = _signals_given(schema, values), len(schema.features)
    sources = sorted(schema.sources_read(policy.read_columns, given))
    read = (schema.features[source].name for source in sources if source < count)
    if missing := [name for name in read if name not in values]:
        raise InputError(f"The rules also read {', '.join(missing)}. Give a value for each.")
    inputs = [
        f.parse(values[f.name]) if f.name in values else np.clip(0.0, *f.bounds)
        for f in schema.features
    ]
    return StepInput(np.array(inputs), given)


def _signals_given(schema: Schema, values: Mapping[str, Any]) -> dict[int, float]:
    signals = enumerate(schema.signal_features, len(schema.features))
    return {place: one.parse(values[one.name]) for place, one in signals if one.name in values}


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
        inputs = Schema(digits, schema.actions).flatten(state.parse(decoded.pop(state.name)))
        decoded |= {digit.name: value for digit, value in zip(digits, inputs, strict=True)}
    return decoded
