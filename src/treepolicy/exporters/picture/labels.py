"""What stands in a node: a split's question, an action's name, or a leaf's equations."""

import math
from collections import Counter

from treepolicy.exporters.palette import NEGATIVE, POSITIVE, tint
from treepolicy.exporters.picture.markup import bold, cell, more, row, small, stack, table, text
from treepolicy.exporters.subgraphs import Subgraph, constant_of
from treepolicy.policy.leaves import Answer
from treepolicy.policy.names import with_unit
from treepolicy.policy.printing import NodeFormatter

MAX_TERMS = 32
MAX_OUTPUTS = 8

_MAX_LINE_LENGTH = 44
_MAX_TERMS_IN_A_COLUMN = 12
_MOST_TERMS_AS_EQUATIONS = 8  # Of several actions. More are a table.
_PALEST, _DARKEST = 0.1, 0.75  # Dark text is still legible on the darkest.
_NO_SIGN = "   "  # As wide as "+ ".


class Labels:
    """Writes labels as markup, and notes what in them the caption must explain."""

    def __init__(self, part: Subgraph, digits: int | None) -> None:
        self._part, self._graph, self._schema = part, part.graph, part.policy.schema
        self._formatter = NodeFormatter(part.policy, digits)
        self._literals = part.policy.literal_thresholds(part.graph)
        self.has_rounded = self.has_sums = self.has_table = False

    def question(self, split: int) -> str:
        """A short sum on one line; a long one as a column, or as two."""
        formatter, terms = self._formatter, self._graph.splits[split][0]
        if formatter.is_yes_or_no(split):
            return stack(text(formatter.question(split)))
        sign, finer = formatter.sign(split), formatter.for_split(split)
        relation = text(">" if sign > 0 else "<")
        if moment := formatter.moment(split):
            return stack(f"{text(formatter.term(terms[0][0], 1))} {relation} {text(moment)}")
        comparison = f"{relation} {self._number(sign * self._literals.item(split), finer)}"
        if len(terms) == 1 and abs(terms[0][1]) == 1:
            column = terms[0][0]
            name, unit = formatter.term(column, 1), self._schema.columns[column].feature.unit
            return stack(f"{text(name)} {comparison} {text(unit)}".rstrip())
        self.has_sums |= len(terms) > 1
        addends = [
            (self._signed(sign * weight, finer), self._feature(column))
            for column, weight in self._part.by_effect(split, terms)[:MAX_TERMS]
        ]
        if line := _on_one_line(addends):
            return stack(f"{line} {comparison}")
        return stack(_as_table(addends), more(len(terms) - MAX_TERMS, "term"), bold(comparison))

    def leaf(self, leaf: int) -> str:
        """The choices, and then the equations: one under another, or side by side in a table."""
        if preferences := self._part.preferences(leaf):
            return _preferences(preferences)
        node, answers = self._graph.n_splits + leaf, self._part.answers(leaf)
        choices = [bold(text(choice)) for choice in self._part.choices(leaf)[:MAX_OUTPUTS]]
        sums = [answer for answer in answers if not answer.choices][:MAX_OUTPUTS]
        columns = self._columns(node, sums)
        n_terms, shown = sum(len(one.terms) for one in sums), columns[:MAX_TERMS]
        is_table = len(sums) > 1 and n_terms > _MOST_TERMS_AS_EQUATIONS
        if is_table:
            equations = [self._table(node, sums, shown)]
        else:
            equations = [self._equation(node, one, shown) for one in sums]
        self.has_table |= is_table
        self.has_sums |= any(len(one.terms) > 1 for one in sums)
        return stack(
            stack(*choices, *equations, align="left"),
            more(len(columns) - MAX_TERMS, "feature"),
            more(len(answers) - len(choices) - len(sums), "action"),
            *self._output_rules([one for one in sums if one.terms or is_table], len(answers)),
        )

    def _columns(self, node: int, sums: list[Answer]) -> list[int]:
        """Those that any of them reads, in order of their effects together."""
        weights: Counter[int] = Counter()
        for answer in sums:
            weights.update({column: abs(weight) for column, weight in answer.terms})
        return [column for column, _ in self._part.by_effect(node, tuple(sorted(weights.items())))]

    def _equation(self, node: int, answer: Answer, columns: list[int]) -> str:
        heading = f"{text(answer.output.label)} ="
        finer = self._formatter.for_sum(answer.terms, answer.bias)
        if not answer.terms:
            return bold(f"{heading} {self._number(constant_of(answer), finer)}")
        addends = [
            (self._signed(weight, finer), self._feature(column))
            for column, weight in self._part.by_effect(node, answer.terms)
            if column in columns
        ]
        addends += [(self._signed(answer.bias, finer), "")] if answer.bias else []
        if line := _on_one_line(addends):
            return f"{bold(heading)} {line}"
        return stack(bold(heading), _as_table(addends), align="left")

    def _table(self, node: int, sums: list[Answer], columns: list[int]) -> str:
        """A row for each feature and a column for each action, shaded by sign and effect."""
        names = [cell(f"{self._feature(column)}  ", align="right") for column in columns]
        grid = [[cell(), *names, cell("<i>constant</i>  ", align="right")]]
        for answer in sums:
            finer = self._formatter.for_sum(answer.terms, answer.bias)
            effects = {column: self._part.effect(node, column, w) for column, w in answer.terms}
            cells = dict.fromkeys(columns, cell(bgcolor="white"))
            for column, weight in answer.terms:
                share = effects[column] / (max(effects.values()) or 1)
                strength = _PALEST + share * (_DARKEST - _PALEST)
                shade = tint(POSITIVE if weight > 0 else NEGATIVE, strength)
                cells[column] = cell(self._number(weight, finer), bgcolor=shade)
            heading = cell(bold(f" {text(answer.output.label)} "))
            constant = cell(self._number(answer.bias, finer) if answer.bias else "")
            grid.append([heading, *(cells[column] for column in columns), constant])
        rows = [row("".join(cells)) for cells in zip(*grid, strict=True)]
        return table(rows if any(one.bias for one in sums) else rows[:-1], spacing=1)

    def _output_rules(self, sums: list[Answer], n_outputs: int) -> list[str]:
        """A line for each rule. It names its actions, unless it is that of them all."""
        names: dict[str, list[str]] = {}
        for one in (answer.output for answer in sums):
            low, high = (self._number(end, self._formatter) for end in (one.low, one.high))
            steps = []
            if one.rule != "identity":
                verb = "clipped" if one.rule == "clip" else "tanh, scaled"
                steps.append(f"{verb} to [{low}, {high}]")
            steps += ["rounded"] * one.is_whole
            names.setdefault(", ".join(steps), []).append(one.name)
        return [
            small(
                f"{text(', '.join(own))}: " * (len(own) < min(n_outputs, MAX_OUTPUTS))
                + f"then {rule}"
            )
            for rule, own in names.items()
            if rule
        ]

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
    return table(_in_columns([cell(item, align="left") for item in (first, *rest)]))


def _in_columns(items: list[str]) -> list[str]:
    """Rows that read down the first column, then down the second."""
    if len(items) <= _MAX_TERMS_IN_A_COLUMN:
        return [row(item) for item in items]
    height = math.ceil(len(items) / 2)
    return [row(cell(width=10).join(items[start::height])) for start in range(height)]
