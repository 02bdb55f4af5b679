"""YAML that people write: read with limits, and validated with messages that name the key."""

import ast
import json
import re
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, TypeVar

import pydantic
import yaml

from treepolicy.errors import InputError
from treepolicy.files import MEGABYTE, PathLike, read_text
from treepolicy.phrasing import did_you_mean

MAX_YAML_BYTES = MEGABYTE
MAX_YAML_NESTING = 32
MAX_YAML_VALUES = 200_000

Model = TypeVar("Model", bound=pydantic.BaseModel)

_TAG = "tag:yaml.org,2002:"
_LAYOUT = re.compile(r"^[-\s]+|[:,]\s+", re.MULTILINE)


class _Loader(yaml.SafeLoader):
    """Reads scalars as YAML 1.2 does: `1e5` is a number, and `on`, `no` and dates are text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key '{key.value}' appears twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Quotes whatever `_Loader` would not read back as text."""

    def choose_scalar_style(self) -> str:
        assert isinstance(self.event, yaml.ScalarEvent)
        # In any other style, an unusual line break would be read back as a space.
        return super().choose_scalar_style() if self.event.value.isprintable() else '"'


_Loader.yaml_implicit_resolvers = {
    first: [entry for entry in entries if entry[0] in (_TAG + "null", _TAG + "merge")]
    for first, entries in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
for _kind, _pattern in {
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9][0-9_]*",
    "float": r"[-+]?(([0-9][0-9_]*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|\.inf)|\.nan",
}.items():
    yaml.add_implicit_resolver(_TAG + _kind, re.compile(f"({_pattern})$"), None, _Loader, _Dumper)
# PyYAML would read a leading zero as octal.
_Loader.add_constructor(_TAG + "int", lambda _, node: int(node.value.replace("_", "")))


def read_yaml(path: PathLike) -> Any:
    return parse_yaml(read_text(path, max_bytes=MAX_YAML_BYTES), source=str(path))


def read_mapping(source: PathLike | Mapping[str, Any] | None) -> dict[str, Any]:
    """Settings by name, which may be given as they are or in a file."""
    written = source if isinstance(source, Mapping | None) else read_yaml(source)
    if not isinstance(written, Mapping | None):
        raise InputError(f"{source} must hold lines of the form key: value.")
    return dict(written or {})


def parse_yaml(text: str, *, source: str) -> Any:
    try:
        # YAML allows only spaces here. A tab two wide lines up with the dash of a list item.
        text = _LAYOUT.sub(lambda found: found[0].replace("\xa0", " "), text).expandtabs(2)
        _check_size(yaml.parse(text, _Loader), source)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{source}{line} is not valid YAML: {error.problem}.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{source} is not valid YAML: {error}") from error
    except InputError:
        raise
    except Exception as error:  # PyYAML converts unchecked, as in `!!int x` and `!!bool x`.
        raise InputError(f"{source} has a value that does not fit its type: {error}.") from error


def parse_literal(text: str, *, source: str) -> Any:
    """Python as RL Zoo writes it, such as `dict(net_arch=[64], activation_fn=nn.ReLU)`.

    Nothing is evaluated: a name stays text, and `dict` is the only call.
    """

    def read(node: ast.expr) -> Any:
        match node:
            case ast.Call(ast.Name("dict"), [], keywords) if all(k.arg for k in keywords):
                return {keyword.arg: read(keyword.value) for keyword in keywords}
            case ast.Dict(keys, values) if None not in keys:
                return {read(k): read(v) for k, v in zip(keys, values, strict=True) if k}
            case ast.List(items) | ast.Tuple(items):
                return list(map(read, items))
            case ast.Name(name):
                return name
            case ast.Attribute(ast.Name() | ast.Attribute() as owner, name):
                return f"{read(owner)}.{name}"
        return ast.literal_eval(node)

    try:
        return read(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError) as error:
        raise InputError(
            f"{source} is never evaluated, and may hold only dict(...), lists, numbers, text and "
            f"names: {text!r:.80}."
        ) from error


def format_yaml(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def as_json(kwargs: Mapping[str, Any]) -> dict[str, Any] | None:
    """As a file would give them back, or None if no file can hold them."""
    try:
        data = dict(json.loads(json.dumps(dict(kwargs), allow_nan=False)))
    except (TypeError, ValueError):
        return None
    return data if _has_text_keys(kwargs) else None


def _has_text_keys(value: Any) -> bool:
    """JSON would turn any other key into text."""
    if isinstance(value, Mapping):
        return all(isinstance(key, str) and _has_text_keys(item) for key, item in value.items())
    return not isinstance(value, list | tuple) or all(map(_has_text_keys, value))


def _check_size(events: Iterator[yaml.Event], source: str) -> None:
    """Count values with aliases expanded: a few lines of aliases can stand for billions."""
    total = 0
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, total))
            sizes[event.anchor] = MAX_YAML_VALUES  # An alias to it from inside never ends.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            sizes[anchor] = total - start
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if len(open_collections) > MAX_YAML_NESTING:
            raise InputError(f"{source} is nested deeper than the limit of {MAX_YAML_NESTING}.")
        if total > MAX_YAML_VALUES:
            raise InputError(f"{source} holds more than the limit of {MAX_YAML_VALUES:,} values.")


class Document(pydantic.BaseModel):
    """Base of the models for what users write. An unknown key is an error."""

    model_config = pydantic.ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )

    @pydantic.model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                known = f" The keys are {', '.join(cls.model_fields)}."
                hint = did_you_mean(str(key), cls.model_fields) or known
                raise InputError(f"unknown key '{key}'.{hint}")
        return data


def validate(model: type[Model], data: Any, *, source: str) -> Model:
    try:
        return model.model_validate({} if data is None else data)
    except pydantic.ValidationError as error:
        raise InputError(f"{source}: {first_problem(error)}") from error


def first_problem(error: pydantic.ValidationError) -> str:
    """One sentence on the first thing wrong, with its place."""
    problem = error.errors()[0]
    place = ".".join(str(part) for part in problem["loc"])
    message = problem["msg"].removeprefix("Value error, ")
    if isinstance(problem["input"], str | int | float) and problem["type"] != "json_invalid":
        message += f" (found {problem['input']!r:.60})"
    sentence = f"{place}: {message}" if place else message
    return sentence if sentence.endswith((".", "?")) else sentence + "."
