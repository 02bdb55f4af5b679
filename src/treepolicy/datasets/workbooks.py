"""Excel workbooks."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from treepolicy.datasets.frames import as_cell
from treepolicy.datasets.layout import HEADER_WITHIN_ROWS, Row, find_header, table_under
from treepolicy.datasets.table import Table, check_cell_count, listed, opening
from treepolicy.errors import InputError, import_extra
from treepolicy.files import PathLike


def read_workbook(path: PathLike, *, holding: Sequence[str]) -> Table:
    """The first sheet with a header that names `holding`. A formula gives its saved value."""
    openpyxl = import_extra("openpyxl", extra="excel", purpose="Reading a workbook")
    failures = []
    with opening(path, "an .xlsx workbook"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # Of styles that it does not know.
        with contextlib.closing(
            openpyxl.load_workbook(path, read_only=True, data_only=True)
        ) as book:
            for sheet in book.worksheets:
                source = f"{path}, sheet '{sheet.title}'"
                rows = list(_rows(sheet, source))
                try:
                    header = find_header(rows[:HEADER_WITHIN_ROWS], holding, source)
                except InputError as error:
                    failures.append(error)
                    continue
                width = len(header.cells)
                rows = [r._replace(cells=r.cells + [""] * (width - len(r.cells))) for r in rows]
                table = table_under(header, rows, source, ".")
                if others := [name for name in book.sheetnames if name != sheet.title]:
                    note = f"Read the sheet '{sheet.title}', and not {listed(others)}."
                    return dataclasses.replace(table, notes=(note, *table.notes))
                return table
        raise failures[0]


def _rows(sheet: Any, source: str) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs record a wrong size, which would cut the table.
    count = 0
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        check_cell_count(count := count + len(values), source)
        if any(cells := list(map(as_cell, values))):
            yield Row(number, cells)
