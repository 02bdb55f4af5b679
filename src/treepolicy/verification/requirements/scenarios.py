"""Scenarios: the product of the `vary` lines. Each episode draws from their ranges, by its seed."""

import itertools
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from treepolicy.documents import parse_yaml
from treepolicy.environments.seeds import derived_seeds
from treepolicy.errors import InputError
from treepolicy.language import Scope, Statement, format_number, read_range
from treepolicy.language.literals import format_name
from treepolicy.phrasing import did_you_mean
from treepolicy.policy import Schema
from treepolicy.privacy import is_withheld, redact

MAX_SCENARIOS, MAX_RANGES, MAX_DELAY = 256, 16, 1_000
# A seed's remainder by this resets the environment. A greater seed also holds a chosen draw.
RESET_SEEDS = 2**32
_MOST_POINTS = 1_001
_DRAWN_DIGITS = 6

Kind = Literal["argument", "bias", "noise", "fault", "delay"]
Variation = tuple["Factor", list[Any]]  # With the values of one line.

_KINDS = {"sensor": ("bias", "noise", "fault"), "actuator": ("delay",)}
_FORMS = (
    "write 'vary ARGUMENT: VALUE, VALUE' or 'vary ARGUMENT: LOW to HIGH'. In place of an argument "
    "may stand 'sensor FEATURE' with 'bias', 'noise' or 'fault', or 'actuator ACTION delay'."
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

    def lines(self, values: Iterable[Any]) -> list[str]:
        """A range has a line of its own."""
        runs = itertools.groupby(values, lambda value: isinstance(value, Range) and value)
        return [f"vary {self.with_values(list(run))}" for _, run in runs]

    def redacted(self, value: Any) -> Any:
        """Without a secret or an absolute path, to be stored or shown."""
        return redact({self.name: value})[self.name] if self.kind == "argument" else value

    def drawn(self, ends: Range, share: float) -> float:
        """The value this far along a range, with few enough digits to be typed again."""
        low, high = ends
        if self.kind == "delay":
            return int(min(low + share * (high - low + 1), high))
        decimals = _DRAWN_DIGITS - math.ceil(math.log10(high - low))
        inside = min(max(round(low + share * (high - low), decimals), low), high)
        return high if share == 1 else inside if share else low


@dataclass(frozen=True)
class Scenario:
    """A value or a `Range` for each factor. `number` tells apart those whose values are private."""

    values: dict[Factor, Any] = field(default_factory=dict)
    number: int = field(default=0, compare=False)

    @property
    def name(self) -> str:
        name = ", ".join(f"{f.label} {_written(f.redacted(v))}" for f, v in self.values.items())
        return f"{name} (#{self.number})" if is_withheld(name) else name

    @property
    def vary(self) -> list[str]:
        """The words of `--vary` that give just this scenario."""
        return [factor.with_values([value]) for factor, value in self.values.items()]

    @property
    def ranges(self) -> dict[Factor, Range]:
        return {f: value for f, value in self.values.items() if isinstance(value, Range)}

    @property
    def env_kwargs(self) -> dict[str, Any]:
        return {f.name: value for f, value in self.values.items() if f.kind == "argument"}

    @property
    def has_faults(self) -> bool:
        """Whether a sensor or an actuator is other than perfect."""
        return any(f.kind != "argument" and v not in (0, "none") for f, v in self.values.items())

    def by_place(self, kind: Kind) -> dict[int, Any]:
        return {f.place: value for f, value in self.values.items() if f.kind == kind}

    def at(self, shares: Sequence[float]) -> "Scenario":
        """With the value that lies this share along each range."""
        pairs = zip(self.ranges.items(), shares, strict=True)
        return replace(self, values=self.values | {f: f.drawn(ends, s) for (f, ends), s in pairs})


def pooled(earlier: Iterable[Any], values: Iterable[Any]) -> list[Any]:
    """Each once. The later values take the place of any that a stored file withheld."""
    distinct: dict[object, Any] = {}
    for value in (*itertools.filterfalse(is_withheld, earlier), *values):
        distinct.setdefault(value if _is_number(value) else _written(value), value)
    return list(distinct.values())


def scenarios_of(varied: Mapping[Factor, Sequence[Any]]) -> tuple[Scenario, ...]:
    """The last line varies fastest. Without any line there is one plain scenario."""
    if (count := math.prod(map(len, varied.values()))) > MAX_SCENARIOS:
        raise InputError(
            f"The 'vary' lines multiply to {count:,} scenarios; the limit is {MAX_SCENARIOS}. "
            "Write a range as LOW to HIGH, or drop a line."
        )
    products = enumerate(itertools.product(*varied.values()), 1)
    scenarios = tuple(Scenario(dict(zip(varied, values, strict=True)), n) for n, values in products)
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


def read_variation(statement: Statement, schema: Schema, constants: Scope) -> Variation:
    """From what follows `vary`."""
    words = statement.tokens[statement.position : -2]
    if not words or statement.tokens[-1].kind != "text":
        raise statement.error(_FORMS)
    statement.position += len(words) + 1
    token = statement.peek()
    ends = read_range(statement, constants)
    device, kind = (statement.text_of(word).lower() for word in (words[0], words[-1]))
    try:
        if ends and not (ends[0] < ends[1] and math.isfinite(ends[1] - ends[0])):
            raise InputError("a range goes from a lower number to a higher one.")
        values = [Range(*ends)] if ends else _values(token.value, constants)
        if len(words) == 1 and (key := statement.text_of(words[0])).isidentifier():
            return Factor("argument", key), values
        if len(words) < 3 or kind not in _KINDS.get(device, ()):
            raise InputError(_FORMS)
        name = statement.source.text[words[1].start : words[-2].end]
        is_one_name = len(words) == 3 and words[1].is_name
        return _of_device(kind, words[1].value if is_one_name else name, values, schema)
    except InputError as error:
        raise statement.error(str(error), words[0]) from error


def _of_device(kind: Any, name: str, values: list[Any], schema: Schema) -> Variation:
    if kind != "delay" and name in (signal.name for signal in schema.signals):
        raise InputError(
            f"'{name}' is a signal, which the policy computes. Vary the sensor of a feature "
            "that it reads."
        )
    what, names = "feature", [feature.name for feature in schema.features]
    if kind == "delay":
        what, names = "actuator", [output.name for output in schema.actions.outputs]
        name = names[0] if name == "action" and len(names) == 1 else name
    if name not in names:
        raise InputError(f"there is no {what} '{name:.80}'.{did_you_mean(name, names)}")
    factor = Factor(kind, name, names.index(name))
    if kind == "fault":
        values = ["none" if value is None else str(value).lower() for value in values]
    _check_values(factor, values, schema)
    return factor, values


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


def _values(text: str, constants: Scope) -> list[Any]:
    """Read as YAML, like the values of `--env-kwargs`. A constant's name gives its number."""
    if re.search(r"[0-9],[0-9]", text) and re.fullmatch(r"[-+0-9.,\s]*,\s[-+0-9.,\s]*", text):
        raise InputError("write numbers with a decimal point, and a space after every comma.")
    values = parse_yaml(f"[{text}]", source="the list of values")
    if len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    if not values:
        raise InputError("list the values after the colon, with commas between them.")
    for place, value in enumerate(values):
        is_bare = isinstance(value, str) and f'"{value}"' not in text and f"'{value}'" not in text
        if is_bare and value in constants.names:
            values[place] = constants.names[value].value
        if is_bare and re.match(r"[-+]?[0-9.]+([\s;%]|\.\.|-[0-9.]+$)", value):
            raise InputError(
                f"'{value:.40}' is not one number. Put commas between numbers, and no unit; "
                "put text in quotes. A range is written LOW to HIGH."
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
