"""Scenarios: the product of the `vary` lines. Each episode draws from their ranges, by its seed."""

import itertools
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from treepolicy.documents import parse_yaml
from treepolicy.environments.seeds import derived_seeds
from treepolicy.errors import InputError
from treepolicy.language.literals import format_name, format_number
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Schema

MAX_SCENARIOS, MAX_RANGES, MAX_DELAY = 256, 16, 1_000
# A seed's remainder by this resets the environment. A greater seed also holds a chosen draw.
RESET_SEEDS = 2**32
_MOST_POINTS = 1_001
_DRAWN_DIGITS = 6

Kind = Literal["argument", "bias", "noise", "fault", "delay"]

_VARIATION = re.compile(
    r"""(?:(?i:sensor|actuator)\s+(?P<feature>"[^"]+"|'[^']+'|[^:]+?)\s+(?P<fault>(?i:bias|noise|fault|delay))
    |(?P<key>[^\W\d]\w*))\s*:(?P<values>.*)""",
    re.VERBOSE,
)


class Range(NamedTuple):
    low: float
    high: float


class Factor(NamedTuple):
    """What a `vary` line varies. `place` is that of a sensor's input or an actuator's output."""

    kind: Kind
    name: str
    place: int = 0

    @property
    def label(self) -> str:
        return self.name if self.kind == "argument" else f"{self.name} {self.kind}"

    def with_values(self, values: Sequence[Any]) -> str:
        """As it is written after `vary`."""
        device = "actuator" if self.kind == "delay" else "sensor"
        subject = f"{device} {format_name(self.name)} {self.kind}"
        listed = ", ".join(map(_written, values))
        if len(values) == 1 and isinstance(values[0], list):
            listed = f"[{listed}]"
        return f"{self.name if self.kind == 'argument' else subject}: {listed}"

    def drawn(self, ends: Range, share: float) -> float:
        """The value this far along a range, with few enough digits to be typed again."""
        low, high = ends
        if self.kind == "delay":
            return int(min(low + share * (high - low + 1), high))
        decimals = _DRAWN_DIGITS - math.ceil(math.log10(high - low))
        inside = min(max(round(low + share * (high - low), decimals), low), high)
        return high if share == 1 else inside if share else low


@dataclass(frozen=True)
class Variation:
    """One `vary` line."""

    factor: Factor
    values: tuple[Any, ...] = ()

    @property
    def text(self) -> str:
        return f"vary {self.factor.with_values(self.values)}"

    def including(self, values: Sequence[Any]) -> "Variation":
        distinct: dict[object, Any] = {}
        for value in (*self.values, *values):
            distinct.setdefault(value if _is_number(value) else _written(value), value)
        return replace(self, values=tuple(distinct.values()))


