"""A search's state between two rounds, as a checkpoint holds it."""

import dataclasses
import functools
import hashlib
from typing import Any

import numpy as np

from treepolicy.policy import TreePolicy
from treepolicy.policy.storage import from_json, schema_to_json, to_json
from treepolicy.search.archive import Archive, Entry
from treepolicy.search.distribution import Tuned
from treepolicy.search.parameters import ParameterSpace
from treepolicy.search.schedule import Schedule, Start


def identity(archive: Archive, given: TreePolicy | None, space: ParameterSpace | None) -> str:
    """Differs for another request, and for an environment that now plays otherwise."""
    lines = archive.episodes.constraints.requirements.lines
    played = [archive.random_return, *(entry.returns.tolist() for entry in archive.entries)]
    request = archive.episodes.seed, archive.settings, lines, space and space.parameters
    start = given and (given.rules_hash, schema_to_json(given.schema), sorted(given.notes.items()))
    inputs = schema_to_json(archive.episodes.evaluator.task.schema)
    return hashlib.sha256(repr((start, inputs, request, played)).encode()).hexdigest()


def state(schedule: Schedule, space: ParameterSpace | None) -> dict[str, Any]:
    archive, saved = schedule.archive, functools.partial(_saved, space=space)
    return {
        "starts": {name: dataclasses.asdict(start) for name, start in schedule.starts.items()},
        "count": archive.count,
        "given": archive.given and saved(archive.given),
        "entries": [None if entry is archive.given else saved(entry) for entry in archive.entries],
        "reserves": list(map(saved, archive.reserves)),
    }


def _saved(entry: Entry, space: ParameterSpace | None) -> dict[str, Any]:
    tuned = entry.tuned
    return {
        "policy": to_json(entry.policy),
        "values": space and space.values_of(entry.policy),
        "start": entry.start,
        "is_cut": entry.is_cut,
        "measures": {key: values.tolist() for key, values in entry.measures.items()},
        "tuned": tuned
        and [to_json(tuned.centre), *(np.asarray(one).tolist() for one in tuned[1:])],
    }


def restore(saved: dict[str, Any], schedule: Schedule, space: ParameterSpace | None) -> None:
    archive = schedule.archive
    schemas = {one.policy.schema: one.policy.schema for one in archive.entries}

    def policy_of(text: str) -> TreePolicy:
        policy = from_json(text)
        return dataclasses.replace(policy, schema=schemas.setdefault(policy.schema, policy.schema))

    def entry_of(data: dict[str, Any]) -> Entry:
        measures = {key: np.array(values) for key, values in data["measures"].items()}
        entry = archive.entry(policy_of(data["policy"]), data["start"], measures)
        entry.is_cut = data["is_cut"]
        if data["tuned"]:
            centre, mean, factor, step = data["tuned"]
            factor = factor and np.array(factor)
            entry.tuned = Tuned(policy_of(centre), np.array(mean), factor, step)
        if space and (values := data.get("values")):
            entry.policy = space.policy_with(values) or entry.policy
        return entry

    archive.count, archive.given = saved["count"], saved["given"] and entry_of(saved["given"])
    entries = (entry_of(data) if data else archive.given for data in saved["entries"])
    archive.entries = list(filter(None, entries))
    archive.reserves = list(map(entry_of, saved.get("reserves", ())))
    schedule.starts = {name: Start(**start) for name, start in saved["starts"].items()}
