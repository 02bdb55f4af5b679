"""Puts a policy's features and actions where a task has them, by their names and keys."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from treepolicy.environments.spaces import check_fits, locations
from treepolicy.environments.task import Task
from treepolicy.environments.wrappers import as_word, missing_from
from treepolicy.errors import PolicyError
from treepolicy.policy import MASK_KEY, Actions, Graph, Head, ProductGraph, Schema, TreePolicy
from treepolicy.policy.features import whole_entry


def matched(policy: TreePolicy, task: Task, name: str = "The policy") -> TreePolicy:
    """The same rules on the task's observations, actions and masks, or a refusal.

    Features and actions that share no name with the task's are taken in their order.
    """
    environment = task.environment
    if policy.provenance.env_wrapper and not environment.has_chosen_wrappers:
        with environment.make() as env:
            if missing := missing_from(env, policy.provenance.env_wrapper):
                raise PolicyError(
                    f"{name} was made with {', '.join(map(as_word, missing))}, which "
                    f"{environment.name} lacks here. Name the wrappers to play with in "
                    "--env-wrapper, or give that flag no name to play without."
                )
    # A description renames the task, and the policy may go by either names.
    needed = max(task.undescribed, task.schema, key=lambda named: _likeness(policy.schema, named))
    moved = _with_actions_of(needed.actions, _with_features_of(needed, policy))
    check_fits(moved.schema, needed, policy=name, env=environment.name)
    if locations(moved.schema) == locations(needed) and any(p.shape[1:] for p in needed.parts):
        # A plain list of inputs says nothing of a stack's or a matrix's shape.
        moved = replace(moved, schema=replace(moved.schema, parts=needed.parts))
    schema, seconds = moved.schema, task.schema.step_seconds or policy.step_seconds
    if schema.masked < task.schema.masked or schema.step_seconds != seconds:
        masked = schema.masked or task.schema.masked
        moved = replace(moved, schema=replace(schema, masked=masked, step_seconds=seconds))
    return moved


def _names(schema: Schema) -> list[str]:
    return [whole_entry(group).name for group in schema.entries]


def _likeness(schema: Schema, other: Schema) -> tuple[int, int]:
    """How many names they share, and how many of those stand in the same place."""
    ours, theirs = ([*_names(one), *one.actions.names] for one in (schema, other))
    return len(set(ours) & set(theirs)), len(set(enumerate(ours)) & set(enumerate(theirs)))


def _with_features_of(needed: Schema, policy: TreePolicy) -> TreePolicy:
    own = policy.schema
    if any(part.key == MASK_KEY for part in own.parts):
        return policy  # Its rules may read the mask as features, which `needed` leaves out.
    places, names = dict(zip(locations(own), own.entries, strict=True)), _names(needed)
    by_name = dict(zip(_names(own), own.entries, strict=True))
    by_place = [places.get(location) for location in locations(needed)]
    is_alike = own.container == needed.container and places.keys() == set(locations(needed))
    if is_alike and all(by_name.get(n, at) == at for n, at in zip(names, by_place, strict=True)):
        if locations(own) == locations(needed):
            return policy
        groups = by_place  # A Dict with its keys in another order.
    elif by_name.keys() <= set(names) and (
        is_alike or by_name.keys().isdisjoint(own.default_names)
    ):
        groups = [by_name.get(name) for name in names]
    else:
        return policy
    features = tuple(
        feature
        for group, theirs in zip(groups, needed.entries, strict=True)
        for feature in group or [replace(unread, excluded=True) for unread in theirs]
    )
    layout: dict[str, Any] = {"container": needed.container, "parts": needed.parts}
    return policy.with_schema(replace(own, features=features, **layout))


def _with_actions_of(needed: Actions, policy: TreePolicy) -> TreePolicy:
    own = policy.schema.actions
    if own.size != needed.size:
        return policy
    by_key = _order(_keys(own), _keys(needed))
    by_name = _order(own.output_names, needed.output_names)
    order = by_name or by_key or list(range(own.size))
    heads, graphs = [], []
    for theirs, at in zip(needed.heads, needed.slices, strict=True):
        outputs = [own.outputs[index] for index in order[at]]
        head, places = outputs[0].head, [output.place for output in outputs]
        if head.size != theirs.size or any(output.head != head for output in outputs):
            return policy
        heads.append(_rearranged(head, places, theirs))
        if policy.is_separate:
            graphs.append(_with_outputs(policy.graphs[own.heads.index(head)], places))
    kinds = zip(heads, needed.heads, strict=True)
    if tuple(heads) == own.heads or not all(ours.fits(theirs) for ours, theirs in kinds):
        return policy
    actions = needed.with_heads(heads)
    fallback = policy.fallback and tuple(
        {own.outputs[index].choices[choice]: value for choice, value in new.choices.items()}.get(
            int(policy.fallback[index]), policy.fallback[index]
        )
        for index, new in zip(order, actions.outputs, strict=True)
    )
    graph = ProductGraph(graphs, actions) if graphs else _with_outputs(policy.graph, order)
    schema, notes = replace(policy.schema, actions=actions), {} if graphs else policy.notes
    return replace(policy, graph=graph, schema=schema, fallback=fallback, notes=notes)


def _keys(actions: Actions) -> list[tuple[Any, int]]:
    """For each output, the key of its array in a Dict, and its place in that."""
    keys = [part.key for part in actions.parts for _ in range(part.n_heads)]
    each = [key for key, head in zip(keys, actions.heads, strict=True) for _ in range(head.size)]
    return [(key, index - each.index(key)) for index, key in enumerate(each)]


def _order(ours: Sequence[Any], theirs: Sequence[Any]) -> list[int]:
    """Where each of theirs stands among ours. Empty unless they are the same."""
    return list(map(ours.index, theirs)) if set(ours) == set(theirs) else []


def _rearranged(head: Head, places: list[int], like: Head) -> Head:
    changes: dict[str, Any] = {}
    if not head.choices:
        given = {key: getattr(head, key) for key in ("names", "low", "high", "units")}
        changes = {key: tuple(each[p] for p in places) for key, each in given.items() if each}
    elif head.choices.keys() == like.choices.keys():
        changes = {"values": tuple(like.choices[name] for name in head.names)}
    return replace(head, **changes)


def _with_outputs(graph: Graph, order: list[int]) -> Graph:
    return graph.with_leaf_coefficients(graph.leaf_weights[:, order], graph.leaf_biases[:, order])
