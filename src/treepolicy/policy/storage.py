"""policy.json: versioned, one node to a line, validated in full, and free of code."""

import dataclasses
import functools
import json
import re
from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Annotated, Any, Literal

import pydantic

from treepolicy.errors import PolicyError, TreePolicyError
from treepolicy.language.linear import Sum
from treepolicy.phrasing import did_you_mean
from treepolicy.policy.arrays import Terms
from treepolicy.policy.features import Feature, split_frame_name
from treepolicy.policy.graph import MAX_SPLITS, Graph, Node
from treepolicy.policy.heads import Actions
from treepolicy.policy.heads.multi import MAX_HEADS
from treepolicy.policy.observation import Part
from treepolicy.policy.product import assembled
from treepolicy.policy.provenance import Provenance
from treepolicy.policy.schema import Schema
from treepolicy.policy.signals import Signal
from treepolicy.policy.tree_policy import TreePolicy

FORMAT = "treepolicy"
VERSION = 3
# Stable-Baselines3 saves every attribute of a model, and so one that holds `schema_to_json`.
SCHEMA_ATTRIBUTE = "treepolicy_schema"
# Another is true if the network's -1 and 1 stand for the bounds of each number of the action.
UNIT_RANGE_ATTRIBUTE = "treepolicy_unit_range"
# The fields of a `Schema` that stand at the top of the file.
_OF_SCHEMA = ("features", "signals", "actions", "masked", "step_seconds")
_OTHER_LEG = {"left_leg_contact": "right_leg_contact", "right_leg_contact": "left_leg_contact"}


class _Strict(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class SplitNode(_Strict):
    """Goes to `yes` if the sum of the terms is above `threshold`."""

    id: int
    head: int | None = None
    terms: dict[str, float]
    threshold: float
    yes: int
    no: int
    note: str | None = None


class Equation(_Strict):
    terms: dict[str, float]
    bias: float


class LeafNode(_Strict):
    """Holds the name of a discrete action, with the `alternatives` to try under a mask, or an
    equation for each continuous one. A leaf that heads share holds `choices` and equations.
    """

    id: int
    head: int | None = None
    action: str | None = None
    alternatives: list[str] | None = None
    distribution: list[Annotated[float, pydantic.Field(ge=0)]] | None = None
    choices: dict[str, str] | None = None
    outputs: dict[str, Equation] | None = None
    note: str | None = None


class Observation(_Strict):
    container: Literal["array", "tuple", "dict"]
    parts: tuple[Part, ...]


class PolicyFile(_Strict):
    """A treepolicy policy. The root is the first split, or the only leaf.

    Where each head has a graph of its own, every node gives the number of its `head`.
    """

    format: Literal["treepolicy"]
    version: Literal[1, 2, 3]
    observation: Observation
    features: tuple[Feature, ...]
    signals: tuple[Signal, ...] = ()
    actions: Annotated[Actions, pydantic.Field(discriminator="kind")]
    masked: bool = False
    step_seconds: float | None = None
    fallback: dict[str, str | float] | None = None
    splits: list[SplitNode] = pydantic.Field(max_length=MAX_SPLITS)
    leaves: list[LeafNode] = pydantic.Field(min_length=1, max_length=MAX_SPLITS + MAX_HEADS)
    provenance: Provenance = Provenance()


def schema_to_json(schema: Schema) -> str:
    """For a network, which cannot be played or trained further without the inputs that it had."""
    dump = functools.partial(pydantic.TypeAdapter(Schema).dump_json, schema)
    # A head's kind is a default too, and must not be lost.
    fields = json.loads(dump(exclude_defaults=True)) | json.loads(dump(include={"actions"}))
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":"))


def schema_from_json(text: str, *, source: str) -> Schema:
    try:
        return pydantic.TypeAdapter(Schema).validate_json(text)
    except pydantic.ValidationError as error:
        raise PolicyError(f"{source} is damaged: {_first_problem(error)}") from error


def _first_problem(error: pydantic.ValidationError) -> str:
    from treepolicy.documents import first_problem  # It imports PyYAML, which loading is spared.

    return first_problem(error)


