"""policy.json: versioned, one node to a line, validated in full, and free of code."""

import json
from collections import Counter
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from treepolicy.documents import first_problem
from treepolicy.errors import PolicyError, TreePolicyError
from treepolicy.graph.arrays import Floats, Terms
from treepolicy.graph.features import Feature
from treepolicy.graph.heads import Actions
from treepolicy.graph.leaves import ClassLeaves, Leaves, LinearLeaves
from treepolicy.graph.policy import TreePolicy
from treepolicy.graph.provenance import Provenance
from treepolicy.graph.schema import Part, Schema
from treepolicy.graph.structure import MAX_SPLITS, MAX_WEIGHTS, Graph
from treepolicy.phrasing import did_you_mean

FORMAT = "treepolicy"
VERSION = 2
# Stable-Baselines3 saves every attribute of a model, and so one that holds `schema_to_json`.
SCHEMA_ATTRIBUTE = "treepolicy_schema"


class _Strict(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class SplitNode(_Strict):
    """Goes to `yes` if the sum of the terms is above `threshold`."""

    id: int
    terms: dict[str, float]
    threshold: float
    yes: int
    no: int
    note: str | None = None


class Equation(_Strict):
    terms: dict[str, float]
    bias: float


class LeafNode(_Strict):
    """Holds the name of a discrete action, or an equation for each continuous one."""

    id: int
    action: str | None = None
    distribution: list[Annotated[float, pydantic.Field(ge=0)]] | None = None
    outputs: dict[str, Equation] | None = None
    note: str | None = None


class Observation(_Strict):
    container: Literal["array", "tuple", "dict"]
    parts: tuple[Part, ...]


class PolicyFile(_Strict):
    """A treepolicy policy. The root is the first split, or the only leaf."""

    format: Literal["treepolicy"]
    version: Literal[1, 2]
    observation: Observation
    features: tuple[Feature, ...]
    actions: Annotated[Actions, pydantic.Field(discriminator="kind")]
    splits: list[SplitNode] = pydantic.Field(max_length=MAX_SPLITS)
    leaves: list[LeafNode] = pydantic.Field(min_length=1, max_length=MAX_SPLITS + 1)
    provenance: Provenance = Provenance()


def schema_to_json(schema: Schema) -> str:
    """For a network, which cannot be played or trained further without the inputs that it had."""
    return pydantic.TypeAdapter(Schema).dump_json(schema, exclude_defaults=True).decode()


def schema_from_json(text: str, *, source: str) -> Schema:
    try:
        return pydantic.TypeAdapter(Schema).validate_json(text)
    except pydantic.ValidationError as error:
        raise PolicyError(f"{source} is damaged: {first_problem(error)}") from error


def json_schema() -> dict[str, Any]:
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema"
    } | PolicyFile.model_json_schema()


def to_json(policy: TreePolicy) -> str:
    schema, graph = policy.schema, policy.graph
    names = schema.column_names

    def named(terms: Terms) -> dict[str, float]:
        return {names[column]: weight for column, weight in terms}

    def leaf_node(leaf: int) -> LeafNode:
        leaves, actions, distributions = graph.leaves, schema.actions, graph.leaves.distributions
        equations = [Equation(terms=named(t), bias=b) for t, b in leaves.equations[leaf]]
        return LeafNode(
            id=graph.n_splits + leaf,
            action=leaves.action_name(leaf, actions),
            distribution=None if distributions is None else distributions[leaf].tolist(),
            outputs=dict(zip(actions.names, equations, strict=False)) or None,
        )

    document = PolicyFile.model_construct(
        format=FORMAT,
        version=VERSION,
        observation=Observation(container=schema.container, parts=schema.parts),
        features=schema.features,
        actions=schema.actions,
        splits=[
            SplitNode(id=split, terms=named(terms), threshold=threshold, yes=yes, no=no)
            for split, (terms, threshold, no, yes) in enumerate(graph.splits)
        ],
        leaves=[leaf_node(leaf) for leaf in range(graph.n_leaves)],
        provenance=policy.provenance,
    ).model_dump(mode="json", exclude_defaults=True)
    for node in document["splits"] + document["leaves"]:
        if node["id"] in policy.notes:
            node["note"] = policy.notes[node["id"]]
    document["actions"] = {"kind": schema.actions.kind} | document["actions"]
    return _one_item_a_line(document, levels=2) + "\n"


