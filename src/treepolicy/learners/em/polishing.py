"""Steps on the expected loss `Σ μ_l · loss_l`, which is what the hard tree pays.

EM raises a mixture's likelihood, which forgives a row sent to a poor leaf while a good leaf keeps
some probability. Hard routing does not forgive it.
"""

import numpy as np

from treepolicy.learners.em.batch import Batch, gram, ridge_matrix
from treepolicy.learners.em.leaves import LeafFitter
from treepolicy.learners.em.routing import sigmoid
from treepolicy.policy import Floats, Ints

# About how far one step moves the log-odds of a row on the boundary.
STEP = 2.0


def polish_step(
    children: Ints, splits: Floats, batch: Batch, fitter: LeafFitter, split_ridge: float
) -> Floats:
    """Move each split so that the rows near it go to the side that serves them better."""
    pairs = list(enumerate(children.tolist()))
    p_yes = sigmoid(splits @ batch.x.T)
    mass = np.empty((2 * len(splits) + 1, len(batch)))
    mass[0] = batch.weights
    for split, (no, yes) in pairs:
        mass[yes] = mass[split] * p_yes[split]
        mass[no] = mass[split] - mass[yes]

    # A node's value is the log-likelihood that a row can expect from there on.
    value = np.empty_like(mass)
    value[len(splits) :] = fitter.fit(batch, mass[len(splits) :]).log_likelihoods(batch)
    ridge = ridge_matrix(batch.x.shape[1], split_ridge)
    moved = splits.copy()
    for split, (no, yes) in reversed(pairs):
        advantage = value[yes] - value[no]
        value[split] = value[no] + p_yes[split] * advantage
        slope = mass[no] * p_yes[split] * advantage
        gradient = slope @ batch.x - ridge @ splits[split]
        moved[split] += STEP * np.linalg.solve(gram(batch.x, np.abs(slope)) + ridge, gradient)
    return moved
