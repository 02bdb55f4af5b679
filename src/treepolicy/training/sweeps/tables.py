"""A sweep's summary as people read it, in Markdown and in LaTeX."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import pandas as pd

from treepolicy.training.sweeps.aggregation import Aggregate

_MOST_DECIMALS = 9
_FEW_SEEDS = "With two or three seeds, an interval is only their range, and covers less than 95%."
_STEPS = "Steps are those of learning. All steps adds any teacher's, validation and the search."
# Each figure's heading, in the order of the columns. A table shows those that its frame has.
_RETURNS = {"validation_return": "validation", "mean": "mean [95%]", "iqm": "IQM [95%]"}
_RETURNS |= {"worst": "worst", "teacher_mean_return": "teacher"}
_COUNTS = {"requirements_met": "met requirements", "n_splits": "splits", "n_terms": "terms"}
_TOTALS = {"n_parameters": "parameters", "env_steps": "steps", "total_steps": "all steps"}

_LATEX = str.maketrans(
    {char: "\\" + char for char in "#$%&_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # After \\, these would be its arguments.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


class SummaryTable(NamedTuple):
    """The columns of `names` hold users' text, and those of `numbers` our own figures."""

    title: str
    names: dict[str, list[str]]
    numbers: dict[str, list[str]]
    notes: list[str]


def summary_tables(table: pd.DataFrame, aggregate: Aggregate) -> list[SummaryTable]:
    tables = [_by_environment(table)]
    if len(scores := aggregate.scores):
        numbers = _columns(scores, {"environments": "environments", "runs": "runs"}, 0)
        numbers |= _columns(scores, _RETURNS, 2)
        scales = "; ".join(
            f"{s.env} {s.random:.4g} to {s.best:.4g}" for s in aggregate.scales.itertuples()
        )
        note = f"0 is the return of random actions, and 1 the best variant's mean: {scales}."
        names = {"policy": scores["variant"].tolist()}
        tables.append(SummaryTable("Normalised return", names, numbers, [note]))
    if len(pairs := aggregate.improvement):
        names = {"policy": pairs["variant"].tolist(), "over": pairs["over"].tolist()}
        numbers = _columns(pairs, {"probability": "probability [95%]"}, 2)
        note = "The chance that a run beats a run of the other, averaged over the environments."
        tables.append(SummaryTable("Probability of improvement", names, numbers, [note]))
    if len(tables) > 1:
        if table["seeds"].between(2, 3).any():
            tables[-1].notes.append("With so few seeds, these intervals are too narrow.")
        tables[-1].notes.extend(aggregate.notes)
    elif table["env"].nunique() > 1:
        tables[0].notes.extend(aggregate.notes)
    return tables


def _by_environment(table: pd.DataFrame) -> SummaryTable:
    seeds = zip(table["seeds"], table["failed"], strict=True)
    numbers = {"seeds": [f"{n} (+{failed} failed)" if failed else str(n) for n, failed in seeds]}
    numbers |= _columns(table, _RETURNS, _return_decimals(table))
    percent = 100 * table.filter(["teacher_agreement"])
    numbers |= _columns(percent, {"teacher_agreement": "agreement %"}, 1)
    for key in table.filter(list(_COUNTS)):
        numbers |= _columns(table, {key: _COUNTS[key]}, int((table[key].dropna() % 1).any()))
    numbers |= _columns(table, _TOTALS, 0)
    names = {"environment": table["env"].tolist(), "policy": table["variant"].tolist()}
    notes = [_FEW_SEEDS] * bool(table["seeds"].between(2, 3).any()) + [_STEPS]
    return SummaryTable("Test return over the seeds", names, numbers, notes)


def _return_decimals(table: pd.DataFrame) -> int:
    """Three digits of each environment's largest return, and at least one decimal."""
    if "mean" not in table:
        return 1
    sizes = table["mean"].abs().groupby(table["env"]).max()
    needed = (2 - math.floor(math.log10(size)) for size in sizes if size > 0)
    return min(max([1, *needed]), _MOST_DECIMALS)


def _columns(frame: pd.DataFrame, headings: dict[str, str], decimals: int) -> dict[str, list[str]]:
    def cell(row: dict[str, float], key: str) -> str:
        value, low, high = (
            "" if pd.isna(row.get(name)) else f"{row[name]:z,.{decimals}f}"
            for name in (key, f"{key}_low", f"{key}_high")
        )
        return f"{value} [{low}, {high}]" if low else value

    rows = frame.to_dict("records")
    return {headings[key]: [cell(row, key) for row in rows] for key in headings if key in frame}


def to_markdown(tables: Sequence[SummaryTable]) -> str:
    blocks: list[str] = []
    for table in tables:
        header, *rows = _lines(table, _as_markdown_text, str)
        lines = [header, ["---"] * len(header), *rows]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        blocks += [f"{table.title}:"] if blocks else []
        blocks.append(
            "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
        )
        blocks.append("\n".join(map(_as_markdown_text, table.notes)))
    return "\n\n".join(blocks) + "\n"


def to_latex(tables: Sequence[SummaryTable]) -> str:
    """To `\\input` into a document that uses booktabs and graphicx."""

    def figure(text: str) -> str:
        return text.replace("%", r"\%").replace("-", "$-$")

    lines = [r"% Needs \usepackage{booktabs,graphicx}."]
    for table in tables:
        header, *rows = (
            " & ".join(line) + r" \\" for line in _lines(table, _as_latex_text, figure)
        )
        lines += [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_as_latex_text(' '.join([table.title + '.', *table.notes]))}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{'l' * len(table.names)}{'r' * len(table.numbers)}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def _lines(
    table: SummaryTable, name: Callable[[str], str], figure: Callable[[str], str]
) -> list[list[str]]:
    columns = [[heading, *map(name, cells)] for heading, cells in table.names.items()]
    columns += [list(map(figure, [heading, *cells])) for heading, cells in table.numbers.items()]
    return [list(line) for line in zip(*columns, strict=True)]


def _as_markdown_text(text: str) -> str:
    """An underscore inside a word is no markup, and stays as it is."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _as_latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", " ".join(text.split()).translate(_LATEX))
