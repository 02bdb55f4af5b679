"""Finds agents/, configs/ and envs/, in a checkout and in an installed package."""

from pathlib import Path
from typing import Literal

Folder = Literal["agents", "configs", "envs"]

_PACKAGE = Path(__file__).resolve().parent


def data_folder(name: Folder) -> Path:
    installed = _PACKAGE / "data" / name
    return installed if installed.is_dir() else _PACKAGE.parents[1] / name


def shipped_agents() -> dict[str, Path]:
    """Each shipped agent's policy file, by name."""
    files = sorted(data_folder("agents").glob("*/policy.json"))
    return {file.parent.name: file for file in files}


def yaml_files(folder: Path) -> dict[str, Path]:
    """The YAML files in a folder, by stem."""
    return {file.stem: file for file in sorted(folder.glob("*.yaml"))}


def versions(*distributions: str) -> dict[str, str]:
    """The installed versions of treepolicy and the given distributions, without importing them."""
    from importlib import metadata  # Too slow for `--help`.

    return {name: metadata.version(name) for name in ("treepolicy", *distributions)}
