"""Tests a claim on the steps that were played, within the declared bounds or not."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from treepolicy.language.conditions import Condition, Inequality, inequalities_of
from treepolicy.policy import Floats, Ints, Schema
from treepolicy.verification.proofs.arithmetic import Arithmetic, arithmetic_of
from treepolicy.verification.proofs.claims import Claim, Vocabulary
from treepolicy.verification.proofs.proving import constant_policy


def breaches(
    claim: Claim,
    inputs: Floats,
    actions: Any,
    lengths: Ints,
    masks: Any = None,
    numbers: str = "float64",
) -> NDArray[np.bool_]:
    """Whether each step breaks it. The steps are those of episodes of these `lengths`, in order.

    A claim says nothing while an input that it reads is lost, or if a mask forces a breach.
    """
    arithmetic = arithmetic_of(numbers)
    schema = claim.schema.with_signals(claim.signals)
    claim, vocabulary = claim.on(schema).rounded(arithmetic), Vocabulary(schema)
    columns = {column for question in inequalities_of(claim.rule) for column, _ in question.terms}
    read = {vocabulary.raw.columns[c].source for c in columns if c < vocabulary.first_signal}
    read |= {n.index for tree in schema.expressions for n in tree.walk() if n.op == "input"}
    is_usable = np.isfinite(inputs) & np.isin(np.arange(inputs.shape[1]), list(read))
    is_healthy = is_usable[:, list(read)].all(axis=1)
    stand_ins = [np.clip(1.0, *feature.bounds) for feature in schema.features]
    inputs = np.where(is_usable, inputs, stand_ins).astype(numbers).astype(np.float64)

    signals = _signals(schema, inputs, actions, lengths, arithmetic)
    observed = vocabulary.raw.feature_columns(np.hstack([inputs, signals]))

    def keeps(taken: Any) -> NDArray[np.bool_]:
        values = np.hstack([observed, schema.actions.encode(taken)])
        return _holds(claim.rule, values.astype(numbers))

    is_broken = is_healthy & ~keeps(actions)
    if masks is not None:
        others = [keeps([value] * len(inputs)) for value in sorted(schema.actions.places.values())]
        is_broken &= (np.transpose(others) & np.asarray(masks, np.bool_)).any(axis=1)
    return np.asarray(is_broken)


def _signals(
    schema: Schema, inputs: Floats, actions: Any, lengths: Ints, arithmetic: Arithmetic
) -> Floats:
    signals = np.empty((len(inputs), len(schema.signals)))
    if schema.signals:
        encoder = arithmetic.encoder(arithmetic.rounded(constant_policy(schema)).schema)
        starts = set((np.cumsum(lengths) - lengths).tolist())
        for step, row in enumerate(inputs):
            if step in starts:
                encoder.reset()
            signals[step] = encoder.encode(row)[schema.n_feature_columns :]
            encoder.record(actions[step])
    return signals


def _holds(condition: Condition, values: NDArray[Any]) -> NDArray[np.bool_]:
    """For each row, with terms added from the left in the type of `values`."""
    if isinstance(condition, Inequality):
        total = np.zeros(len(values), values.dtype)
        for column, weight in condition.terms:
            total += values.dtype.type(weight) * values[:, column]
        return np.asarray((total > condition.threshold) == condition.holds)
    parts = np.reshape([_holds(part, values) for part in condition.parts], (-1, len(values)))
    return np.asarray(parts.all(axis=0) if condition.joiner == "and" else parts.any(axis=0))
