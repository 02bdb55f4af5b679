"""Tries the points that a search finds on the running policy, and words those that count."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from treepolicy.errors import InputError
from treepolicy.language import format_number
from treepolicy.language.conditions import Condition, holds
from treepolicy.language.expression import MEMORY_OPS
from treepolicy.phrasing import counted
from treepolicy.policy import EpisodeEncoder, Feature, Floats, Schema, TreePolicy
from treepolicy.policy.signals import Expression
from treepolicy.policy.single_precision import nearest
from treepolicy.verification.proofs.regions import value_range
from treepolicy.verification.proofs.signals import Signals
from treepolicy.verification.proofs.verdicts import Counterexample

_PLAIN_DIGITS = 12
# How long an observation is held, to see whether timers and integrals then meet the condition.
_MOST_REPEATS = 50


class Reading(NamedTuple):
    """What the policy reads. `past` has the inputs of the steps before, if it was really played."""

    inputs: Floats
    signals: list[float]
    past: tuple[Floats, ...] | None


# A step that meets a condition, with the action and the mask under which that is taken.
Hit = tuple[Reading, Any, tuple[bool, ...] | None]
# From a candidate to the steps at which it may meet a condition.
Way = Callable[[Floats], Iterable[Reading]]


class Witnesses:
    """A *candidate* has the inputs, and then a value for each of the signals' unknowns.

    Under a mask, an action meets the condition only if the policy prefers it to one that does
    not, or has it first. `raw` is the schema of the condition's `Vocabulary`.
    """

    def __init__(
        self, policy: TreePolicy, raw: Schema, signals: Signals, condition: Condition
    ) -> None:
        self._policy, self._schema, self._raw = policy, policy.schema, raw
        self._signals, self._arithmetic = signals, signals.arithmetic
        self._n_inputs, self.condition = len(policy.schema.features), condition

    def __call__(self, candidate: Floats) -> bool:
        """Whether it meets the condition with nothing assumed but memories."""
        return self._hit(self._assuming, candidate) is not None

    def example(self, candidate: Floats) -> Counterexample | None:
        """One near the candidate, with as little assumed and as few digits as will do."""
        ways: list[Way] = [partial(self._held, 1)]
        if any(map(_is_previous_input, self._signals.unknowns)):
            ways.append(self._second_step)
        if self._schema.has_memory:
            ways.append(partial(self._held, _MOST_REPEATS))
        if self._signals.unknowns:
            ways += [self._assuming, partial(self._assuming, only_memories=False)]
        hits = (self._plainest(way, candidate) for way in ways)
        return next((self._worded(*hit) for hit in hits if hit), None)

    def _held(self, count: int, candidate: Floats) -> Iterator[Reading]:
        return self._played([candidate[: self._n_inputs]] * count)

    def _second_step(self, candidate: Floats) -> list[Reading]:
        inputs, values = np.split(candidate, [self._n_inputs])
        before = inputs.copy()
        for tree, value in zip(self._signals.unknowns, values, strict=True):
            if _is_previous_input(tree):
                source = tree.operands[0].index
                before[source] = np.clip(value, *value_range(self._schema.features[source]))
        return list(self._played([before, inputs]))[1:]

    def _assuming(self, candidate: Floats, *, only_memories: bool = True) -> list[Reading]:
        inputs, values = np.split(candidate, [self._n_inputs])
        pairs = zip(self._signals.unknowns, values.tolist(), strict=True)
        assumed = {tree: v for tree, v in pairs if tree.op in MEMORY_OPS or not only_memories}
        return [Reading(inputs, self._signals.at(self._arithmetic.numbers(inputs), assumed), None)]

    def _played(self, episode: Sequence[Floats]) -> Iterator[Reading]:
        """From its first step on. Nothing is masked in the past."""
        schema, encoder = self._schema, EpisodeEncoder(self._schema, self._arithmetic)
        unmasked = [True] * len(schema.actions.names) if schema.masked else None
        for count, inputs in enumerate(episode):
            x = encoder.encode(np.array(self._arithmetic.numbers(inputs)))
            yield Reading(inputs, x[schema.n_feature_columns :], tuple(episode[:count]))
            if schema.program.reads_action:
                encoder.record(self._arithmetic.decide(self._policy, x, unmasked))

    def _hit(self, way: Way, candidate: Floats) -> Hit | None:
        # Where an input, a signal or the action is not finite, the policy takes no action.
        with contextlib.suppress(InputError), np.errstate(all="ignore"):
            return next(filter(None, map(self._hit_at, way(candidate))), None)
        return None

    def _hit_at(self, step: Reading) -> Hit | None:
        inputs = np.append(self._arithmetic.numbers(step.inputs), step.signals)
        x, values = self._schema.signals_as_inputs.encode(inputs), self._raw.encode(inputs)

        def meets(action: Any) -> bool:
            taken = self._schema.actions.encode([action])[0].tolist()
            return bool(holds(self.condition, np.array(values + taken, self._arithmetic.name)))

        for mask in self._masks(x, meets) if self._schema.masked else [None]:
            if meets(action := self._arithmetic.decide(self._policy, x, mask)):
                return step, action, mask
        return None

    def _masks(
        self, x: Sequence[float], meets: Callable[[Any], bool]
    ) -> Iterator[tuple[bool, ...]]:
        """Each forbids one more of the actions that the policy prefers."""
        values = sorted(self._schema.actions.places.values())
        allowed = set(values)
        while allowed:
            yield (mask := tuple(value in allowed for value in values))
            allowed.remove(self._arithmetic.decide(self._policy, x, mask))
            if all(map(meets, allowed)):
                return

    def _plainest(self, way: Way, exact: Floats) -> Hit | None:
        features, unknowns = self._schema.features, self._signals.unknowns
        ranges = [*map(value_range, features), *(self._signals.range_of(t)[:2] for t in unknowns)]
        low, high = np.array(ranges).T
        nearby = np.clip([_round(value, _PLAIN_DIGITS) for value in exact], low, high)
        hit = partial(self._hit, way)
        if (best := next(filter(hit, (exact, nearby)), None)) is None:
            return None
        # Environments give float32, so an example that passes as float32 should go on doing so.
        as_single = hit(nearest(best))
        numbers = [index for index, feature in enumerate(features) if feature.is_numeric]
        for index in [*numbers, *range(len(features), len(best))] * 2:
            for digits in range(_PLAIN_DIGITS + 1):
                trial = best.copy()
                trial[index] = np.clip(_round(best[index], digits), low[index], high[index])
                if trial[index] == best[index] or (
                    hit(trial) and (not as_single or hit(nearest(trial)))
                ):
                    best = trial
                    break
        return hit(best)

    def _worded(self, step: Reading, action: Any, mask: tuple[bool, ...] | None) -> Counterexample:
        schema, inputs = self._schema, step.inputs.tolist()
        given = _given(schema.sources, inputs + step.signals)
        text = f"{given} gives {schema.actions.describe(action, format_number)}"
        if mask and not all(mask):
            pairs = zip(sorted(schema.actions.places.values()), mask, strict=True)
            allowed = (schema.actions.describe(value, str) for value, is_set in pairs if is_set)
            text += f", if the mask allows only {', '.join(allowed)}"
        if step.past and np.array_equal(step.past[0], step.inputs):
            text += f", after {counted(len(step.past), 'step')} with the same observation"
        elif step.past:
            text += f", on the step after a first one with {_given(schema.features, step.past[0])}"
        elif schema.has_memory and step.past is not None:
            text += ", on an episode's first step"
        return Counterexample(
            observation=schema.unflatten(step.inputs),
            values={f.name: value for f, value in zip(schema.features, inputs, strict=True)},
            action=action,
            description=f"{text}.",
            given=given,
            signals={s.name: value for s, value in zip(schema.signals, step.signals, strict=True)},
            past=tuple(map(schema.unflatten, step.past or ())),
            mask=mask,
            may_be_unreachable=step.past is None,
        )


def is_plain(example: Counterexample) -> bool:
    """Whether each value is a short decimal or a float32, as a declared bound is."""
    return all(
        value == nearest(value) or (abs(value) > 1e-300 and value == _round(value, _PLAIN_DIGITS))
        for value in example.values.values()
    )


def _given(features: Iterable[Feature], values: Iterable[float]) -> str:
    """A signal hides a feature of its name."""
    return " ".join({f.name: f.given(v) for f, v in zip(features, values, strict=True)}.values())


def _is_previous_input(tree: Expression) -> bool:
    return tree.op == "previous" and tree.operands[0].op == "input"


def _round(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}") if digits else 0.0
