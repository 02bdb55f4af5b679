"""Reads a CSV file. The header is found by the names that it must hold, and gives the delimiter."""

import contextlib
import csv
import gzip
import io
import itertools
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from treepolicy.datasets.table import Table, check_distinct, folded, no_such_column
from treepolicy.errors import InputError
from treepolicy.files import MEGABYTE, PathLike, decode_text

MAX_CSV_BYTES = 256 * MEGABYTE
DELIMITERS = ",;\t|"
HEADER_WITHIN_ROWS = 100

_GZIP, _ZIP = b"\x1f\x8b", b"PK\x03\x04"
# Cannot be in the text. It comes back as a row of its own unless a quotation mark is left open.
_END = "\0"


class _Row(NamedTuple):
    number: int
    cells: list[str]
    delimiter: str


def read_csv(path: PathLike, *, holding: Sequence[str]) -> Table:
    """The table under the header that names the columns in `holding`."""
    source, text = str(path), _read(Path(path))
    header = _find_header(text, holding, source)
    body, notes = _body(list(_rows(text, header.delimiter, source)), header, source)
    columns = {}
    for place, name in enumerate(header.cells):
        cells = [row.cells[place] for row in body]
        if name:
            columns[name] = cells
        elif any(cells) and place == 0:
            notes.append("Left out the first column, which has no name, as the rows' labels.")
        elif any(cells):
            raise InputError(f"{source}: column {place + 1} has values but no name. Name it.")
    check_distinct([name for name in header.cells if name], source)
    numbers = [row.number for row in body]
    return Table(source, columns, numbers, tuple(notes), "." if header.delimiter == "," else None)


def _read(path: Path) -> str:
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
        raise InputError(f"{path} is a workbook or a zip archive. Save the table as CSV.")
    # Joined files have a BOM each, pasted text has no-break spaces, and DOS ended with Ctrl-Z.
    text = decode_text(data, source=str(path))
    return text.replace("\ufeff", "").replace("\u00a0", " ").rstrip("\x1a")


def _rows(text: str, delimiter: str, source: str) -> Iterator[_Row]:
    """The rows that are not blank."""
    lines = itertools.chain(io.StringIO(text), [_END])
    number = 0
    with contextlib.suppress(csv.Error):  # An open quotation mark can make a cell too long.
        for cells in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                break
            number += 1
            if any(cells := [cell.strip() for cell in cells]):
                yield _Row(number, cells, delimiter)
    raise InputError(f"{source}, row {number + 1}: a quotation mark is never closed.")


def _find_header(text: str, holding: Sequence[str], source: str) -> _Row:
    """The row with the most names among those that name the most of `holding`."""
    if not text.strip():
        raise InputError(f"{source} is empty.")
    start = "".join(itertools.islice(io.StringIO(text), HEADER_WITHIN_ROWS))
    candidates = []
    for delimiter in DELIMITERS:
        with contextlib.suppress(InputError):
            for row in _rows(start, delimiter, source):
                if sum(map(bool, row.cells)) > 1:
                    candidates.append(row)

    def missing(row: _Row) -> list[str]:
        names = set(map(folded, row.cells))
        return [name for name in holding if folded(name) not in names]

    def n_words(row: _Row) -> int:
        return sum(cell[:1].isalpha() for cell in row.cells)

    header = min(candidates, key=lambda r: (len(missing(r)), -n_words(r), r.number), default=None)
    if header is None or (missing(header) and n_words(header) < 2):
        raise InputError(
            f"{source} has no header with the column '{holding[0]}'. It needs a row that names two "
            "or more columns, separated by commas, semicolons or tabs."
        )
    if absent := missing(header):
        raise no_such_column(source, absent[0], filter(None, header.cells))
    return header._replace(cells=_trimmed(header.cells))


def _body(rows: list[_Row], header: _Row, source: str) -> tuple[list[_Row], list[str]]:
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
                f"{width}. Put a cell that holds {row.delimiter!r} in quotation marks."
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


def _trimmed(cells: list[str]) -> list[str]:
    """Without the empty cells at the end."""
    end = len(cells)
    while not cells[end - 1]:
        end -= 1
    return cells[:end]


def _places(rows: list[_Row]) -> str:
    return f"row {rows[0].number}" + (f" and {len(rows) - 1:,} more" if len(rows) > 1 else "")
