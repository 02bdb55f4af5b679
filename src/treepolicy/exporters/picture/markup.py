"""Graphviz's HTML-like labels. Users' text enters a picture through `text` alone."""

import html
from collections.abc import Iterable

from treepolicy.exporters.captions import printable
from treepolicy.exporters.palette import MUTED
from treepolicy.phrasing import counted

MAX_TEXT_LENGTH = 200
SMALL_SIZE = 9.5


def text(plain: str) -> str:
    if len(plain) > MAX_TEXT_LENGTH:
        plain = plain[:MAX_TEXT_LENGTH] + "…"
    # Graphviz reads `\N` as the node's name.
    return html.escape(printable(plain).replace("\\", "\\\\"))


def bold(markup: str) -> str:
    return f"<b>{markup}</b>"


def small(markup: str) -> str:
    return f'<font color="{MUTED}" point-size="{SMALL_SIZE}">{markup}</font>'


def badge(markup: str) -> str:
    """Hides the line that it stands on."""
    inner = row(cell(markup, bgcolor="white"))
    return f'<table border="0" cellspacing="0" cellpadding="0">{inner}</table>'


def cell(markup: str = "", **attributes: object) -> str:
    written = "".join(f' {name}="{value}"' for name, value in attributes.items())
    return f"<td{written}>{markup}</td>"


def row(cells: str) -> str:
    return f"<tr>{cells}</tr>"


def table(rows: Iterable[str], spacing: int = 0) -> str:
    return f'<table border="0" cellspacing="{spacing}" cellpadding="1">{"".join(rows)}</table>'


def stack(*lines: str, align: str = "center") -> str:
    """The lines that are not empty, one above the other."""
    return table(row(cell(line, align=align)) for line in lines if line)


def more(count: int, noun: str) -> str:
    """Says what was left out, if anything was."""
    return f"<i>… and {counted(count, f'more {noun}')}</i>" if count > 0 else ""
