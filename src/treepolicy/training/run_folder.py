"""The run folder: who may write in it, and what it holds."""

import contextlib
import itertools
import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import pydantic

from treepolicy.documents import validate
from treepolicy.errors import InputError, OutputError, TreePolicyError
from treepolicy.files import MEGABYTE, PathLike, holding, read_text, write_file, writing
from treepolicy.policy import Provenance, TreePolicy

VERSION = 2
_LOCK = ".lock"
_RUNS = Path("runs")


class RunRecord(pydantic.BaseModel):
    """run.json: how far the run has come and, as further keys, each option of its request."""

    model_config = pydantic.ConfigDict(extra="allow")

    version: int = VERSION
    stage: Literal["teacher", "learning", "simplifying", "finished"] = "learning"
    policy: str
    simplify: bool
    provenance: Provenance
    describe: dict[str, Any] | None = None
    inputs: str | None = None  # The schema, as `policy.storage` writes it.
    fallback: tuple[float, ...] | None = None
    has_teacher: bool = False
    teacher_path: str | None = None
    vector_env: str | None = "off"  # The first release had none, and its runs go on without.
    env_steps: dict[str, int] = pydantic.Field(default_factory=dict)
    learned_share: float = 0  # Under --policy auto, how much of its recipe DTSemNet has done.

    @property
    def settings(self) -> dict[str, Any]:
        """By the names of the request's fields."""
        teacher = self.teacher_path or ("<a Python object>" if self.has_teacher else None)
        return dict(self) | {"seed": self.provenance.seed or 0, "teacher": teacher}


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self.record = self.path / "run.json"
        self.recipe = self.path / "recipe.yaml"
        self.policy = self.path / "policy.json"
        self.unsimplified = self.path / "unsimplified.json"
        self.init = self.path / "init.json"
        self.evaluation = self.path / "evaluation.json"
        self.curve = self.path / "curve.csv"
        self.model = self.path / "model.zip"
        self.statistics = self.path / "vecnormalize.pkl"
        self.checkpoint = self.path / "checkpoint" / "state.npz"
        self.search_checkpoint = self.checkpoint.with_name("search.npz")
        self.search_start = self.checkpoint.with_name("start.json")
        self.dtsemnet = self.path / "dtsemnet"
        self.teacher = self.path / "teacher"

    def read_record(self) -> RunRecord:
        if not self.record.is_file():
            raise InputError(f"{self.path} is not a run folder: it holds no run.json.")
        data = read_json(self.record)
        if isinstance(data.get("version"), int) and data["version"] > VERSION:
            raise InputError(f"{self.path} was made by a newer treepolicy. Upgrade treepolicy.")
        return validate(RunRecord, data, source=str(self.record))

    def write_record(self, record: RunRecord) -> None:
        record = record.model_copy(update={"provenance": record.provenance.redacted()})
        write_json(self.record, record.model_dump(mode="json"))

    def write_policy(self, policy: TreePolicy) -> None:
        """The policy with its pictures."""
        from treepolicy.exporters.picture import to_dot, to_svg

        policy.save(self.policy)
        write_file(self.policy.with_suffix(".dot"), to_dot(policy))
        write_file(self.policy.with_suffix(".svg"), to_svg(policy))

    def locked(self) -> contextlib.AbstractContextManager[object]:
        return holding(self.path / _LOCK, f"Another run is using {self.path}")

    def holds_only_settings(self) -> bool:
        """Whether a run that may have been started here has saved nothing worth keeping."""
        settings = (self.record.name, self.recipe.name, self.init.name, _LOCK)
        files = (entry for entry in self.path.rglob("*") if not entry.is_dir())
        return all(file.name in settings or file.suffix == ".draft" for file in files)

    def check_unused(self) -> None:
        """It must be empty, or left by a run that was killed before it wrote run.json."""
        names = {entry.name for entry in self.path.iterdir()}
        left = {_LOCK, self.recipe.name, self.init.name} if _LOCK in names else set()
        if not all(name in left or name.endswith(".draft") for name in names):
            remedy = f", or continue it with --resume {self.path}" if self.record.exists() else ""
            raise OutputError(
                f"{self.path} is not empty, and a run is never overwritten. "
                f"Choose another --out{remedy}."
            )

    def tidy(self) -> None:
        """Remove what only an unfinished run needs. A killed one may have left drafts."""
        for folder in (self, RunFolder(self.teacher), RunFolder(self.dtsemnet)):
            shutil.rmtree(folder.checkpoint.parent, ignore_errors=True)
        for leftover in self.path.rglob(".*.draft"):
            leftover.unlink()

    def discard(self) -> None:
        """Remove this run's own files, and the folder if nothing else is in it."""
        for inner in filter(Path.is_dir, (self.teacher, self.dtsemnet)):
            RunFolder(inner).discard()
        self.tidy()
        with contextlib.suppress(OSError):
            for file in (self.record, self.recipe, self.init, self.path / _LOCK):
                file.unlink(missing_ok=True)
            self.path.rmdir()


@contextlib.contextmanager
def new_folder(out: PathLike | None, name: str) -> Iterator[RunFolder]:
    """`out`, which must be new or empty, or else the first free runs/NAME_N."""
    with writing(out or _RUNS):
        folder = RunFolder(_numbered_folder(name) if out is None else out)
        folder.path.mkdir(parents=True, exist_ok=True)
        folder.check_unused()
    with folder.locked():
        folder.check_unused()
        folder.init.unlink(missing_ok=True)
        try:
            yield folder
        except TreePolicyError:
            # Refused before anything was learned: leave the name free for the next try.
            if folder.holds_only_settings():
                folder.discard()
            raise


def _numbered_folder(name: str) -> Path:
    """Making a folder is atomic, so two runs started at once get different numbers."""
    _RUNS.mkdir(exist_ok=True)
    for number in itertools.count(1):
        with contextlib.suppress(FileExistsError):
            (path := _RUNS / f"{file_name(name)}_{number}").mkdir()
            break
    return path


def file_name(text: str) -> str:
    return re.sub(r"[^\w.=+-]+", "-", text).strip("-.")[:120] or "env"


def verdicts_in(evaluation: dict[str, Any]) -> dict[str, bool | None]:
    """What a run's evaluation.json says of its goal, and of its claims and limits if it has any."""
    details = evaluation.get("requirements", {})
    keys = ["requirements_met"] * bool(details.get("claims") or details.get("limits"))
    return {key: evaluation[key] for key in (*keys, "goal_met") if key in evaluation}


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path, max_bytes=16 * MEGABYTE)))
    except (json.JSONDecodeError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}.") from error


def write_json(path: Path, data: dict[str, Any]) -> None:
    """One key to a line."""
    lines = (
        f"  {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in data.items()
    )
    write_file(path, "{\n" + ",\n".join(lines) + "\n}\n")
