"""scikit-learn's models as graphs: a fitted tree, CART as a baseline, and a user's own learner.

scikit-learn is imported on use, so that asking whether something is one of its trees costs nothing.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from treepolicy.errors import InputError, PolicyError, UnsupportedError
from treepolicy.learners.samples import Samples
from treepolicy.policy import (
    ActionPart,
    Actions,
    ClassLeaves,
    ContinuousActions,
    DiscreteActions,
    Floats,
    Graph,
    LinearLeaves,
    MultiActions,
    Output,
    Provenance,
    Schema,
    TreePolicy,
    leaves_for,
)
from treepolicy.policy.editing import argmax_graph, to_raw_units


def is_scikit_tree(model: object) -> bool:
    """Whether it is a decision tree or one of our estimators, or a fitted search that chose one."""
    classes = type(getattr(model, "best_estimator_", model)).__mro__
    return any(
        one.__name__ == "BaseDecisionTree" or one.__module__ == "treepolicy.estimators"
        for one in classes
    )


def policy_of_tree(model: Any, schema: Schema | None = None) -> TreePolicy:
    """The policy that acts exactly as the tree predicts, with the names of a task's `schema`."""
    model = getattr(model, "best_estimator_", model)
    if isinstance(policy := getattr(model, "graph_", None), TreePolicy):
        return policy
    if not hasattr(model, "tree_"):
        raise PolicyError(f"This {type(model).__name__} is not fitted yet. Call its fit first.")
    tree, names = model.tree_, getattr(model, "feature_names_in_", None)
    classes = getattr(model, "classes_", [()] * tree.n_outputs)  # A regressor has none.
    labels = classes if isinstance(classes, list) else [classes]
    if schema is None:
        given = [""] * tree.n_features if names is None else names
        schema = Schema.of_numbers(names_for(given, "x"), _own_actions(labels))
    elif tree.n_features == len(schema.entries):
        schema = schema.undecoded
    actions, is_leaf = schema.actions, tree.children_left < 0
    if tree.n_outputs != actions.size:
        raise PolicyError(f"The tree predicts {tree.n_outputs} values, but the task has {actions}.")

    values = tree.value[is_leaf].swapaxes(0, 1)
    biases = np.column_stack(list(map(_leaf_outputs, values, labels, actions.outputs)))
    leaves = leaves_for(actions, np.zeros((*biases.shape, len(schema.columns))), biases)
    limits = _last_to_round_below(tree.threshold[~is_leaf])
    weights, thresholds = _questions(schema, names, tree, limits)
    graph = Graph(weights, thresholds, _children(tree), leaves)
    return TreePolicy(graph, schema, Provenance(method=type(model).__name__))


def names_for(given: Iterable[object], prefix: str) -> tuple[str, ...]:
    """The names as text. A blank one is named after its place."""
    names = map(str, given)
    return tuple(name if name.strip() else f"{prefix}{index}" for index, name in enumerate(names))


def head_of_classes(classes: Any, name: str = "action") -> DiscreteActions:
    """Whole-number labels are what the policy and its exports return; others are numbered."""
    is_whole = classes.dtype.kind in "iuf" and (classes % 1 == 0).all()
    values = tuple(map(int, classes)) if is_whole else tuple(range(len(classes)))
    return DiscreteActions(names_for(classes, "class_"), values, name=name)


def head_of_numbers(size: int, names: Iterable[object] | None = None) -> ContinuousActions:
    unnamed = ["y"] if size == 1 else [""] * size
    return ContinuousActions(names_for(unnamed if names is None else names, "y"))


def _own_actions(labels: list[Any]) -> Actions:
    """From the classes of each output."""
    numbers = head_of_numbers(len(labels))
    if not len(labels[0]):
        return numbers
    if len(labels) == 1:
        return head_of_classes(labels[0])
    heads = tuple(map(head_of_classes, labels, numbers.names))
    return MultiActions(heads, "array", (ActionPart("multi_discrete", (len(labels),)),))


