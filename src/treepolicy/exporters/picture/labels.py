"""A node's label, in Graphviz's HTML-like markup. Users' text enters through `text` alone."""

import html
import math
from collections import Counter
from collections.abc import Iterable, Sized

from treepolicy.exporters.captions import printable
from treepolicy.exporters.palette import MUTED, NEGATIVE, POSITIVE, tint
from treepolicy.phrasing import counted
from treepolicy.policy import Output
from treepolicy.policy.leaves import Answer
from treepolicy.policy.names import with_unit
from treepolicy.policy.printing.subgraphs import Addend, Subgraph, signed

MAX_TERMS, MAX_OUTPUTS, MAX_TEXT_LENGTH = 32, 8, 200
SMALL_SIZE = 9.5

_MAX_LINE_LENGTH = 44
_MAX_TERMS_IN_A_COLUMN = 12
_MOST_TERMS_AS_EQUATIONS = 8  # Of several actions. More are a table.
_PALEST, _DARKEST = 0.1, 0.75  # Dark text is still legible on the darkest.
_NO_SIGN = "   "  # As wide as "+ ".


def question_label(part: Subgraph, split: int) -> str:
    """A short sum on one line; a long one as a column, or as two."""
    left, relation, right = part.question(split)
    bound = (text(one.name) or _minus(one.number) for one in right)
    comparison = " ".join([text(relation), *bound])
    if len(left) == 1 and left[0].number == "1":
        return stack(f"{text(left[0].name)} {comparison} {text(left[0].unit)}".rstrip())
    if line := _on_one_line(left):
        return stack(f"{line} {comparison}")
    return stack(_in_columns(left[:MAX_TERMS]), more(left, MAX_TERMS, "term"), bold(comparison))


def leaf_label(part: Subgraph, leaf: int) -> str:
    """The choices, and then the equations: one under another, or side by side in a table."""
    if names := [bold(text(name)) for name in part.preferences(leaf)]:
        others = [f"else {name}" for name in names[1:MAX_OUTPUTS]]
        return stack(names[0], *others, more(names, MAX_OUTPUTS, "action")) if others else names[0]
    node, answers = part.graph.n_splits + leaf, part.answers(leaf)
    choices = [bold(text(choice)) for choice in part.choices(leaf)[:MAX_OUTPUTS]]
    numbers = [answer for answer in answers if not answer.choices][:MAX_OUTPUTS]
    sums = [part.equation(node, answer) for answer in numbers]
    effects: Counter[int] = Counter()
    for addends in sums:
        effects.update({one.column: one.effect for one in addends if one.name})
    columns = sorted(effects, key=lambda c: (0 if part.spreads is None else -effects[c], c))
    hidden = set(columns[MAX_TERMS:])
    sums = [[one for one in addends if one.column not in hidden] for addends in sums]
    if is_table(answers):
        equations = [_shaded_table(numbers, sums, columns[:MAX_TERMS])]
    else:
        equations = [_equation(part, *pair) for pair in zip(numbers, sums, strict=True)]
        numbers = [answer for answer in numbers if answer.terms]
    return stack(
        stack(*choices, *equations, align="left"),
        more(columns, MAX_TERMS, "feature"),
        more(answers, len(choices) + len(sums), "action"),
        *_output_rules(part, [answer.output for answer in numbers], len(answers)),
    )


def is_table(answers: list[Answer]) -> bool:
    counts = [len(answer.terms) for answer in answers if not answer.choices][:MAX_OUTPUTS]
    return len(counts) > 1 and sum(counts) > _MOST_TERMS_AS_EQUATIONS


def _equation(part: Subgraph, answer: Answer, addends: list[Addend]) -> str:
    heading = f"{text(answer.output.label)} ="
    if not answer.terms:
        return bold(f"{heading} {_minus(part.constant(answer))}")
    if (line := _on_one_line(addends)) or not addends:
        return f"{bold(heading)} {line}"
    return stack(bold(heading), _in_columns(addends), align="left")


