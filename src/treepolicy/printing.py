"""Tables as plain text, for every result that prints one."""

import io
from collections.abc import Container, Iterable, Sequence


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
