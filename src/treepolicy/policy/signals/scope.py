"""The names that a signal may use, and what each stands for."""

from collections.abc import Mapping, Sequence

from treepolicy.policy.features import Feature
from treepolicy.policy.heads import Actions, DiscreteActions
from treepolicy.policy.signals.expression import Expression, number


class Scope:
    """Grows by each signal. A name hides an earlier one, and the actions come first."""

    def __init__(self, features: Sequence[Feature], actions: Actions) -> None:
        self.expressions: list[Expression] = []
        self.places: dict[str, Expression] = {}
        self._labels: dict[Expression, dict[str, int]] = {}
        self._names: dict[Expression, str] = {}
        self.actions = actions
        for index, name in enumerate(actions.output_names):
            self._add(name, Expression("action", index=index))
        for head, outputs in zip(actions.heads, actions.slices, strict=True):
            if isinstance(head, DiscreteActions):
                self._labels[Expression("action", index=outputs.start)] = head.places
        for index, feature in enumerate(features):
            self._add(feature.name, place := Expression("input", index=index))
            self._labels[place] = {
                label: value for value, label in enumerate(feature.categories, feature.start)
            }

    def add_constants(self, constants: Mapping[str, float]) -> None:
        self.places |= {name: number(value) for name, value in constants.items()}

    def add_signal(self, name: str, expression: Expression) -> None:
        self._add(name, Expression("signal", index=len(self.expressions)))
        self.expressions.append(expression)

    def name_of(self, place: Expression) -> str:
        return self._names[place]

    def labels_of(self, tree: Expression) -> dict[str, int]:
        """What the values of a category or a choice are called, also as it was a step ago."""
        if tree.op == "previous":
            return self.labels_of(tree.operands[0])
        if tree.op == "signal":
            return self.labels_of(self.expressions[tree.index])
        return {} if tree.operands else self._labels.get(tree, {})

    def _add(self, name: str, place: Expression) -> None:
        self.places[name], self._names[place] = place, name