@dataclass(frozen=True)
class Scenario:
    """A value or a `Range` for each factor."""

    values: dict[Factor, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return ", ".join(f"{f.label} {_written(value)}" for f, value in self.values.items())

    @property
    def vary(self) -> list[str]:
        """The words of `--vary` that give just this scenario."""
        return [factor.with_values([value]) for factor, value in self.values.items()]

    @property
    def ranges(self) -> dict[Factor, Range]:
        return {f: value for f, value in self.values.items() if isinstance(value, Range)}

    @property
    def argument_ranges(self) -> list[str]:
        return [factor.name for factor in self.ranges if factor.kind == "argument"]

    @property
    def env_kwargs(self) -> dict[str, Any]:
        return {f.name: value for f, value in self.values.items() if f.kind == "argument"}

    @property
    def has_faults(self) -> bool:
        """Whether a sensor or an actuator is other than perfect."""
        return any(f.kind != "argument" and v not in (0, "none") for f, v in self.values.items())

    @property
    def sensor_bias(self) -> dict[int, Any]:
        return self.by_place("bias")

    @property
    def sensor_noise(self) -> dict[int, Any]:
        return self.by_place("noise")

    def by_place(self, kind: Kind) -> dict[int, Any]:
        return {f.place: value for f, value in self.values.items() if f.kind == kind}

    def at(self, shares: Sequence[float]) -> "Scenario":
        """With the value that lies this share along each range."""
        pairs = zip(self.ranges.items(), shares, strict=True)
        return Scenario(self.values | {f: f.drawn(ends, share) for (f, ends), share in pairs})


def scenarios_of(variations: Sequence[Variation]) -> tuple[Scenario, ...]:
    """The last line varies fastest. Without any line there is one plain scenario."""
    if (count := math.prod(len(variation.values) for variation in variations)) > MAX_SCENARIOS:
        raise InputError(
            f"The 'vary' lines multiply to {count:,} scenarios; the limit is {MAX_SCENARIOS}. "
            "Write a range as LOW to HIGH, or drop a line."
        )
    factors = [variation.factor for variation in variations]
    products = itertools.product(*(variation.values for variation in variations))
    scenarios = tuple(Scenario(dict(zip(factors, values, strict=True))) for values in products)
    if any(len(scenario.ranges) > MAX_RANGES for scenario in scenarios):
        raise InputError(f"At most {MAX_RANGES} 'vary' lines may hold a range.")
    return scenarios


def scenario_at(scenarios: Sequence[Scenario], seed: int) -> Scenario:
    """That of the episode with this seed, with every range drawn."""
    return scenarios[seed % len(scenarios)].at(shares_at(scenarios, seed))


def shares_at(scenarios: Sequence[Scenario], seed: int) -> list[float]:
    """How far along each range of its scenario the episode lies."""
    ranges = scenarios[seed % len(scenarios)].ranges
    if seed < RESET_SEEDS:
        # A stream for each, so that adding a line leaves the other draws as they were.
        return [derived_seeds(seed, f"vary {f.label}", 1)[0] / 2**31 - 1 for f in ranges]
    code, points = seed // (RESET_SEEDS * len(scenarios)) - 1, _points(len(scenarios), len(ranges))
    return [code // points**place % points / (points - 1) for place in range(len(ranges))]


def seed_for(n_scenarios: int, reset_seed: int, shares: Sequence[float]) -> int:
    """The seed of an episode like that of `reset_seed`, but for its `shares_at`."""
    if not len(shares):
        return reset_seed
    points = _points(n_scenarios, len(shares))
    code = sum(round(share * (points - 1)) * points**place for place, share in enumerate(shares))
    return reset_seed + (code + 1) * RESET_SEEDS * n_scenarios


def _points(n_scenarios: int, n_ranges: int) -> int:
    """Along each range: as many as keep a seed within 63 bits."""
    return min(int((2**30 / n_scenarios) ** (1 / max(n_ranges, 1))), _MOST_POINTS)


def parse_variation(body: str, schema: Schema) -> Variation:
    """`body` is what follows `vary`."""
    if not (match := _VARIATION.fullmatch(body)):
        raise InputError(
            "write 'vary ARGUMENT: VALUE, VALUE', or 'vary sensor FEATURE bias: VALUE, VALUE' "
            "with 'bias' or 'noise'."
        )
    text = match["values"].strip()
    ends = re.fullmatch(r"([-+.0-9e]+) to ([-+.0-9e]+)", text)
    values = [Range(*map(float, ends.groups()))] if ends else _values(text)
    if match["key"]:
        return Variation(Factor("argument", match["key"])).including(values)
    return _of_device(match["fault"].lower(), match["feature"].strip("\"'"), values, schema)


def _of_device(kind: Any, name: str, values: list[Any], schema: Schema) -> Variation:
    if kind != "delay" and name in (signal.name for signal in schema.signals):
        raise InputError(
            f"'{name}' is a signal, which the policy computes. Vary the sensor of a feature "
            "that it reads."
        )
    what, names = "feature", [feature.name for feature in schema.features]
    if kind == "delay":
        what, names = "actuator", list(schema.actions.output_names)
    if name not in names:
        raise InputError(f"there is no {what} '{name:.80}'.{did_you_mean(name, names)}")
    factor = Factor(kind, name, names.index(name))
    if kind == "fault":
        values = ["none" if value is None else str(value).lower() for value in values]
    _check_values(factor, values, schema)
    return Variation(factor).including(values)


def _check_values(factor: Factor, values: list[Any], schema: Schema) -> None:
    kind, name, place = factor
    ends = [end for value in values for end in (value if isinstance(value, Range) else [value])]
    if kind == "fault":
        if not set(values) <= {"none", "stuck", "lost"}:
            raise InputError("a sensor's fault is none, stuck or lost.")
        if "lost" in values and schema.features[place].digit_of:
            raise InputError(f"'{name}' is part of one whole number, so it cannot be lost alone.")
    elif not all(map(_is_number, ends)):
        raise InputError(f"the values of a {kind} are numbers, with no unit.")
    elif kind == "delay":
        if not all(end % 1 == 0 and 0 <= end <= MAX_DELAY for end in ends):
            raise InputError(f"a delay is a whole number of steps, from 0 to {MAX_DELAY:,}.")
        if schema.masked:
            raise InputError("a mask could forbid a delayed action, so they cannot go together.")
    elif (own := schema.features[place].kind) != "number":
        raise InputError(f"only a number has a bias or noise, and the kind of '{name}' is {own}.")
    elif kind == "noise" and min(ends) < 0:
        raise InputError("noise is a standard deviation, so it cannot be negative.")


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
    if isinstance(value, Range):
        return " to ".join(map(format_number, value))
    is_word = isinstance(value, str) and re.fullmatch(r"[^\W\d][\w.-]*", value)
    is_plain = is_word and parse_yaml(value, source="A value") == value
    return value if is_plain else json.dumps(value, ensure_ascii=False)
