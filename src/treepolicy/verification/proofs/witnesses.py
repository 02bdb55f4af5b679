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
from treepolicy.policy.single_precision import FLOAT32, nearest
from treepolicy.verification.proofs.regions import value_range
from treepolicy.verification.proofs.signals import Candidate, SignalValues
from treepolicy.verification.proofs.verdicts import Counterexample

_PLAIN_DIGITS = 12
# How long an observation is held, to see whether timers and integrals then meet the condition.
_MOST_REPEATS = 50


class Reading(NamedTuple):
    """What the policy reads. `past` has the inputs of the steps before, if it was really played."""

    inputs: Floats
    signals: list[float]
    past: tuple[Floats, ...] | None


class Witnesses:
    """Under a mask, an action meets the condition only if the policy prefers it to one that does
    not, or has it first. `raw` is the schema of the condition's `Vocabulary`.
    """

    def __init__(
        self, policy: TreePolicy, raw: Schema, signals: SignalValues, condition: Condition
    ) -> None:
        self._policy, self._schema, self._raw = policy, policy.schema, raw
        self._signals, self._arithmetic = signals, signals.arithmetic
        self.condition = condition

    def __call__(self, candidate: Candidate) -> bool:
        """Whether it meets the condition with nothing assumed but memories."""
        return self._meets(self._remembering, candidate)

    def example(self, candidate: Candidate) -> Counterexample | None:
        """One near the candidate, with as little assumed and as few digits as will do."""
        for way in self._ways(candidate):
            if (plain := self._rounded(candidate, partial(self._meets, way))) is not None:
                return self._worded(way(plain))
        return None

    def _ways(self, candidate: Candidate) -> Iterator[Callable[[Candidate], Reading]]:
        yield partial(self._repeated, 0)
        if any(map(_is_previous_input, candidate.assumed)):
            yield self._second_step
        if self._schema.has_memory and (count := self._repeats_needed(candidate)):
            yield partial(self._repeated, count)
        if candidate.assumed:
            yield from (self._remembering, self._assuming)

    def _repeated(self, count: int, candidate: Candidate) -> Reading:
        *_, last = self._played([candidate.inputs] * (count + 1))
        return last

    def _repeats_needed(self, candidate: Candidate) -> int | None:
        with contextlib.suppress(InputError), np.errstate(all="ignore"):
            for count, step in enumerate(self._played([candidate.inputs] * _MOST_REPEATS)):
                if self._outcome(step) is not None:
                    return count
        return None

    def _second_step(self, candidate: Candidate) -> Reading:
        before = candidate.inputs.copy()
        for tree in filter(_is_previous_input, candidate.assumed):
            source = tree.operands[0].index
            ends = value_range(self._schema.features[source])
            before[source] = np.clip(candidate.assumed[tree], *ends)
        _, second = self._played([before, candidate.inputs])
        return second

    def _remembering(self, candidate: Candidate) -> Reading:
        memories = {tree: v for tree, v in candidate.assumed.items() if tree.op in MEMORY_OPS}
        return self._assuming(Candidate(candidate.inputs, memories))

    def _assuming(self, candidate: Candidate) -> Reading:
        inputs = self._as_read(candidate.inputs).tolist()
        return Reading(candidate.inputs, self._signals.at(inputs, candidate.assumed), None)

    def _played(self, episode: Sequence[Floats]) -> Iterator[Reading]:
        """From its first step on. Nothing is masked in the past."""
        schema, encoder = self._schema, EpisodeEncoder(self._schema, self._arithmetic)
        unmasked = [True] * len(schema.actions.names) if schema.masked else None
        for count, inputs in enumerate(episode):
            x = encoder.encode(self._as_read(inputs))
            yield Reading(inputs, x[schema.n_feature_columns :], tuple(episode[:count]))
            if schema.program.reads_action:
                encoder.record(self._arithmetic.decide(self._policy, x, unmasked))

    def _as_read(self, inputs: Floats) -> Floats:
        return nearest(inputs) if self._arithmetic is FLOAT32 else inputs

    def _meets(self, way: Callable[[Candidate], Reading], candidate: Candidate) -> bool:
        # Where an input, a signal or the action is not finite, the policy takes no action.
        with contextlib.suppress(InputError), np.errstate(all="ignore"):
            return self._outcome(way(candidate)) is not None
        return False

    def _outcome(self, step: Reading) -> tuple[Any, tuple[bool, ...] | None] | None:
        """The action that meets the condition, and the mask under which it is taken."""
        inputs = np.append(self._as_read(step.inputs), step.signals)
        x, values = self._signals.flat.encode(inputs), self._raw.encode(inputs)

        def meets(action: Any) -> bool:
            taken = self._schema.actions.encode([action])[0].tolist()
            return bool(holds(self.condition, np.array(values + taken, self._arithmetic.name)))

        for mask in self._masks(x, meets) if self._schema.masked else [None]:
            if meets(action := self._arithmetic.decide(self._policy, x, mask)):
                return action, mask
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

    def _rounded(self, candidate: Candidate, test: Callable[[Candidate], bool]) -> Candidate | None:
        features, trees = self._schema.features, list(candidate.assumed)
        ranges = [*map(value_range, features), *(self._signals.range_of(t)[:2] for t in trees)]
        low, high = np.array(ranges).T

        def unpacked(values: Floats) -> Candidate:
            assumed = dict(zip(trees, values[len(features) :].tolist(), strict=True))
            return Candidate(values[: len(features)], assumed)

        exact = np.append(candidate.inputs, list(candidate.assumed.values()))
        nearby = np.clip([_round(value, _PLAIN_DIGITS) for value in exact], low, high)
        best = next((values for values in (exact, nearby) if test(unpacked(values))), None)
        if best is None:
            return None
        # Environments give float32, so an example that passes as float32 should go on doing so.
        as_single = test(unpacked(nearest(best)))
        numbers = [index for index, feature in enumerate(features) if feature.is_numeric]
        for index in [*numbers, *range(len(features), len(best))] * 2:
            for digits in range(_PLAIN_DIGITS + 1):
                trial = best.copy()
                trial[index] = np.clip(_round(best[index], digits), low[index], high[index])
                if trial[index] == best[index] or (
                    test(unpacked(trial)) and (not as_single or test(unpacked(nearest(trial))))
                ):
                    best = trial
                    break
        return unpacked(best)

    def _worded(self, step: Reading) -> Counterexample:
        with np.errstate(all="ignore"):
            schema, outcome = self._schema, self._outcome(step)
        assert outcome is not None
        action, mask = outcome
        inputs = step.inputs.tolist()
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
