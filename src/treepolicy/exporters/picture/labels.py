"""What stands in a node: a split's question, an action's name, or a leaf's equations."""

import math

import numpy as np

from treepolicy.exporters.picture.markup import bold, cell, more, row, small, stack, table, text
from treepolicy.exporters.subgraphs import Subgraph
from treepolicy.language import NodeFormatter
from treepolicy.policy import ContinuousActions, Floats, LinearLeaves
from treepolicy.policy.names import with_unit

MAX_TERMS = 32
MAX_OUTPUTS = 8

_MAX_LINE_LENGTH = 44
_MAX_TERMS_IN_A_COLUMN = 12
_MOST_ROWS_A_FEATURE = 1.5  # Beyond that, separate equations are much taller than one table.
_NO_SIGN = "   "  # As wide as "+ ".


class Labels:
    """Writes labels as markup, and notes whether any number in them was rounded."""

    def __init__(self, part: Subgraph, digits: int | None) -> None:
        self._part, self._graph, self._schema = part, part.graph, part.policy.schema
        self._formatter = NodeFormatter(part.policy, digits)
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
        if line := _on_one_line(addends):
            return stack(f"{line} {comparison}")
        return stack(_as_table(addends), more(len(terms) - MAX_TERMS, "term"), bold(comparison))

    def leaf(self, leaf: int) -> str:
        """The choices, and then the equations of each head that has numbers."""
        leaves, actions = self._graph.leaves, self._schema.actions
        if not isinstance(leaves, LinearLeaves):
            return _preferences(self._part.preferences(leaf))
        lines = [bold(text(choice)) for choice in self._part.choices(leaf)]
        lines += [
            self._equations(leaves, leaf, head, own)
            for head, own in zip(actions.heads, actions.slices, strict=True)
            if isinstance(head, ContinuousActions)
        ]
        if len(lines) == 1:
            return lines[0]
        return stack(*lines[:MAX_OUTPUTS], more(len(lines) - MAX_OUTPUTS, "head"), align="left")

    def _equations(
        self, leaves: LinearLeaves, leaf: int, actions: ContinuousActions, own: slice
    ) -> str:
        """A sum for each action. Dense ones share a table, with the features at the side."""
        outputs = slice(own.start, min(own.stop, own.start + MAX_OUTPUTS))
        weights, biases = leaves.weights[leaf, outputs], leaves.biases[leaf, outputs]
        columns = np.flatnonzero(weights.any(axis=0)).tolist()
        shown = columns[:MAX_TERMS]
        headings = [f"{text(label)} =" for label in actions.labels[:MAX_OUTPUTS]]
        finer = [self._formatter.for_sum(*one) for one in leaves.equations[leaf][outputs]]
        per_feature = max(_MOST_ROWS_A_FEATURE, len(weights) / 2)  # Or the table is mostly dots.
        if len(weights) == 1 or np.count_nonzero(weights) <= per_feature * len(columns):
            sums = zip(headings, weights, biases, finer, strict=True)
            lines = [stack(*(self._equation(*one, shown) for one in sums), align="left")]
        else:
            rows = [
                self._addends(weights[:, column], finer) + _left(f" × {self._feature(column)}")
                for column in shown
            ]
            rows += [self._addends(biases, finer)] if biases.any() else []
            heading = "".join(_left(bold(f"{heading}  ")) for heading in headings)
            lines = [table(map(row, [heading, *rows]))]
        constants = leaves.biases[leaf, own]
        is_as_written = (
            not leaves.weights[leaf, own].any()
            and (actions.apply_rule(constants) == constants).all()
        )
        return stack(
            *lines,
            more(len(columns) - MAX_TERMS, "feature"),
            more(len(actions.names) - MAX_OUTPUTS, "action"),
            "" if is_as_written else self._output_rule(actions),
        )

    def _equation(
        self, heading: str, weights: Floats, bias: float, finer: NodeFormatter, columns: list[int]
    ) -> str:
        addends = [
            (self._signed(weights[column], finer), self._feature(column))
            for column in columns
            if weights[column]
        ]
        if not addends:
            return bold(f"{heading} {self._number(bias, finer)}")
        addends += [(self._signed(bias, finer), "")] if bias else []
        if line := _on_one_line(addends):
            return f"{bold(heading)} {line}"
        return stack(bold(heading), _as_table(addends), align="left")

    def _addends(self, values: Floats, formatters: list[NodeFormatter]) -> str:
        pairs = zip(values, formatters, strict=True)
        addends = (self._signed(value, own) if value else f"{_NO_SIGN}·" for value, own in pairs)
        return "".join(_left(f"{addend}   ") for addend in addends)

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


def _preferences(names: list[str]) -> str:
    first, *others = (bold(text(name)) for name in names[:MAX_OUTPUTS])
    if not others:
        return first
    return stack(
        first, *(f"else {name}" for name in others), more(len(names) - MAX_OUTPUTS, "action")
    )


def _product(factor: str, name: str) -> str:
    """A constant has no name."""
    sign, size = factor.split()
    if not name:
        return factor
    return f"{sign} {name}" if size == "1" else f"{factor} × {name}"


def _on_one_line(addends: list[tuple[str, str]]) -> str:
    """Empty if that would be too long."""
    line = " ".join(_product(*addend) for addend in addends).removeprefix("+ ")
    return line if len(line) <= _MAX_LINE_LENGTH else ""


def _as_table(addends: list[tuple[str, str]]) -> str:
    first, *rest = (_product(*addend) for addend in addends)
    first = _NO_SIGN + first.removeprefix("+ ") if first.startswith("+") else first
    return table(_in_columns([_left(item) for item in (first, *rest)]))


def _left(markup: str) -> str:
    return cell(markup, align="left")


def _in_columns(items: list[str]) -> list[str]:
    """Rows that read down the first column, then down the second."""
    if len(items) <= _MAX_TERMS_IN_A_COLUMN:
        return [row(item) for item in items]
    height = math.ceil(len(items) / 2)
    return [row(cell(width=10).join(items[start::height])) for start in range(height)]
