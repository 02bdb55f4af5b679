"""Reads CSV files and workbooks as grids of cells, in which `layout` finds the table."""

import contextlib
import csv
import gzip
import io
import itertools
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from treepolicy.datasets.layout import HEADER_WITHIN_ROWS, Row, find_header, table_under
from treepolicy.datasets.numbers import shown_mark
from treepolicy.datasets.table import DecimalMark, Table, check_cell_count, listed
from treepolicy.errors import InputError, import_extra
from treepolicy.files import MEGABYTE, PathLike, decode_text, opening

MAX_CSV_BYTES = 256 * MEGABYTE
DELIMITERS = ",;\t|"

_GZIP, _ZIP = b"\x1f\x8b", b"PK\x03\x04"
# One more cell on each line, since pandas would fill a row that is cut short with empty ones.
_END = "\x1e"
_MOST_LABELS = 30
# Before version 3.1, pandas gets the last bit of a float right only if it is asked to.
_EXACT = {"float_precision": "round_trip"} if re.match(r"2\.|3\.0\.", pd.__version__) else {}


def read_csv(path: PathLike, *, holding: Sequence[str]) -> Table:
    """The table under the header that names the columns in `holding`."""
    source, text = str(path), _read_text(Path(path))
    if not text.strip():
        raise InputError(f"{source} is empty.")
    first_rows = list(_first_rows(text))
    header = find_header(first_rows, holding, source)
    delimiter = header.delimiter
    rows = [row.cells for row in first_rows if row.delimiter == delimiter]
    places = range(max(map(len, rows)) + 1)
    mark, measured = _measurements(rows[header.number :])
    body = "".join(text.split("\n", header.line)[header.line :]).rstrip("\n") + "\n"
    try:
        grid = pd.read_csv(
            io.StringIO(body.replace("\n", f"{delimiter}{_END}\n")),
            sep=delimiter,
            decimal=mark,
            names=places,
            index_col=False,
            dtype={place: object for place in places if place not in measured},
            na_filter=False,
            skipinitialspace=True,
            low_memory=False,  # Or a column's type could change halfway down.
            **_EXACT,
        )
    except pd.errors.ParserError as error:
        raise InputError(f"{source}, {_problem(str(error), header)}") from error
    grid.index += header.number + 1
    written = grid.select_dtypes(exclude=float)
    cells = written.to_numpy(object)
    texts = [cell.replace(delimiter + _END, "").strip() for cell in cells.ravel().tolist()]
    plain = np.array(texts, object).reshape(cells.shape)
    plain[np.logical_or.accumulate(cells == _END, axis=1)] = None
    grid[written.columns] = pd.DataFrame(plain, grid.index, dtype=object)

    table = table_under(header, grid, source, holding)
    is_tall = np.reshape(["\n" in cell for cell in texts], cells.shape).any(axis=1)
    table.note_rows("Read quoted text over several lines as one cell", grid.index[is_tall])
    table.mark = "." if delimiter == "," else None
    table.typed_with = mark if written.shape != grid.shape else None
    return table


def _measurements(rows: list[list[str]]) -> tuple[DecimalMark, list[int]]:
    """A decimal mark, and the columns in which many different cells show it, for pandas to type.

    The others stay text until their role is known, since 007 and 1.10 may be labels.
    """
    columns = itertools.zip_longest(*rows, fillvalue="")
    counts = [Counter(map(shown_mark, set(cells))) for cells in columns]
    shown = {
        mark: [place for place, count in enumerate(counts) if count[mark] > _MOST_LABELS]
        for mark in get_args(DecimalMark)
    }
    return max(shown.items(), key=lambda item: len(item[1]))


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            is_packed = file.peek(2).startswith(_GZIP)
            data = (gzip.GzipFile(fileobj=file) if is_packed else file).read(MAX_CSV_BYTES + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged or incomplete gzip file: {error}.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > MAX_CSV_BYTES:
        raise InputError(
            f"{path} holds more than the limit of {MAX_CSV_BYTES // MEGABYTE} MB of text. Take a "
            "sample of its rows, or fit an estimator from treepolicy.estimators to arrays."
        )
    if data.startswith(_ZIP):
        raise InputError(f"{path} is a zip archive. Unpack it, or name it .xlsx or .npz if it is.")
    # Joined files have a BOM each, pasted text has no-break spaces, and DOS ended with Ctrl-Z.
    text = decode_text(data, source=str(path))
    return text.replace("\ufeff", "").replace("\u00a0", " ").rstrip("\x1a")


def _first_rows(text: str) -> Iterator[Row]:
    """As each delimiter would cut them."""
    lines = list(itertools.islice(io.StringIO(text), HEADER_WITHIN_ROWS))
    for delimiter in DELIMITERS:
        with contextlib.suppress(csv.Error):  # An open quotation mark can make a cell too long.
            rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            for number, cells in enumerate(rows, 1):
                yield Row(number, [cell.strip() for cell in cells], delimiter, rows.line_num)


def _problem(message: str, header: Row) -> str:
    """pandas' complaint, with the row as a spreadsheet numbers it."""
    if found := re.search(r"in line (\d+), saw (\d+)", message):
        return header.too_many_cells(header.number + int(found[1]), int(found[2]) - 1)
    if found := re.search(r"inside string starting at row (\d+)", message):
        return f"row {header.number + int(found[1]) + 1}: a quotation mark is never closed."
    return message


def read_workbook(path: PathLike, *, holding: Sequence[str]) -> Table:
    """The first sheet with a header that names `holding`. A formula gives its saved value."""
    openpyxl = import_extra("openpyxl", extra="excel", purpose="Reading a workbook")
    failures = []
    with opening(path, "an .xlsx workbook"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # Of styles that it does not know.
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        with contextlib.closing(book):
            for sheet in book.worksheets:
                source = f"{path}, sheet '{sheet.title}'"
                grid = _grid(sheet, source)
                top = grid.head(HEADER_WITHIN_ROWS).map(str).itertuples()
                try:
                    header = find_header([Row(n, cells) for n, *cells in top], holding, source)
                except InputError as error:
                    failures.append(error)
                    continue
                table = table_under(header, grid[grid.index > header.number], source, holding)
                if others := [name for name in book.sheetnames if name != sheet.title]:
                    table.note(f"Read the sheet '{sheet.title}', and not {listed(others)}.")
                return table
        raise failures[0]


def _grid(sheet: Any, source: str) -> pd.DataFrame:
    """Without the blank rows, of which a small file can hold a million."""
    sheet.reset_dimensions()  # Some programs record a wrong size, which would cut the table.
    rows, width = {}, 0
    for number, cells in enumerate(sheet.iter_rows(values_only=True), 1):
        if any(cell is not None for cell in cells):
            rows[number] = [cell.strip() if isinstance(cell, str) else cell for cell in cells]
            check_cell_count(len(rows) * (width := max(width, len(cells))), source)
    grid = pd.DataFrame(list(rows.values()), list(rows), dtype=object)
    return grid.mask(grid.isna(), "")