def _shaded_table(answers: list[Answer], sums: list[list[Addend]], columns: list[int]) -> str:
    """A row for each feature and a column for each action, shaded by sign and effect."""
    names = {one.column: _name(one) or "<i>constant</i>" for addends in sums for one in addends}
    rows = {c: [cell(f"{names[c]}  ", align="right")] for c in [*columns, -1] if c in names}
    for addends in sums:
        cells, largest = {-1: cell()}, max((one.effect for one in addends), default=0) or 1
        for number, name, _, column, effect in addends:
            strength = _PALEST + effect / largest * (_DARKEST - _PALEST)
            shade = tint(NEGATIVE if number.startswith("-") else POSITIVE, strength)
            cells[column] = cell(_minus(number), bgcolor=shade) if name else cell(_minus(number))
        for column, row in rows.items():
            row.append(cells.get(column, cell(bgcolor="white")))
    headings = (cell(bold(f" {text(answer.output.label)} ")) for answer in answers)
    return table(map("".join, [[cell(), *headings], *rows.values()]), spacing=1)


def _output_rules(part: Subgraph, outputs: list[Output], n_outputs: int) -> Iterable[str]:
    """A line for each rule. It names its actions, unless it is that of them all."""
    names: dict[str, list[str]] = {}
    for output in outputs:
        steps = ["rounded"] * output.is_whole
        if output.rule != "identity":
            low, high = (_minus(part.number(end)) for end in (output.low, output.high))
            verb = output.curve.caption if output.curve else "clipped"
            steps.insert(0, f"{verb} to [{low}, {high}]")
        if steps:
            names.setdefault(", ".join(steps), []).append(output.name)
    for rule, own in names.items():
        is_shared = len(own) >= min(n_outputs, MAX_OUTPUTS)
        yield small(f"then {rule}" if is_shared else f"{text(', '.join(own))}: then {rule}")


def _minus(number: str) -> str:
    return number.replace("-", "−")


def _name(addend: Addend) -> str:
    return text(with_unit(addend.name, addend.unit))


def _products(addends: list[Addend]) -> list[str]:
    return [signed(_minus(one.number), _name(one), " × ", "−") for one in addends]


def _on_one_line(addends: list[Addend]) -> str:
    """Empty if that would be too long."""
    line = " ".join(_products(addends)).removeprefix("+ ")
    return line if len(line) <= _MAX_LINE_LENGTH else ""


def _in_columns(addends: list[Addend]) -> str:
    """They read down the first column, and if they are many, then down a second."""
    first, *rest = _products(addends)
    first = _NO_SIGN + first[2:] if first.startswith("+") else first
    items = [cell(product, align="left") for product in (first, *rest)]
    height = len(items) if len(items) <= _MAX_TERMS_IN_A_COLUMN else math.ceil(len(items) / 2)
    return table(cell(width=10).join(items[start::height]) for start in range(height))


# Markup


def text(plain: str) -> str:
    if len(plain) > MAX_TEXT_LENGTH:
        plain = plain[:MAX_TEXT_LENGTH] + "…"
    # Graphviz reads `\N` as the node's name.
    return html.escape(printable(plain).replace("\\", "\\\\"))


def bold(markup: str) -> str:
    return f"<b>{markup}</b>"


def small(markup: str) -> str:
    return f'<font color="{MUTED}" point-size="{SMALL_SIZE}">{markup}</font>'


def cell(markup: str = "", **attributes: object) -> str:
    written = "".join(f' {name}="{value}"' for name, value in attributes.items())
    return f"<td{written}>{markup}</td>"


def table(rows: Iterable[str], spacing: int = 0, padding: int = 1) -> str:
    body = "".join(f"<tr>{cells}</tr>" for cells in rows)
    return f'<table border="0" cellspacing="{spacing}" cellpadding="{padding}">{body}</table>'


def stack(*lines: str, align: str = "center") -> str:
    """The lines that are not empty, one above the other."""
    return table(cell(line, align=align) for line in lines if line)


def more(items: Sized, n_shown: int, noun: str) -> str:
    """Says what was left out, if anything was."""
    count = len(items) - n_shown
    return f"<i>… and {counted(count, f'more {noun}')}</i>" if count > 0 else ""
