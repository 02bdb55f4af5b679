"""Tables as plain text, for every result that prints one."""

import io
import textwrap
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any


def text_table(
    rows: Iterable[Sequence[object]], header: Sequence[str] = (), *, left: Container[int] = (0,)
) -> str:
    """Columns two spaces apart, aligned to the right except for those numbered in `left`.

    No cell is wrapped, cut or read as markup, and None is an empty one.
    """
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    lines = [header, *rows] if header else list(rows)
    table = Table.grid(padding=(0, 2))
    for column in range(max(map(len, lines), default=0)):
        table.add_column(justify="left" if column in left else "right", no_wrap=True)
    for line in lines:
        table.add_row(*(Text("" if cell is None else str(cell)) for cell in line))
    text = io.StringIO()
    Console(file=text, width=10**6, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


@dataclass(frozen=True)
class Cell:
    """`note` stands beside the text, in a lighter voice."""

    text: str
    note: str = ""
    is_notable: bool = False

    @property
    def notes(self) -> list[str]:
        """A page may put a remark in brackets on a line of its own."""
        return self.note.replace(" (", "\n(").splitlines()

    def __str__(self) -> str:
        return f"{self.text} {self.note}".rstrip()


@dataclass(frozen=True)
class TextTable:
    title: str
    header: list[str]
    rows: list[list[Cell]]

    def __str__(self) -> str:
        # A cell holds spaces of its own, so the columns stand further apart.
        rows: list[Any] = [self.header, *self.rows]
        lines = [[f"{cell} " for cell in row] for row in rows]
        table = text_table(lines, left=range(len(self.header)))
        return f"{self.title}\n{textwrap.indent(table, '  ')}"
