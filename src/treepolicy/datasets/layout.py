"""Finds the table among the rows of a sheet: its header, by the names that it must hold."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from treepolicy.datasets.table import DecimalMark, Table, check_distinct, folded, no_such_column
from treepolicy.errors import InputError

HEADER_WITHIN_ROWS = 100


class Row(NamedTuple):
    number: int
    cells: list[str]
    delimiter: str = ""


def find_header(rows: Iterable[Row], holding: Sequence[str], source: str) -> Row:
    """The row with the most names among those that name the most of `holding`."""
    candidates = [row for row in rows if sum(map(bool, row.cells)) > 1]
    is_numbered = all(name.isdecimal() for name in holding)

    def missing(row: Row) -> list[str]:
        names = set(map(folded, row.cells))
        return [name for name in holding if folded(name) not in names]

    def n_words(row: Row) -> int:
        return sum(cell[:1].isalpha() for cell in row.cells)

    if is_numbered:  # A row of values may hold the same number, and more words.
        candidates = [row for row in candidates if _could_be_numbered_header(row)]
    size = (lambda row: len(row.cells)) if is_numbered else n_words
    header = min(candidates, key=lambda r: (len(missing(r)), -size(r), r.number), default=None)
    if header is None or (missing(header) and n_words(header) < 2):
        raise InputError(
            f"{source} has no header with the column '{holding[0]}'. It needs a row that names two "
            "or more columns, separated by commas, semicolons or tabs."
        )
    if absent := missing(header):
        raise no_such_column(source, absent[0], filter(None, header.cells))
    return header._replace(cells=_trimmed(header.cells))


def _could_be_numbered_header(row: Row) -> bool:
    numbers = [cell for cell in row.cells if re.fullmatch(r"[-+]?[\d.,]*\d(e[-+]?\d+)?", cell)]
    return all(map(str.isdecimal, numbers)) and all(
        int(first) < int(second) for first, second in itertools.pairwise(numbers)
    )


def table_under(header: Row, rows: list[Row], source: str, mark: DecimalMark | None) -> Table:
    body, notes = _body(rows, header, source)
    columns, labels = {}, []
    for place, name in enumerate(header.cells):
        cells = [row.cells[place] for row in body]
        if name:
            columns[name] = cells
        elif any(cells) and place == 0:
            labels = cells
            notes.append("Left out the first column, which has no name, as the rows' labels.")
        elif any(cells):
            raise InputError(f"{source}: column {place + 1} has values but no name. Name it.")
    check_distinct([name for name in header.cells if name], source)
    return Table(source, columns, [row.number for row in body], tuple(notes), mark, labels)


def _body(rows: list[Row], header: Row, source: str) -> tuple[list[Row], list[str]]:
    """The rows of values, each with a cell for every name, and notes on the other rows."""
    body, above, repeats, tall = [], [], [], []
    width = len(header.cells)
    for row in rows:
        if row.number < header.number:
            above.append(row)
        elif (filled := _trimmed(row.cells)) == header.cells:
            repeats += [row] * (row.number > header.number)
        elif len(filled) > width:
            raise InputError(
                f"{source}, row {row.number} has {len(filled)} cells, but the header names "
                f"{width}. {_remedy_for_more_cells(row)}"
            )
        elif len(row.cells) < width:
            raise InputError(
                f"{source}, row {row.number} ends before column '{header.cells[len(row.cells)]}': "
                f"it has {len(row.cells)} of {width} cells. Complete the row or remove it."
            )
        else:
            body.append(row)
            tall += [row] * ("\n" in "".join(row.cells))
    if not body:
        raise InputError(f"{source} has no rows under its header, which is row {header.number}.")
    kinds = {
        "Skipped what stands above the header": above,
        "Skipped repeats of the header": repeats,
        "Read quoted text over several lines as one cell": tall,
    }
    return body, [f"{note}: {_places(found)}." for note, found in kinds.items() if found]


def _remedy_for_more_cells(row: Row) -> str:
    if not row.delimiter:
        return "Name the other columns, or clear them."
    return f"Put a cell that holds {row.delimiter!r} in quotation marks."


def _trimmed(cells: list[str]) -> list[str]:
    """Without the empty cells at the end."""
    end = len(cells)
    while not cells[end - 1]:
        end -= 1
    return cells[:end]


def _places(rows: list[Row]) -> str:
    return f"row {rows[0].number}" + (f" and {len(rows) - 1:,} more" if len(rows) > 1 else "")
