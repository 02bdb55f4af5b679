"""A policy that always takes one action, to ask what the claims say of that action."""

from collections.abc import Sequence

import numpy as np

from treepolicy.policy import GraphBuilder, Schema, TreePolicy


def constant_policy(schema: Schema, outputs: Sequence[float] | None = None) -> TreePolicy:
    """`outputs` are the leaf's, with a class for a choice. By default they are 0."""
    builder, size = GraphBuilder(len(schema.columns)), schema.actions.size
    outputs = [0.0] * size if outputs is None else outputs
    if schema.actions.is_regression:
        leaf = builder.linear_leaf(np.zeros((size, len(schema.columns))), outputs)
    else:
        leaf = builder.class_leaf(int(outputs[0]))
    return TreePolicy(builder.build(leaf), schema)