def to_json(policy: TreePolicy) -> str:
    schema, is_separate = policy.schema, policy.is_separate
    splits: list[SplitNode] = []
    leaves: list[LeafNode] = []
    for number, own in enumerate(policy.subpolicies):
        head, first = number if is_separate else None, len(splits) + len(leaves)
        for node in range(own.graph.n_nodes):
            common: dict[str, Any] = {"id": first + node, "head": head, "note": own.notes.get(node)}
            if node < own.graph.n_splits:
                terms, threshold, no, yes = own.graph.splits[node]
                common |= {"yes": first + yes, "no": first + no}
                splits.append(SplitNode(terms=_named(terms, schema), threshold=threshold, **common))
            else:
                leaves.append(LeafNode(**_leaf_fields(own, node - own.graph.n_splits), **common))

    provenance = policy.provenance.redacted()
    if policy.rule_text is None:  # Any that it holds is that of other rules.
        provenance = dataclasses.replace(provenance, rule_text=None)
    document = PolicyFile.model_construct(
        format=FORMAT,
        version=VERSION,
        observation=Observation(container=schema.container, parts=schema.parts),
        **{name: getattr(schema, name) for name in _OF_SCHEMA},
        fallback=_named_row(policy.fallback, schema.actions) if policy.fallback else None,
        splits=splits,
        leaves=leaves,
        provenance=provenance,
    ).model_dump(mode="json", exclude_defaults=True)
    actions = document["actions"] = {"kind": schema.actions.kind} | document["actions"]
    if "heads" in actions:
        pairs = zip(schema.actions.heads, actions["heads"], strict=True)
        actions["heads"] = [{"kind": head.kind} | written for head, written in pairs]
    return _one_item_a_line(document, levels=2) + "\n"


def _named(terms: Terms, schema: Schema) -> dict[str, float]:
    return {schema.columns[column].name: weight for column, weight in terms}


def _named_row(row: tuple[float, ...], actions: Actions) -> dict[str, str | float]:
    return {
        output.name: output.head.describe(value, str) if output.choices else value
        for output, value in zip(actions.outputs, row, strict=True)
    }


def _read_row(named: dict[str, str | float] | None, actions: Actions) -> tuple[float, ...] | None:
    if named is None:
        return None
    if named.keys() != set(actions.output_names):
        raise PolicyError(f"A fallback has a value for each of: {', '.join(actions.output_names)}.")
    row = []
    for output in actions.outputs:
        if isinstance(value := named[output.name], str) and value not in output.choices:
            hint = did_you_mean(value, output.choices)
            raise PolicyError(f"The fallback's '{value}' is no value of '{output.name}'.{hint}")
        row.append(output.choices[value] if isinstance(value, str) else value)
    return tuple(row)


def _leaf_fields(policy: TreePolicy, leaf: int) -> dict[str, Any]:
    graph, schema = policy.graph, policy.schema
    answers = graph.answers(leaf, schema.actions)
    if graph.leaves.preferences[leaf]:
        (first, *others), shares = answers[0].choices, graph.leaves.distributions
        distribution = None if shares is None else shares[leaf].tolist()
        return {"action": first, "alternatives": others or None, "distribution": distribution}
    choices = {answer.output.name: answer.choices[0] for answer in answers if answer.choices}
    outputs = {
        answer.output.name: Equation(terms=_named(answer.terms, schema), bias=answer.bias)
        for answer in answers
        if not answer.choices
    }
    return {"choices": choices or None, "outputs": outputs or None}


