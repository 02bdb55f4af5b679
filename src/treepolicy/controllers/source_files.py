"""The files that a teacher in `file.py:name` needs, to send them to another machine."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path


def files_used_by(script: Path) -> list[Path]:
    """The script, and what it names in or below its folder: modules, and files such as weights."""
    found: list[Path] = []
    reached, names = [script], {"__init__.py"}
    while new := [path for path in reached if path not in found]:
        found += new
        names.update(name for path in new if path.suffix == ".py" for name in _names_in(path))
        reached = list(_named_below(script.parent, names))
    return found


def _names_in(script: Path) -> Iterator[str]:
    try:
        tree = ast.parse(script.read_bytes())
    except (SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from re.split(r"[/\\]", node.value)
        elif isinstance(node, ast.alias | ast.ImportFrom):
            dotted = node.name if isinstance(node, ast.alias) else node.module or ""
            for part in dotted.split("."):
                yield from (part, f"{part}.py")


def _named_below(folder: Path, names: set[str]) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        # SB3 adds ".zip" to a name, and an ONNX model's weights may lie beside it.
        if path.name in names or (path.suffix in (".zip", ".data") and path.stem in names):
            yield from _named_below(path, names) if path.is_dir() else [path]
