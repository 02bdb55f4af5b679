"""Full-batch steps for linear splits: closed-form leaves, and a Newton step for each split."""

from dataclasses import dataclass

import numpy as np

from treepolicy.learners.em.batch import Batch, gram, ridge_matrix, rows_that_matter
from treepolicy.learners.em.leaves import LeafFitter, LeafModel
from treepolicy.learners.em.routing import log_reach, log_sigmoid, mass_under_nodes, sigmoid
from treepolicy.policy import Floats, Ints

MAX_HALVINGS = 8
# About how far one step of polishing moves the log-odds of a row on the boundary.
POLISHING_STEP = 2.0


@dataclass(frozen=True)
class SoftTree:
    """A row goes to a split's `yes` child with probability `σ(splits[i] · x)`.

    The steepness `γ` is part of `splits`.
    """

    children: Ints
    splits: Floats
    leaves: LeafModel


def e_step(tree: SoftTree, batch: Batch) -> tuple[Floats, float]:
    """The responsibilities `h` times the rows' weights, as (leaves, rows); the log-likelihood."""
    joint = tree.leaves.log_likelihoods(batch)
    joint += log_reach(tree.children, tree.splits @ batch.x.T)[len(tree.children) :]
    peak = joint.max(axis=0)
    joint -= peak
    # The floor keeps out subnormal numbers, which are slow.
    mass = np.exp(np.maximum(joint, -60.0, out=joint), out=joint)
    evidence = mass.sum(axis=0)
    mass *= batch.weights / evidence
    return mass, float(batch.weights @ (peak + np.log(evidence)))


def m_step(
    tree: SoftTree, batch: Batch, leaf_mass: Floats, fitter: LeafFitter, split_ridge: float
) -> SoftTree:
    mass = mass_under_nodes(tree.children, leaf_mass)
    ridge = ridge_matrix(batch.x.shape[1], split_ridge)
    splits = [
        newton_step(split, batch.x, mass[no], mass[yes], ridge)
        for split, (no, yes) in zip(tree.splits, tree.children.tolist(), strict=True)
    ]
    return SoftTree(tree.children, np.array(splits), fitter.fit(batch, leaf_mass))


def newton_step(split: Floats, x: Floats, no: Floats, yes: Floats, ridge: Floats) -> Floats:
    """One step of the logistic regression with masses `no` and `yes`, halved until it helps."""
    total = no + yes
    rows = rows_that_matter(total)
    if len(rows) < len(x):
        x, no, total = x.take(rows, axis=0), no[rows], total[rows]

    def objective(split: Floats, z: Floats) -> float:
        return float(total @ log_sigmoid(z) - no @ z - split @ ridge @ split / 2)

    z = x @ split
    p_no = sigmoid(-z)
    gradient = (total * p_no - no) @ x - ridge @ split
    step = np.linalg.solve(gram(x, total * p_no * (1 - p_no)) + ridge, gradient)
    before, change = objective(split, z), x @ step
    for length in 0.5 ** np.arange(MAX_HALVINGS):
        candidate: Floats = split + length * step
        if objective(candidate, z + length * change) >= before:
            return candidate
    return split


def polish_step(
    children: Ints, splits: Floats, batch: Batch, fitter: LeafFitter, split_ridge: float
) -> Floats:
    """Move each split so that the rows near it go to the side that serves them better.

    This lowers the expected loss `Σ μ_l · loss_l`, which is what the hard tree pays. EM's
    likelihood forgives a row sent to a poor leaf while a good leaf keeps some probability.
    """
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
        moved[split] += POLISHING_STEP * np.linalg.solve(
            gram(batch.x, np.abs(slope)) + ridge, gradient
        )
    return moved
