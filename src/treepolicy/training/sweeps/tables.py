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
        numbers = {key: _column(scores, key, 0) for key in ("environments", "runs")}
        numbers |= {
            "mean [95%]": _column(scores, "mean", 2),
            "IQM [95%]": _column(scores, "iqm", 2),
        }
        scales = "; ".join(
            f"{s.env} {s.random:.4g} to {s.best:.4g}" for s in aggregate.scales.itertuples()
        )
        note = f"0 is the return of random actions, and 1 the best variant's mean: {scales}."
        names = {"policy": scores["variant"].tolist()}
        tables.append(SummaryTable("Normalised return", names, numbers, [note]))
    if len(pairs := aggregate.improvement):
        names = {"policy": pairs["variant"].tolist(), "over": pairs["over"].tolist()}
        numbers = {"probability [95%]": _column(pairs, "probability", 2)}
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
    decimals = _return_decimals(table)
    failures = (f" (+{count} failed)" if count else "" for count in table["failed"])
    numbers = {
        "seeds": [f"{n}{failed}" for n, failed in zip(table["seeds"], failures, strict=True)]
    }
    if "validation_return" in table:
        numbers["validation"] = _column(table, "validation_return", decimals)
    for heading, key in {"mean [95%]": "mean", "IQM [95%]": "iqm", "worst": "worst"}.items():
        numbers[heading] = _column(table, key, decimals)
    if "teacher_mean_return" in table:
        numbers["teacher"] = _column(table, "teacher_mean_return", decimals)
        percent = table.assign(agreement=100 * table["teacher_agreement"])
        numbers["agreement %"] = _column(percent, "agreement", 1)
    if "requirements_met" in table:
        numbers["met requirements"] = _column(table, "requirements_met", 0)
    for heading, key in {"splits": "n_splits", "terms": "n_terms"}.items():
        is_whole = key not in table or not (table[key].dropna() % 1).any()
        numbers[heading] = _column(table, key, 0 if is_whole else 1)
    if "n_parameters" in table:
        numbers["parameters"] = _column(table, "n_parameters", 0)
    numbers |= {
        "steps": _column(table, "env_steps", 0),
        "all steps": _column(table, "total_steps", 0),
    }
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


def _column(frame: pd.DataFrame, key: str, decimals: int) -> list[str]:
    """With the interval, where the frame has one."""
    cells = []
    for row in frame.to_dict("records"):
        value, low, high = (
            "" if pd.isna(row.get(name)) else f"{row[name]:z,.{decimals}f}"
            for name in (key, f"{key}_low", f"{key}_high")
        )
        cells.append(f"{value} [{low}, {high}]" if low else value)
    return cells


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