def _one_item_a_line(value: Any, *, levels: int, indent: str = "") -> str:
    if levels == 0 or not value or not isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    inner = indent + "  "
    write = partial(_one_item_a_line, levels=levels - 1, indent=inner)
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + write(item) for item in value) + f"\n{indent}]"
    lines = (f"{inner}{json.dumps(key)}: {write(item)}" for key, item in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def from_json(text: str, *, source: str = "The policy") -> TreePolicy:
    _check_header(text, source)
    try:
        document = PolicyFile.model_validate_json(text)
        fields = {name: getattr(document, name) for name in _OF_SCHEMA}
        schema = Schema(**fields, **vars(document.observation))
        graph, notes = _read_rules(document, schema)
        fallback = _read_row(document.fallback, schema.actions)
        policy = TreePolicy(graph, schema, document.provenance, notes, fallback)
    except pydantic.ValidationError as error:
        raise PolicyError(f"{source} is not a valid policy: {_first_problem(error)}") from error
    except TreePolicyError as error:
        raise PolicyError(f"{source} is not a valid policy. {error}") from error
    visits = policy.provenance.result.visits if policy.provenance.result else None
    if visits is not None and (len(visits) != policy.n_splits or any(min(v) < 0 for v in visits)):
        raise PolicyError(f"{source} is not a valid policy: its visits do not match its splits.")
    return with_current_names(policy)


def with_current_names(policy: TreePolicy) -> TreePolicy:
    """Version 0.1 called LunarLander's right leg the left, and the reverse. No action changes."""
    schema, provenance = policy.schema, policy.provenance
    is_lander = (provenance.env or "").startswith("LunarLander") and not provenance.env_wrapper
    names = [split_frame_name(feature.name)[0] for feature in schema.features[6:8]]
    if not is_lander or names != list(_OTHER_LEG):
        return policy

    def swapped(text: str) -> str:
        return re.sub(rf"\b({'|'.join(_OTHER_LEG)})\b", lambda found: _OTHER_LEG[found[0]], text)

    features = (dataclasses.replace(f, name=swapped(f.name)) for f in schema.features)
    return dataclasses.replace(
        policy.with_provenance(
            requirements=tuple(map(swapped, provenance.requirements)),
            outside_bounds={swapped(n): seen for n, seen in provenance.outside_bounds.items()},
            narrow_ranges={swapped(n): seen for n, seen in provenance.narrow_ranges.items()},
        ),
        schema=schema.renamed(features=features),
        notes={node: swapped(note) for node, note in policy.notes.items()},
    )


def _check_header(text: str, source: str) -> None:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            raise ValueError(f"the key '{_most_common(key for key, _ in pairs)}' appears twice")
        return mapping

    try:
        data = json.loads(text, object_pairs_hook=without_repeats)
    except (ValueError, RecursionError) as error:
        raise PolicyError(
            f"{source} is truncated or is not valid JSON: {error}. Mend it or save it again."
        ) from error
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise PolicyError(f'{source} is not a policy file: it lacks "format": "{FORMAT}".')
    if isinstance(data.get("version"), int) and data["version"] > VERSION:
        raise PolicyError(
            f"{source} has format version {data['version']}, from a newer treepolicy; "
            f"this one reads up to version {VERSION}. Upgrade treepolicy."
        )


def _read_rules(document: PolicyFile, schema: Schema) -> tuple[Graph, dict[int, str]]:
    nodes: list[SplitNode | LeafNode] = [*document.splits, *document.leaves]
    if len({node.id for node in nodes}) < len(nodes):
        raise PolicyError(f"Two nodes have the id {_most_common(node.id for node in nodes)}.")
    is_separate = schema.actions.is_composite and nodes[0].head is not None
    heads: dict[Any, Any] = (
        dict(enumerate(schema.actions.heads)) if is_separate else {None: schema.actions}
    )
    if not heads.keys() == {node.head for node in nodes} == {n.head for n in document.leaves}:
        raise PolicyError(
            "Either no node names a head, or all do and each of the action's heads has a leaf."
        )
    places = {(node.head, node.id) for node in nodes}
    tables: dict[int | None, dict[int, Node]] = {head: {} for head in heads}
    for split in document.splits:
        for child in (split.yes, split.no):
            if (split.head, child) not in places:
                raise PolicyError(f"Split {split.id} leads to node {child}, which does not exist.")
        terms, children = tuple(_by_column(split.terms, schema).items()), (split.no, split.yes)
        tables[split.head][split.id] = Node(split.note, terms, split.threshold, children)
    for leaf in document.leaves:
        tables[leaf.head][leaf.id] = _read_leaf(leaf, heads[leaf.head], schema)
    return assembled(list(tables.values()), schema, is_separate=is_separate)


def _by_column(terms: dict[str, float], schema: Schema) -> dict[Any, float]:
    columns = schema.column_numbers
    for name in (name for name in terms if name not in columns):
        raise PolicyError(f"There is no feature '{name}'.{did_you_mean(name, columns)}")
    return {columns[name]: weight for name, weight in terms.items()}


def _most_common(items: Iterable[object]) -> object:
    return Counter(items).most_common(1)[0][0]


def _class_of(name: str | None, actions: Actions, leaf: LeafNode) -> int:
    if name not in actions.names:
        hint = did_you_mean(name or "", actions.names)
        raise PolicyError(f"Leaf {leaf.id} must name one of the actions.{hint}")
    return actions.names.index(name)


def _read_leaf(leaf: LeafNode, actions: Actions, schema: Schema) -> Node:
    if not actions.is_regression:
        first = leaf.action if leaf.outputs is None and leaf.choices is None else None
        classes = [_class_of(name, actions, leaf) for name in (first, *(leaf.alternatives or ()))]
        if leaf.distribution is not None and len(leaf.distribution) != len(actions.names):
            raise PolicyError(f"A leaf's distribution must have {len(actions.names)} entries.")
        return Node(leaf.note, classes=classes, distribution=leaf.distribution)

    numbers = [output.name for output in actions.outputs if not output.choices]
    heads = {output.name: output.head for output in actions.outputs if output.choices}
    equations, choices = leaf.outputs or {}, leaf.choices or {}
    is_complete = equations.keys() == set(numbers) and choices.keys() == heads.keys()
    if not is_complete or leaf.action or leaf.alternatives:
        needs = {"one equation": numbers, "a choice": heads}
        wanted = (f"{what} for each of {', '.join(of)}" for what, of in needs.items() if of)
        raise PolicyError(f"Leaf {leaf.id} needs {', and '.join(wanted)}.")
    sums = {name: Sum({}, _class_of(label, heads[name], leaf)) for name, label in choices.items()}
    sums |= {name: Sum(_by_column(e.terms, schema), e.bias) for name, e in equations.items()}
    return Node(leaf.note, sums=[sums[name] for name in actions.names])
