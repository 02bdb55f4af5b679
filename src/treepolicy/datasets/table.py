"""`Table`: named columns of text, which know where each cell came from."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from treepolicy.errors import InputError
from treepolicy.phrasing import did_you_mean

DecimalMark = Literal[".", ","]

MAX_LISTED = 12


@dataclass(frozen=True)
class Table:
    """`rows` are the numbers that a spreadsheet shows. `notes` say what was left out.

    `usual_mark` settles numbers such as 1.234, where the kind of source does.
    """

    source: str
    columns: dict[str, list[str]]
    rows: Sequence[object]
    notes: tuple[str, ...] = ()
    usual_mark: DecimalMark | None = None

    @classmethod
    def of_frame(cls, frame: Any) -> "Table":
        """From a DataFrame, whose index names the rows."""
        names = [str(name) for name in frame.columns]
        check_distinct(names, "The DataFrame")
        if frame.empty:
            raise InputError("The DataFrame is empty.")
        texts = frame.astype(object).where(frame.notna(), "").map(str)
        cells = [[cell.strip() for cell in column] for column in texts.to_numpy().T]
        return cls("The DataFrame", dict(zip(names, cells, strict=True)), frame.index, (), ".")

    def find(self, name: str) -> str | None:
        """The column called `name`, or else the only one that differs in case or spacing."""
        if name in self.columns:
            return name
        similar = [column for column in self.columns if folded(column) == folded(name)]
        return similar[0] if len(similar) == 1 else None

    def named(self, name: str) -> str:
        if (column := self.find(name)) is None:
            raise no_such_column(self.source, name, self.columns)
        return column

    def bad_cell(self, column: str, place: int, problem: str) -> InputError:
        """`problem` continues a sentence that starts with the cell's text."""
        if not (cell := self.columns[column][place]):
            return self.empty_cell(column, place)
        return InputError(f"{self._address(column, place)}: {cell!r:.60} {problem}")

    def empty_cell(self, column: str, place: int) -> InputError:
        return InputError(
            f"{self._address(column, place)}: the cell is empty. Fill it in or remove the row."
        )

    def _address(self, column: str, place: int) -> str:
        return f"{self.source}, row {self.rows[place]}, column '{column}'"


def folded(name: str) -> str:
    """Without what people and programs vary in a name. NumPy starts its header with `#`."""
    plain = unicodedata.normalize("NFKC", name).casefold().replace("_", " ")
    return " ".join(plain.removeprefix("#").split())


def listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else ""
    return ", ".join(f"{name!r:.60}" for name in names[:MAX_LISTED]) + more


def no_such_column(source: str, name: str, columns: Iterable[str]) -> InputError:
    columns = list(columns)
    hint = did_you_mean(name, columns) or f" Its columns are {listed(columns)}."
    return InputError(f"{source} has no column '{name}'.{hint}")


def check_distinct(names: Sequence[str], source: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{source} has two columns called '{name}'. Rename one.")
