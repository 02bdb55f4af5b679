"""How a search resumes: it starts again, and takes the episodes played so far from a journal.

The search is a function of its seed and of those episodes, so it soon stands exactly where it was.
An entry serves only the very policies and seeds that it was played with.
"""

import hashlib
import io
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from treepolicy.environments.task import Task
from treepolicy.errors import InputError
from treepolicy.policy import TreePolicy
from treepolicy.rollouts.constraints import Constraints
from treepolicy.rollouts.episodes import RETURNS_ONLY, Episodes, Recording
from treepolicy.rollouts.evaluator import HERE, Evaluator, Player, Resources, as_controller

Arrays = dict[str, Any]
_METRIC = "metric "


def journal_beside(out: Path) -> Path:
    return out.with_name(f"{out.name}.journal")


class Journal:
    """Arrays by key, in a file that a kill at any moment leaves whole."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        self._database = sqlite3.connect(path, isolation_level=None)
        self._execute("PRAGMA synchronous = OFF")
        self._execute("CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, arrays BLOB)")

    def read(self, key: str) -> Arrays | None:
        rows = self._execute("SELECT arrays FROM entries WHERE key = ?", key)
        return dict(np.load(io.BytesIO(rows[0][0]), allow_pickle=False)) if rows else None

    def write(self, key: str, arrays: Arrays) -> None:
        np.savez(buffer := io.BytesIO(), **arrays)
        self._execute("REPLACE INTO entries VALUES (?, ?)", key, buffer.getvalue())

    def clear(self) -> None:
        self._execute("DELETE FROM entries")

    def close(self) -> None:
        self._database.close()

    def _execute(self, statement: str, *values: object) -> list[Any]:
        try:
            return self._database.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            raise InputError(
                f"Cannot use the search's journal {self.path}: {error}. If it is damaged, delete "
                "it, and the search starts again."
            ) from error


class JournalledEvaluator(Evaluator):
    """Without a `journal` it is an ordinary evaluator. `replayed_steps` came from the journal."""

    def __init__(
        self,
        task: Task,
        resources: Resources = HERE,
        constraints: Constraints | None = None,
        *,
        journal: Path | None = None,
    ) -> None:
        self._journal = None if journal is None else Journal(journal)
        super().__init__(task, resources, constraints)
        self.replayed_steps, self._calls = 0, 0
        self._setting = [
            task.environment.provenance(),
            self.constraints.requirements.lines,
            resources.vector and resources.vector.name,
        ]

    def __exit__(self, *_: object) -> None:
        super().__exit__()
        if self._journal is not None:
            self._journal.close()

    def delete_journal(self) -> None:
        """Once the result is safe."""
        if self._journal is not None:
            self._journal.close()
            self._journal.path.unlink(missing_ok=True)

    def begin(self, policy: TreePolicy, seeds: Sequence[int]) -> Episodes:
        """The first episodes. If the environment now plays them otherwise, the journal is void."""
        key = self._key(["begin", policy.rules_hash, seeds])
        if self._journal is not None:
            recorded = self._journal.read(key)
            if recorded is None or self._has_changed(policy, seeds, recorded["returns"]):
                self._journal.clear()
        played = self.play(policy, seeds)
        if self._journal is not None:
            self._journal.write(key, {"returns": played.returns})
        return played

    def _has_changed(self, policy: TreePolicy, seeds: Sequence[int], returns: Any) -> bool:
        """An environment that differs from itself cannot be checked."""
        steps, episodes = self.steps, self.episodes
        first, second = (Evaluator.play_all(self, [policy], seeds)[0].returns for _ in range(2))
        self.steps, self.episodes = steps, episodes  # As if the search had never stopped.
        return np.array_equal(first, second) and not np.array_equal(first, returns)

    def remembered(self, what: list[Any], play: Callable[[], Arrays]) -> Arrays:
        """`play` gives the episodes' `lengths` among its arrays."""
        if self._journal is None:
            return play()
        self._calls += 1
        key = self._key([self._calls, *what])
        if (arrays := self._journal.read(key)) is None:
            self._journal.write(key, arrays := play())
        else:
            lengths = arrays["lengths"].ravel()
            self.replayed_steps += int(lengths.sum())
            self.count(Episodes(np.zeros_like(lengths), np.zeros(len(lengths)), lengths))
        return arrays

    def play_all(
        self,
        players: Sequence[Player],
        seeds: Sequence[int],
        recording: Recording = RETURNS_ONLY,
        *,
        fast: bool = False,
    ) -> list[Episodes]:
        live = super().play_all
        if self._journal is None or recording != RETURNS_ONLY:
            return live(players, seeds, recording, fast=fast)
        guarded = (self.constraints.guarded(as_controller(player)) for player in players)
        rules = [one.policy.rules_hash if one.policy else one.name for one in guarded]
        arrays = self.remembered(
            [rules, seeds, fast], lambda: _as_arrays(live(players, seeds, fast=fast))
        )
        return [_episodes_of(arrays, player, seeds) for player in range(len(players))]

    def _key(self, what: list[Any]) -> str:
        return hashlib.sha256(repr([self._setting, what]).encode()).hexdigest()


def _as_arrays(played: Sequence[Episodes]) -> Arrays:
    keys = {str(key) for episodes in played for key in episodes.info_keys}
    return {
        "returns": np.array([episodes.returns for episodes in played]),
        "lengths": np.array([episodes.lengths for episodes in played]),
        "info_keys": np.array(sorted(keys), str),
    } | {
        _METRIC + name: np.array([episodes.metrics[name] for episodes in played])
        for name in played[0].metrics
    }


def _episodes_of(arrays: Arrays, player: int, seeds: Sequence[int]) -> Episodes:
    metrics = {
        name.removeprefix(_METRIC): values[player]
        for name, values in arrays.items()
        if name.startswith(_METRIC)
    }
    returns, lengths = arrays["returns"][player], arrays["lengths"][player]
    keys = frozenset(arrays["info_keys"].tolist())
    return Episodes(np.array(seeds, np.int64), returns, lengths, metrics, keys)