def _leaf_outputs(values: Floats, classes: Any, output: Output) -> Any:
    """From each leaf's mean, or its share of each of the `classes`."""
    predicted = classes[values[:, : len(classes)].argmax(axis=1)] if len(classes) else values[:, 0]
    try:
        if not output.choices:
            return predicted.astype(np.float64)
        return [output.head.leaf_row([output.head.checked(one)])[0] for one in predicted.tolist()]
    except ValueError as error:
        raise PolicyError(f"The tree's predictions do not fit the task. {error}") from error


def _last_to_round_below(thresholds: Floats) -> Floats:
    """scikit-learn asks `float32(x) <= threshold`. This is the greatest `x` for which it holds."""
    # A split that only tells missing values from the rest has an infinite threshold.
    most = np.nextafter(np.finfo(np.float32).max, np.float32(0))
    below = np.minimum(thresholds, most).astype(np.float32)
    below = np.where(below > thresholds, np.nextafter(below, -np.float32(np.inf)), below)
    halfway = (below.astype(np.float64) + np.nextafter(below, np.float32(np.inf))) / 2
    return np.where(halfway.astype(np.float32) == below, halfway, np.nextafter(halfway, -np.inf))


def _questions(schema: Schema, names: Any, tree: Any, limits: Floats) -> tuple[Floats, Floats]:
    """Each split on the schema's columns. The tree reads a category as its number."""
    features = [feature.name for feature in schema.features]
    if names is not None and set(names) <= set(features):
        sources = np.array([features.index(name) for name in names])
    elif tree.n_features == len(features):
        sources = np.arange(len(features))
        pairs = () if names is None else zip(names, features, strict=True)
        if moved := [name for name, feature in pairs if name != feature and name in features]:
            raise PolicyError(
                f"The tree reads '{moved[0]}' in another place than the task has it, and other "
                f"features by names that the task lacks. Name them {', '.join(features):.200}."
            )
    else:
        raise PolicyError(
            f"The tree reads {tree.n_features} features, but the task has {len(features)}: "
            f"{', '.join(features):.200}."
        )
    asked = sources[tree.feature[tree.children_left >= 0]]
    if hidden := [features[source] for source in asked if schema.features[source].excluded]:
        raise PolicyError(f"The tree reads '{hidden[0]}', which the description excludes.")
    own = asked[:, None] == [column.source for column in schema.columns]
    numbers = np.array([column.equals for column in schema.columns], np.float64)
    is_category = (own & ~np.isnan(numbers)).any(axis=1)
    return own & ~(numbers <= limits[:, None]), np.where(is_category, 0.5, limits)


def _children(tree: Any) -> Any:
    """Numbered as in a `Graph`: the splits, and then the leaves."""
    is_leaf = tree.children_left < 0
    number = np.argsort(np.argsort(is_leaf, kind="stable"))
    return number[np.column_stack([tree.children_left, tree.children_right])[~is_leaf]]


def fit_cart(
    samples: Samples,
    *,
    max_splits: int | None = None,
    depth: int | None = None,
    seed: int = 0,
    **_: Any,
) -> Graph:
    """An axis-aligned tree with constant leaves, grown best split first."""
    from sklearn.tree import DecisionTreeRegressor

    # The squared error of class probabilities is the Gini impurity, and it suits soft targets too.
    model = DecisionTreeRegressor(max_depth=depth or None, random_state=seed)
    if 0 in (max_splits, depth):
        model.set_params(min_samples_split=len(samples.x) + 1)
    elif max_splits is not None:
        model.set_params(max_leaf_nodes=max_splits + 1)
    model.fit(samples.x, samples.targets, sample_weight=samples.weights)
    graph = _scores_of(model, samples.x)
    means = graph.leaf_biases
    leaves = graph.leaves if samples.is_regression else ClassLeaves(means.argmax(axis=1), means)
    return graph.replace(leaves=leaves)


