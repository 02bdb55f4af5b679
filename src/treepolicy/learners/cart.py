"""scikit-learn's CART as a `Graph`: the baseline that the other learners should beat."""

import numpy as np
from sklearn.tree import DecisionTreeRegressor

from treepolicy.learners.samples import Samples
from treepolicy.policy import ClassLeaves, Graph, Leaves, LinearLeaves


def fit_cart(
    samples: Samples, *, max_splits: int | None = None, depth: int | None = None, seed: int = 0
) -> Graph:
    """An axis-aligned tree with constant leaves, grown best split first."""
    # The squared error of class probabilities is the Gini impurity, and it suits soft targets too.
    model = DecisionTreeRegressor(max_depth=depth or None, random_state=seed)
    if 0 in (max_splits, depth):
        model.set_params(min_samples_split=len(samples.x) + 1)
    elif max_splits is not None:
        model.set_params(max_leaf_nodes=max_splits + 1)
    tree = model.fit(samples.x, samples.targets, sample_weight=samples.weights).tree_

    is_leaf = tree.children_left < 0
    splits_first = np.argsort(is_leaf, kind="stable")
    number = np.argsort(splits_first)
    children = np.column_stack([tree.children_left, tree.children_right])[~is_leaf]
    weights = tree.feature[~is_leaf, None] == np.arange(tree.n_features)
    means = tree.value[is_leaf, :, 0]
    leaves: Leaves
    if samples.is_regression:
        leaves = LinearLeaves(np.zeros((*means.shape, tree.n_features)), means)
    else:
        leaves = ClassLeaves(means.argmax(axis=1), means)
    return Graph(weights, tree.threshold[~is_leaf], number[children], leaves)
