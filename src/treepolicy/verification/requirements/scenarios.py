"""Scenarios: the product of the `vary` lines."""

import itertools
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from treepolicy.documents import parse_yaml
from treepolicy.errors import InputError
from treepolicy.language.literals import format_name
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Schema

MAX_SCENARIOS = 256

_VARIATION = re.compile(
    r"""(?:(?i:sensor)\s+(?P<feature>"[^"]+"|'[^']+'|[^:]+?)\s+(?P<fault>(?i:bias|noise))
    |(?P<key>[^\W\d]\w*))\s*:(?P<values>.*)""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Scenario:
    """Arguments of the environment, and errors added to what the policy sees.

    `sensor_bias` and `sensor_noise`, a standard deviation, go by a feature's place in the schema.
    """

    name: str = ""
    env_kwargs: dict[str, Any] = field(default_factory=dict)
    sensor_bias: dict[int, float] = field(default_factory=dict)
    sensor_noise: dict[int, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Variation:
    """One `vary` line: of the argument `name`, or of the sensor of feature number `source`."""

    kind: Literal["argument", "bias", "noise"]
    name: str
    values: tuple[Any, ...]
    source: int = 0

    @property
    def label(self) -> str:
        return self.name if self.kind == "argument" else f"{self.name} {self.kind}"

    @property
    def text(self) -> str:
        sensor = f"sensor {format_name(self.name)} {self.kind}"
        values = ", ".join(map(_written, self.values))
        if len(self.values) == 1 and isinstance(self.values[0], list):
            values = f"[{values}]"
        return f"vary {self.name if self.kind == 'argument' else sensor}: {values}"

    def including(self, values: Sequence[Any]) -> "Variation":
        distinct: dict[object, Any] = {}
        for value in (*self.values, *values):
            distinct.setdefault(value if _is_number(value) else _written(value), value)
        return replace(self, values=tuple(distinct.values()))


def parse_variation(body: str, schema: Schema) -> Variation:
    """`body` is what follows `vary`."""
    if not (match := _VARIATION.fullmatch(body)):
        raise InputError(
            "write 'vary ARGUMENT: VALUE, VALUE', or 'vary sensor FEATURE bias: VALUE, VALUE' "
            "with 'bias' or 'noise'."
        )
    values = _values(match["values"].strip())
    if match["key"]:
        return Variation("argument", match["key"], ()).including(values)

    names = [feature.name for feature in schema.features]
    name = match["feature"] if match["feature"] in names else match["feature"][1:-1]
    unquoted = match["feature"].strip("\"'")
    if name not in names and unquoted in (signal.name for signal in schema.signals):
        raise InputError(
            f"'{unquoted}' is a signal, which the policy computes. Vary the sensor of a feature "
            "that it reads."
        )
    if name not in names or (name != match["feature"] and match["feature"][0] not in "\"'"):
        raise InputError(
            f"there is no feature '{match['feature']:.80}'.{did_you_mean(match['feature'], names)}"
        )
    source = names.index(name)
    if (kind := schema.features[source].kind) != "number":
        raise InputError(f"only a number has a bias or noise, and the kind of '{name}' is {kind}.")
    if not all(map(_is_number, values)):
        raise InputError("a sensor's bias and noise are numbers, with no unit.")
    if match["fault"].lower() == "bias":
        return Variation("bias", name, (), source).including(values)
    if min(values) < 0:
        raise InputError("noise is a standard deviation, so it cannot be negative.")
    return Variation("noise", name, (), source).including(values)


def scenarios_of(variations: Sequence[Variation]) -> tuple[Scenario, ...]:
    """The last line varies fastest. Without any line there is one plain scenario."""
    if (count := math.prod(len(variation.values) for variation in variations)) > MAX_SCENARIOS:
        raise InputError(
            f"The 'vary' lines multiply to {count:,} scenarios; the limit is {MAX_SCENARIOS}. "
            "Keep the extreme values, or drop a line."
        )
    scenarios = []
    for values in itertools.product(*(variation.values for variation in variations)):
        pairs = list(zip(variations, values, strict=True))
        scenarios.append(
            Scenario(
                ", ".join(f"{v.label} {_written(value)}" for v, value in pairs),
                {v.name: value for v, value in pairs if v.kind == "argument"},
                {v.source: float(value) for v, value in pairs if v.kind == "bias"},
                {v.source: float(value) for v, value in pairs if v.kind == "noise"},
            )
        )
    return tuple(scenarios)


def _values(text: str) -> list[Any]:
    """Read as YAML, like the values of `--env-kwargs`."""
    if re.search(r"[0-9],[0-9]", text) and re.fullmatch(r"[-+0-9.,\s]*,\s[-+0-9.,\s]*", text):
        raise InputError("write numbers with a decimal point, and a space after every comma.")
    values = parse_yaml(f"[{text}]", source="the list of values")
    if len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    if not values:
        raise InputError("list the values after the colon, with commas between them.")
    for value in values:
        is_bare = isinstance(value, str) and f'"{value}"' not in text and f"'{value}'" not in text
        if is_bare and re.match(r"[-+]?[0-9.]+([\s;%]|\.\.)", value):
            raise InputError(
                f"'{value:.40}' is not one number. Put commas between numbers, and no unit; "
                "put text in quotes."
            )
    try:
        json.dumps(values, allow_nan=False)
    except (TypeError, ValueError):
        raise InputError("a value is a finite number, text, true, false or a list.") from None
    return [None if value == "None" else value for value in values]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _written(value: Any) -> str:
    is_word = isinstance(value, str) and re.fullmatch(r"[^\W\d][\w.-]*", value)
    is_plain = is_word and parse_yaml(value, source="A value") == value
    return value if is_plain else json.dumps(value, ensure_ascii=False)
