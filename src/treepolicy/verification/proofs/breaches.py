"""Tests a claim on the steps that were played, within the declared bounds or not."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from treepolicy.language.conditions import columns_in, holds
from treepolicy.policy import Floats, Ints, Schema
from treepolicy.policy.arithmetic import Arithmetic
from treepolicy.policy.reference import Reference
from treepolicy.policy.scopes import with_signals_for
from treepolicy.policy.single_precision import arithmetic_of
from treepolicy.verification.proofs.claims import Claim, Vocabulary
from treepolicy.verification.proofs.forms import constant_policy


def breaches(
    claim: Claim,
    inputs: Floats,
    actions: Any,
    lengths: Ints,
    masks: Any = None,
    numbers: str = "float64",
) -> NDArray[np.bool_]:
    """Whether each step breaks it. The steps are those of episodes of these `lengths`, in order.

    A claim says nothing while a value that it reads is faulty, or if a mask forces a breach.
    """
    arithmetic = arithmetic_of(numbers)
    schema = claim.schema.with_signals(claim.signals)
    # As signals of their own, these show a fault that a comparison or a `min` would hide.
    parts = (part for tree in schema.expressions for part in tree.walk())
    schema = with_signals_for(schema, [part for part in parts if part.op in ("/", "sqrt")])
    claim, raw = claim.on(schema).rounded(arithmetic), Vocabulary(schema).raw
    read = {raw.columns[c].source for c in columns_in(claim.rule) if c < len(raw.columns)}
    read.update(*schema.operands.values())
    is_read = np.isin(np.arange(len(raw.features)), list(read))
    stand_ins = np.array([np.clip(1.0, *feature.bounds) for feature in raw.features])
    count = len(schema.features)

    inputs = np.where(is_read[:count], inputs, stand_ins[:count]).astype(numbers).astype(float)
    values = np.hstack([inputs, _signals(schema, inputs, actions, lengths, arithmetic)])
    is_healthy = np.isfinite(values).all(axis=1)
    for source, feature in raw.categories:
        is_healthy &= np.isin(values[:, source], feature.start + np.arange(feature.n_values))
    observed = raw.feature_columns(np.where(is_healthy[:, None], values, stand_ins))

    def keeps(taken: Any) -> Any:
        columns = np.hstack([observed, schema.actions.encode(taken)]).astype(numbers).T
        return np.broadcast_to(holds(claim.rule, columns), len(inputs))

    is_broken = is_healthy & ~keeps(actions)
    if masks is not None:
        others = [keeps([value] * len(inputs)) for value in sorted(schema.actions.places.values())]
        is_broken &= (np.transpose(others) & np.asarray(masks, np.bool_)).any(axis=1)
    return np.asarray(is_broken)


def _signals(
    schema: Schema, inputs: Floats, actions: Any, lengths: Ints, arithmetic: Arithmetic
) -> Floats:
    """As a controller computes them: in a faulty step, the memories that it would spoil wait."""
    if not schema.signals:
        return np.empty((len(inputs), 0))
    reference = Reference(constant_policy(replace(schema, masked=False)), arithmetic)
    steps = reference.replay(schema.to_entries(inputs), actions, lengths)
    return np.array([step.x[schema.n_feature_columns :] for step in steps])
