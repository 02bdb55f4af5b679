"""Self-contained HTML. Every value is escaped, unless it is marked as our own markup."""

import base64
import html
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jinja2

from treepolicy.errors import ExitCode, OutputError
from treepolicy.files import PathLike, write_file
from treepolicy.printing import TextTable

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("treepolicy.views"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


@dataclass(frozen=True, repr=False)
class Page:
    """Shows itself in a notebook. `facts` are its main figures, and `path` its file, if any.

    That file is the `clip`, if it has one.
    """

    html: str
    summary: str
    facts: dict[str, Any]
    path: Path | None = None
    clip: bytes | None = None
    exit_code: ExitCode = ExitCode.OK

    def save(self, path: PathLike) -> "Page":
        return replace(self, path=write_file(path, self.clip or self.html))

    def to_dict(self) -> dict[str, Any]:
        return {"path": self.path and str(self.path), **self.facts}

    def __fspath__(self) -> str:
        if self.path is None:
            raise OutputError("This page is in no file. Pass out=, or call save().")
        return str(self.path)

    def __repr__(self) -> str:
        return f"{self.summary}." if self.path is None else f"Wrote {self.path}: {self.summary}."

    def _repr_html_(self) -> str:
        # In a frame, so that the page's ids, styles and keys stay apart from the notebook's.
        return (
            f'<iframe title="{html.escape(self.summary)}" sandbox="allow-scripts allow-downloads" '
            f'style="width:100%;height:820px;border:0" srcdoc="{html.escape(self.html)}"></iframe>'
        )


def checked_suffix(path: PathLike | None, *allowed: str) -> str:
    """Before any episode is played. The suffix keeps a slip from overwriting the policy."""
    if path is None:
        return allowed[0]
    suffix = Path(path).suffix.lower()
    if suffix not in (*allowed, ".htm"):
        raise OutputError(f"The name must end in {' or '.join(allowed)}; {path} does not.")
    return suffix


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values)


def tables_html(tables: Sequence[TextTable], notes: Sequence[str] = ()) -> str:
    paragraphs = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
    return render("tables.html", tables=tables) + paragraphs


def data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
