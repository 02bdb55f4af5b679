"""A teacher as the bytes of its files, for a machine that shares no disk."""

import ast
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from treepolicy.controllers.model_files import ZOO_FILES, find_model, statistics_in
from treepolicy.controllers.onnx_models import load_onnx
from treepolicy.controllers.resolver import kind_of
from treepolicy.environments.loading import read_policy
from treepolicy.files import write_file
from treepolicy.policy.storage import to_json

Files = dict[str, bytes]


def teacher_files(teacher: Path | None) -> tuple[str | None, Files]:
    """The teacher's path within its folder, and the files that reading it needs."""
    if teacher is None:
        return None, {}
    match kind_of(teacher):
        case "function":
            file, _, name = str(teacher).rpartition(":")
            script = Path(file).resolve()
            return f"{script.name}:{name}", pack(script.parent, _files_used_by(script))
        case "onnx":
            return teacher.name, {teacher.name: load_onnx(teacher).SerializeToString()}
        case "tree":
            return "policy.json", {"policy.json": to_json(read_policy(teacher)).encode()}
    model = find_model(teacher.absolute())
    folder, root = model.zip.parent, model.zip.parent.parent
    # Not whatever else lies there, such as a replay buffer.
    statistics = [*statistics_in(folder), *statistics_in(model.settings)]
    settings = [folder / "recipe.yaml", *(model.settings / name for name in ZOO_FILES)]
    return model.zip.relative_to(root).as_posix(), pack(root, [model.zip, *statistics, *settings])


def pack(root: Path, files: Iterable[Path]) -> Files:
    return {one.relative_to(root).as_posix(): one.read_bytes() for one in files if one.is_file()}


def unpack(files: Files, root: Path, last: str | None = None) -> None:
    for name in sorted(files, key=lambda name: name == last):
        write_file(root / name, files[name])


def _files_used_by(script: Path) -> list[Path]:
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
