"""What stands in a node: a split's question, an action's name, or a leaf's equations."""

import math

import numpy as np

from treepolicy.exporters.picture.markup import bold, cell, row, small, stack, table, text
from treepolicy.graph import ContinuousActions, Floats, LinearLeaves, TreePolicy
from treepolicy.graph.names import with_unit
from treepolicy.graph.rules import NodeFormatter
from treepolicy.phrasing import counted

MAX_TERMS = 32
MAX_OUTPUTS = 8

_MAX_LINE_LENGTH = 44
_MAX_TERMS_IN_A_COLUMN = 12
_NO_SIGN = "   "  # As wide as "+ ".


class Labels:
    """Writes labels as markup, and notes whether any number in them was rounded."""

    def __init__(self, policy: TreePolicy, digits: int | None) -> None:
        self._graph, self._schema = policy.graph, policy.schema
        self._formatter = NodeFormatter(policy, digits)
        self.has_rounded = False

    def question(self, split: int) -> str:
        """A short sum on one line; a long one as a column, or as two."""
        formatter, (terms, threshold, _, _) = self._formatter, self._graph.splits[split]
        if formatter.is_yes_or_no(split):
            return stack(text(formatter.question(split)))
        sign, finer = formatter.sign(split), formatter.for_split(split)
        relation = text(">" if sign > 0 else "<")
        if moment := formatter.moment(split):
            return stack(f"{text(formatter.term(terms[0][0], 1))} {relation} {text(moment)}")
        comparison = f"{relation} {self._number(sign * threshold, finer)}"
        if len(terms) == 1 and abs(terms[0][1]) == 1:
            column = terms[0][0]
            name, unit = formatter.term(column, 1), self._schema.columns[column].feature.unit
            return stack(f"{text(name)} {comparison} {text(unit)}".rstrip())
        addends = [
            (self._signed(sign * weight, finer), self._feature(column))
            for column, weight in terms[:MAX_TERMS]
        ]
        line = " ".join(_product(*addend) for addend in addends).removeprefix("+ ")
        if len(line) <= _MAX_LINE_LENGTH:
            return stack(f"{line} {comparison}")
        addends[0] = (addends[0][0].replace("+ ", _NO_SIGN), addends[0][1])
        rows = _in_columns([_left(factor) + _left(f" × {name}") for factor, name in addends])
        return stack(table(rows), _more(len(terms) - MAX_TERMS, "term"), bold(comparison))

    def leaf(self, leaf: int) -> str:
        leaves, actions = self._graph.leaves, self._schema.actions
        if isinstance(leaves, LinearLeaves) and isinstance(actions, ContinuousActions):
            return self._equations(leaves, leaf, actions)
        return bold(text(self._formatter.leaf(leaf)[0]))

    def _equations(self, leaves: LinearLeaves, leaf: int, actions: ContinuousActions) -> str:
        """Each action's sum runs down a column; the features stand once, at the side."""
        weights, biases = leaves.weights[leaf, :MAX_OUTPUTS], leaves.biases[leaf, :MAX_OUTPUTS]
        columns = np.flatnonzero(weights.any(axis=0)).tolist()
        headings = [f"{text(label)} =" for label in actions.labels[:MAX_OUTPUTS]]
        finer = [self._formatter.for_sum(*one) for one in leaves.equations[leaf][:MAX_OUTPUTS]]
        if not columns:
            pairs = zip(headings, biases, finer, strict=True)
            lines = [bold(f"{heading} {self._number(bias, own)}") for heading, bias, own in pairs]
        else:
            rows = [
                self._addends(weights[:, column], finer) + _left(f" × {self._feature(column)}")
                for column in columns[:MAX_TERMS]
            ]
            rows += [self._addends(biases, finer)] if biases.any() else []
            span = 2 if len(headings) == 1 else 1
            heading = "".join(_left(bold(f"{h}  "), colspan=span) for h in headings)
            lines = [table(map(row, [heading, *rows]))]
        return stack(
            *lines,
            _more(len(columns) - MAX_TERMS, "feature"),
            _more(len(actions.names) - MAX_OUTPUTS, "action"),
            self._output_rule(actions),
        )

    def _addends(self, values: Floats, formatters: list[NodeFormatter]) -> str:
        gap = "   " if len(values) > 1 else ""
        pairs = zip(values, formatters, strict=True)
        addends = (self._signed(value, own) if value else f"{_NO_SIGN}·" for value, own in pairs)
        return "".join(_left(addend + gap) for addend in addends)

    def _output_rule(self, actions: ContinuousActions) -> str:
        if actions.rule == "identity":
            return ""
        verb = "clipped" if actions.rule == "clip" else "tanh, scaled"
        ranges = [
            f"[{self._number(low, self._formatter)}, {self._number(high, self._formatter)}]"
            for low, high in zip(*(bound[:MAX_OUTPUTS] for bound in actions.bounds), strict=True)
        ]
        return small(f"then {verb} to {ranges[0] if len(set(ranges)) == 1 else ', '.join(ranges)}")

    def _feature(self, column: int) -> str:
        unit = self._schema.columns[column].feature.unit
        return text(with_unit(self._formatter.term(column, 1), unit))

    def _signed(self, value: float, formatter: NodeFormatter) -> str:
        return f"{'−' if value < 0 else '+'} {self._number(abs(value), formatter)}"

    def _number(self, value: float, formatter: NodeFormatter) -> str:
        written = formatter.number(value)
        self.has_rounded |= float(written) != value
        return written.replace("-", "−")


def _product(factor: str, name: str) -> str:
    sign, size = factor.split()
    return f"{sign} {name}" if size == "1" else f"{factor} × {name}"


def _left(markup: str, **attributes: object) -> str:
    return cell(markup, align="left", **attributes)


def _more(count: int, noun: str) -> str:
    return f"<i>… and {counted(count, f'more {noun}')}</i>" if count > 0 else ""


def _in_columns(items: list[str]) -> list[str]:
    """Rows that read down the first column, then down the second."""
    if len(items) <= _MAX_TERMS_IN_A_COLUMN:
        return [row(item) for item in items]
    height = math.ceil(len(items) / 2)
    return [row(cell(width=10).join(items[start::height])) for start in range(height)]
