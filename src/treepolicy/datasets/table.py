"""`Table`: a DataFrame that knows where each cell came from, and what its source says of it."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from treepolicy.errors import InputError
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Actions, Ints

DecimalMark = Literal[".", ","]

MAX_LISTED = 12
MAX_CELLS = 30_000_000


@dataclass
class Table:
    """A column of `frame` has a type of its own, or holds text, with "" for an empty cell. Its
    index numbers the rows as a spreadsheet does. `notes` grow as it is read.

    `mark` is the decimal mark, once that is known or if the kind of source suggests one, and
    `typed_with` the one that columns showed which are numbers by now. `arrays` holds the columns
    that an array was spread over. A source may know which columns are `observed` or `categorical`,
    and the `actions` that it records. `bad_arrays` has the place and the problem of each array
    that could not be spread.
    """

    source: str
    frame: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    mark: DecimalMark | None = "."
    typed_with: DecimalMark | None = None
    units: dict[str, str] = field(default_factory=dict)
    arrays: dict[str, list[str]] = field(default_factory=dict)
    bad_arrays: dict[str, tuple[int, str]] = field(default_factory=dict)
    observed: list[str] = field(default_factory=list)
    of_index: list[str] = field(default_factory=list)  # Rules read these only if they are named.
    categorical: list[str] = field(default_factory=list)
    actions: Actions | None = None

    def __post_init__(self) -> None:
        if twice := list(self.frame.columns[self.frame.columns.duplicated()]):
            raise InputError(f"{self.source} has two columns called '{twice[0]}'. Rename one.")

    @classmethod
    def of_arrays(cls, source: str, arrays: Mapping[str, Any]) -> "Table":
        """Each has a row for each step, and gives a column for each place."""
        check_cell_count(sum(array.size for array in arrays.values()), source)
        flat = {name: array.reshape(len(array), -1).T for name, array in arrays.items()}
        names = {name: column_names(name, len(columns)) for name, columns in flat.items()}
        columns = [column for name in flat for column in zip(names[name], flat[name], strict=True)]
        frame = pd.concat([pd.Series(cells, name=name) for name, cells in columns], axis=1)
        return cls(source, frame, arrays=names)

    @property
    def rows(self) -> pd.Index:
        return self.frame.index

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def find(self, name: str) -> str | None:
        """The column called `name`, or else the only one that differs in case or spacing."""
        if name in self.frame:
            return name
        similar = [column for column in self.columns if folded(column) == folded(name)]
        return similar[0] if len(similar) == 1 else None

    def all_named(self, names: Iterable[str]) -> list[str]:
        """For each name its column, or those of the array that is called so."""
        arrays = {folded(array): columns for array, columns in self.arrays.items()}
        columns = []
        for name in names:
            if name not in self.frame and folded(name) in arrays:
                columns += arrays[folded(name)]
            elif column := self.find(name):
                columns.append(column)
            else:
                raise no_such_column(self.source, name, [*self.arrays, *self.columns])
        return columns

    def distinct(self, column: str) -> tuple[Ints, list[Any]]:
        """Each row's place among the column's values, and those values. No cell may be empty."""
        codes, values = pd.factorize(self.frame[column])
        self.refuse_first(column, (codes < 0) | self.frame[column].isin([""]).to_numpy(), "")
        return codes, values.tolist()

    def labels(self, column: str) -> tuple[Ints, list[str]]:
        """The same as text, sorted. Spellings of one label count as the commonest of them."""
        codes, values = self.distinct(column)
        texts = [unicodedata.normalize("NFC", as_text(value)) for value in values]
        counts = Counter(np.array(texts, object)[codes])
        commonest_last = sorted(counts, key=lambda text: (-counts[text], text), reverse=True)
        chosen = {caseless(text): text for text in commonest_last}
        if others := [text for text in counts if chosen[caseless(text)] != text]:
            self.note(f"Read {listed(others)} in '{column}' as the commonest spelling of each.")
        spellings = np.array([chosen[caseless(text)] for text in texts], object)
        labels, places = np.unique(spellings, return_inverse=True)
        return places[codes], labels.tolist()

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def note_rows(self, text: str, rows: Sequence[object]) -> None:
        if len(rows):
            more = f" and {len(rows) - MAX_LISTED:,} more" if len(rows) > MAX_LISTED else ""
            self.note(f"{text}: row {', '.join(map(str, rows[:MAX_LISTED]))}{more}.")

    def drop_totals(self, is_total: Any) -> None:
        self.note_rows("Left out totals and averages", self.rows[is_total])
        self.frame = self.frame[~is_total]

    def refuse_first(self, column: str, is_bad: Any, problem: str) -> None:
        """Raise for the first row that `is_bad`, if there is one."""
        if np.any(is_bad):
            raise self.bad_cell(column, int(np.argmax(is_bad)), problem)

    def refuse_arrays(self, column: str) -> None:
        if column in self.bad_arrays:
            raise self.bad_cell(column, *self.bad_arrays[column])

    def bad_cell(self, column: str, place: int, problem: str) -> InputError:
        """`problem` continues a sentence that starts with the cell's text."""
        cell = self.frame[column].iloc[place]
        address = f"{self.source}, row {self.rows[place]}, column '{column}'"
        if pd.isna(cell) or cell == "":
            return InputError(f"{address}: the cell is empty. Fill it in or remove the row.")
        return InputError(f"{address}: {as_text(cell)!r:.60} {problem}")


def as_text(value: object) -> str:
    """A column of whole numbers is often typed as floats."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def normal_form(label: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", label).split())


def caseless(label: str) -> str:
    """Without what differs between keyboards and systems: case, spacing and Unicode form."""
    return normal_form(label).casefold()


def folded(name: str) -> str:
    """Without what people and programs vary in a name. NumPy starts its header with `#`."""
    return caseless(name.replace("_", " ").removeprefix("#"))


def column_names(array: str, size: int) -> list[str]:
    return [array] if size == 1 else [f"{array}_{place}" for place in range(size)]


def listed(names: Iterable[str]) -> str:
    names = list(names)
    more = f" and {len(names) - MAX_LISTED} more" if len(names) > MAX_LISTED else ""
    return ", ".join(f"{name!r:.60}" for name in names[:MAX_LISTED]) + more


def no_such_column(source: str, name: str, columns: Iterable[str]) -> InputError:
    columns = list(columns)
    hint = did_you_mean(name, columns) or f" Its columns are {listed(columns)}."
    return InputError(f"{source} has no column '{name}'.{hint}")


def check_cell_count(count: int, source: str) -> None:
    if count > MAX_CELLS:
        raise InputError(
            f"{source} holds more than the limit of {MAX_CELLS:,} values. Take a sample of its "
            "rows, or fit an estimator from treepolicy.estimators to arrays."
        )