def fit_estimator(
    estimator: Any, samples: Samples, *, max_splits: int | None, seed: int, **_: Any
) -> Graph:
    """Fits a copy of the user's estimator. It sets its own size, unless one leaf is asked for."""
    from sklearn.base import clone, is_classifier
    from sklearn.utils.validation import has_fit_parameter

    chooses, labels = is_classifier(estimator), samples.targets.argmax(axis=1)
    if chooses and samples.is_regression:
        raise InputError(
            f"A {type(estimator).__name__} chooses among classes, but these actions are numbers. "
            "Pass a regressor."
        )
    if chooses and np.ptp(labels[samples.weights > 0]) == 0:
        max_splits = 0  # Many classifiers refuse a single class.
    if max_splits == 0:
        return fit_cart(samples, max_splits=0)
    model, x, y = clone(estimator), samples.x, labels if chooses else samples.targets
    y = y[:, 0] if y.shape[1:] == (1,) else y
    parameters = model.get_params().items()
    model.set_params(**{k: seed for k, v in parameters if k.endswith("random_state") and v is None})
    if np.ptp(samples.weights) == 0:
        model.fit(x, y)
    elif has_fit_parameter(model, "sample_weight"):
        model.fit(x, y, sample_weight=samples.weights)
    else:  # Rows are drawn by their weight instead, as in VIPER.
        shares = samples.weights / samples.weights.sum()
        rows = np.random.default_rng(seed).choice(len(x), len(x), p=shares)
        model.fit(x[rows], y[rows])
    graph = _scores_of(model, x)
    if samples.is_regression:
        return graph
    if not graph.leaves.preferences[0]:
        graph = argmax_graph(graph)
    chosen = graph.leaf_biases[:, 0].astype(np.int64)
    return graph.replace(leaves=ClassLeaves(model.classes_[chosen] if chooses else chosen))


def _scores_of(model: Any, x: Floats) -> Graph:
    """A fitted model, whose leaves give its numbers, a score for each class, or the class."""
    model, n_columns = getattr(model, "best_estimator_", model), x.shape[1]
    if isinstance(policy := getattr(model, "graph_", None), TreePolicy):
        return policy.graph
    if is_scikit_tree(model):
        tree, is_leaf = model.tree_, model.tree_.children_left < 0
        values = tree.value[is_leaf].reshape(is_leaf.sum(), -1)
        leaves = LinearLeaves(np.zeros((*values.shape, n_columns)), values)
        weights = tree.feature[~is_leaf, None] == np.arange(n_columns)
        return Graph(weights, tree.threshold[~is_leaf], _children(tree), leaves)
    if hasattr(model, "coef_") and hasattr(model, "intercept_"):
        weights = np.reshape(model.coef_, (-1, n_columns))
        biases = np.broadcast_to(model.intercept_, len(weights))
        own = getattr(model, "decision_function", model.predict)(x).reshape(len(x), -1)
        # A model with a link function, such as Poisson regression, has coefficients too.
        if own.shape[1] == len(weights) and np.allclose(own, x @ weights.T + biases):
            if len(getattr(model, "classes_", ())) == 2:  # It gives the second class's lead alone.
                weights, biases = np.vstack([0 * weights, weights]), np.append(0.0, biases)
            return Graph(x[:0], [], [], LinearLeaves([weights], [biases]))
    if len(steps := getattr(model, "steps", ())) == 1:
        return _scores_of(model[0], x)
    if steps and (scaling := _scaling_of(model[:-1], x)):
        return to_raw_units(_scores_of(model[-1], x), *scaling)
    raise UnsupportedError(
        f"A {type(model).__name__} cannot be written as rules. A student is a scikit-learn tree "
        "or linear model, also behind a scaler or in a search, or has a TreePolicy as `graph_`."
    )


def _scaling_of(transformer: Any, x: Floats) -> tuple[Floats, Floats] | None:
    """The `mean` and `scale` by which it gives `(x - mean) / scale`, if that is what it does."""
    ends = np.array([x.min(axis=0), x.max(axis=0) + (np.ptp(x, axis=0) == 0)])
    moved = np.asarray(transformer.transform(np.vstack([ends, x])))
    if moved.shape[1] != x.shape[1] or (moved[0] == moved[1]).any():
        return None
    scale = (ends[1] - ends[0]) / (moved[1] - moved[0])
    mean = ends[0] - scale * moved[0]
    return (mean, scale) if np.allclose((x - mean) / scale, moved[2:], atol=1e-6) else None