def _one_item_a_line(value: Any, *, levels: int, indent: str = "") -> str:
    if levels == 0 or not value or not isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, allow_nan=False)
    inner = indent + "  "
    is_dict = isinstance(value, dict)
    keys = [f"{json.dumps(key)}: " for key in value] if is_dict else [""] * len(value)
    items = value.values() if isinstance(value, dict) else value
    lines = ",\n".join(
        inner + key + _one_item_a_line(item, levels=levels - 1, indent=inner)
        for key, item in zip(keys, items, strict=True)
    )
    return f"{{\n{lines}\n{indent}}}" if is_dict else f"[\n{lines}\n{indent}]"


def from_json(text: str, *, source: str = "The policy") -> TreePolicy:
    _check_header(text, source)
    try:
        document = PolicyFile.model_validate_json(text)
        layout = document.observation
        schema = Schema(document.features, document.actions, layout.container, layout.parts)
        graph = _read_graph(document, schema)
        written = [split.note for split in document.splits] + [
            leaf.note for leaf in document.leaves
        ]
        notes = {node: note for node, at in enumerate(graph.origins) if (note := written[at])}
        policy = TreePolicy(graph, schema, document.provenance, notes)
    except pydantic.ValidationError as error:
        raise PolicyError(f"{source} is not a valid policy: {first_problem(error)}") from error
    except TreePolicyError as error:
        raise PolicyError(f"{source} is not a valid policy. {error}") from error
    visits = policy.provenance.result.visits if policy.provenance.result else None
    if visits is not None and (len(visits) != policy.n_splits or any(min(v) < 0 for v in visits)):
        raise PolicyError(f"{source} is not a valid policy: its visits do not match its splits.")
    return policy


def _check_header(text: str, source: str) -> None:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise ValueError(f"the key '{repeated}' appears twice")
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


def _read_graph(document: PolicyFile, schema: Schema) -> Graph:
    ids = [split.id for split in document.splits] + [leaf.id for leaf in document.leaves]
    nodes = {node_id: node for node, node_id in enumerate(ids)}
    if len(nodes) < len(ids):
        raise PolicyError(f"Two nodes have the id {Counter(ids).most_common(1)[0][0]}.")
    equations = sum(len(leaf.outputs or ()) for leaf in document.leaves)
    if (len(document.splits) + equations) * len(schema.columns) > MAX_WEIGHTS:
        raise PolicyError(f"Its rules times its features exceed the limit of {MAX_WEIGHTS:,}.")
    for split in document.splits:
        for child in (split.yes, split.no):
            if child not in nodes:
                raise PolicyError(f"Split {split.id} leads to node {child}, which does not exist.")

    weights = _dense([split.terms for split in document.splits], schema)
    thresholds = [split.threshold for split in document.splits]
    children = [(nodes[split.no], nodes[split.yes]) for split in document.splits]
    read_leaves = _read_linear_leaves if schema.actions.is_regression else _read_class_leaves
    return Graph(weights, thresholds, children, read_leaves(document.leaves, schema))


def _dense(rows: list[dict[str, float]], schema: Schema) -> Floats:
    columns = {name: column for column, name in enumerate(schema.column_names)}
    weights = np.zeros((len(rows), len(columns)))
    for row, terms in enumerate(rows):
        for name, weight in terms.items():
            if name not in columns:
                raise PolicyError(f"There is no feature '{name}'.{did_you_mean(name, columns)}")
            weights[row, columns[name]] = weight
    return weights


def _read_class_leaves(nodes: list[LeafNode], schema: Schema) -> Leaves:
    classes = {name: index for index, name in enumerate(schema.actions.names)}
    for node in nodes:
        if node.action not in classes or node.outputs is not None:
            hint = did_you_mean(node.action or "", classes)
            raise PolicyError(f"Leaf {node.id} must name one of the actions.{hint}")
    distributions = [node.distribution for node in nodes if node.distribution is not None]
    if any(len(distribution) != len(classes) for distribution in distributions):
        raise PolicyError(f"A leaf's distribution must have {len(classes)} entries.")
    return ClassLeaves([classes[str(node.action)] for node in nodes], distributions or None)


def _read_linear_leaves(nodes: list[LeafNode], schema: Schema) -> Leaves:
    names = schema.actions.names
    equations = []
    for node in nodes:
        if node.outputs is None or set(node.outputs) != set(names) or node.action is not None:
            raise PolicyError(f"Leaf {node.id} needs one equation for each of {', '.join(names)}.")
        equations += [node.outputs[name] for name in names]
    weights = _dense([equation.terms for equation in equations], schema)
    biases = np.reshape([equation.bias for equation in equations], (len(nodes), len(names)))
    return LinearLeaves(weights.reshape(len(nodes), len(names), -1), biases)
