"""Reads a CSV file. The header is found by the names that it must hold, and gives the delimiter."""

import contextlib
import csv
import dataclasses
import gzip
import io
import itertools
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from treepolicy.datasets.layout import HEADER_WITHIN_ROWS, Row, find_header, table_under
from treepolicy.datasets.table import Table
from treepolicy.errors import InputError
from treepolicy.files import MEGABYTE, PathLike, decode_text, decoding

MAX_CSV_BYTES = 256 * MEGABYTE
DELIMITERS = ",;\t|"

_GZIP, _ZIP = b"\x1f\x8b", b"PK\x03\x04"
# Cannot be in the text. It comes back as a row of its own unless a quotation mark is left open.
_END = "\0"
_NAME_ENCODING = "If it has another encoding, name it: --encoding cp1251 or shift_jis, for example."
_ASSUMED = f"The file is not UTF-8, so it was read as Windows-1252. {_NAME_ENCODING}"


def read_csv(path: PathLike, *, holding: Sequence[str], encoding: str | None = None) -> Table:
    """The table under the header that names the columns in `holding`."""
    source = str(path)
    text, is_assumed = _read(Path(path), encoding)
    if not text.strip():
        raise InputError(f"{source} is empty.")
    try:
        header = find_header(_first_rows(text, source), holding, source)
    except InputError as error:
        raise InputError(f"{error} {_ASSUMED}" if is_assumed else str(error)) from None
    rows = list(_rows(text, header.delimiter, source))
    table = table_under(header, rows, source, "." if header.delimiter == "," else None)
    return dataclasses.replace(table, notes=(_ASSUMED, *table.notes)) if is_assumed else table


def _read(path: Path, encoding: str | None) -> tuple[str, bool]:
    """The text, and whether its encoding had to be assumed."""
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
    with decoding(encoding):
        text = decode_text(data, source=str(path))
    # Joined files have a BOM each, pasted text has no-break spaces, and DOS ended with Ctrl-Z.
    text = text.replace("\ufeff", "").replace("\u00a0", " ").rstrip("\x1a")
    return text, False


def _rows(text: str, delimiter: str, source: str) -> Iterator[Row]:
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
                yield Row(number, cells, delimiter)
    raise InputError(f"{source}, row {number + 1}: a quotation mark is never closed.")


def _first_rows(text: str, source: str) -> Iterator[Row]:
    """As each delimiter would cut them."""
    start = "".join(itertools.islice(io.StringIO(text), HEADER_WITHIN_ROWS))
    for delimiter in DELIMITERS:
        with contextlib.suppress(InputError):
            yield from _rows(start, delimiter, source)
