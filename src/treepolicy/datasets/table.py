"""`Table`: named columns of text, which know where each cell came from."""

import contextlib
import dataclasses
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from treepolicy.errors import InputError, TreePolicyError
from treepolicy.phrasing import did_you_mean

DecimalMark = Literal[".", ","]

MAX_LISTED = 12
MAX_CELLS = 30_000_000


@dataclass(frozen=True)
class Table:
    """`rows` are the numbers that a spreadsheet shows. `notes` say what was left out.

    `usual_mark` settles numbers such as 1.234, where the kind of source does. `labels` name the
    rows. `arrays` holds the columns that an array was spread over. A source may know which columns
    are `observed` or `categorical`, and which is the `group` that numbers the episodes.
    """

    source: str
    columns: dict[str, list[str]]
    rows: Sequence[object]
    notes: tuple[str, ...] = ()
    usual_mark: DecimalMark | None = None
    labels: Sequence[str] = ()
    units: dict[str, str] = field(default_factory=dict)
    arrays: dict[str, list[str]] = field(default_factory=dict)
    observed: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    group: str | None = None

    def without_rows(self, places: Collection[int], note: str) -> "Table":
        kept = [place for place in range(len(self.rows)) if place not in places]
        return dataclasses.replace(
            self,
            columns={name: [cells[p] for p in kept] for name, cells in self.columns.items()},
            rows=[self.rows[place] for place in kept],
            labels=[self.labels[place] for place in kept if self.labels],
            notes=(*self.notes, note),
        )

    def find(self, name: str) -> str | None:
        """The column called `name`, or else the only one that differs in case or spacing."""
        if name in self.columns:
            return name
        similar = [column for column in self.columns if folded(column) == folded(name)]
        return similar[0] if len(similar) == 1 else None

    def named(self, name: str) -> str:
        if (column := self.find(name)) is None:
            raise no_such_column(self.source, name, {**self.arrays, **self.columns})
        return column

    def all_named(self, names: Iterable[str]) -> list[str]:
        """An array's name stands for all its columns."""
        arrays = {folded(name): columns for name, columns in self.arrays.items()}
        columns = []
        for name in names:
            is_array = name not in self.columns and folded(name) in arrays
            columns += arrays[folded(name)] if is_array else [self.named(name)]
        return columns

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


def check_cell_count(count: int, source: str) -> None:
    if count > MAX_CELLS:
        raise InputError(
            f"{source} holds more than the limit of {MAX_CELLS:,} values. Take a sample of its "
            "rows, or fit an estimator from treepolicy.estimators to arrays."
        )


@contextlib.contextmanager
def opening(source: object, kind: str) -> Iterator[None]:
    """Report a library's failure to read a file as a fault of that file."""
    try:
        yield
    except TreePolicyError:
        raise
    except FileNotFoundError as error:
        raise InputError(f"Cannot read {source}: No such file or directory.") from error
    except Exception as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"Cannot read {source} as {kind}: {cause:.200}") from error
