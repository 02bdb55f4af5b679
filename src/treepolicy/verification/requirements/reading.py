"""Reads requirements: a claims file that may also hold `require` and `vary` lines."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from treepolicy.errors import InputError
from treepolicy.files import MEGABYTE, PathLike, read_text
from treepolicy.language.tokens import Source
from treepolicy.policy import Schema, TreePolicy
from treepolicy.verification.proofs.claims import Claim, Vocabulary, with_claimed_signals
from treepolicy.verification.requirements.limits import Limit, parse_limit
from treepolicy.verification.requirements.scenarios import (
    Scenario,
    Variation,
    parse_variation,
    scenarios_of,
)

MAX_BYTES = MEGABYTE

_TITLE = r"""(?:(?:"[^"\n]*"|'[^'\n]*'|“[^”\n]*”|‘[^’\n]*’|\w+)[^\S\n]*:[^\S\n]*)?"""
_LINE = re.compile(
    rf"^[^\S\n]*(?P<text>{_TITLE}(?P<word>require|vary)(?:[^\S\n]+|$)(?P<body>.*))",
    re.MULTILINE | re.IGNORECASE,
)
_HAS_KEYWORD = re.compile(rf"\s*{_TITLE}(when|always|require|vary)(?![\w:])", re.IGNORECASE)
_BEFORE_COMMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|“[^”]*”|(?!#|\s//).)*""")
# What word processors write.
_PLAIN = str.maketrans(
    {"−": "-", "–": "-", "≤": "<=", "≥": ">=", "≠": "!=", "“": '"', "”": '"', "‘": "'", "’": "'"}
    | {"\xa0": " ", "\u202f": " ", "\t": " ", "\u200b": "", "\x1a": ""}
)

_Item = Claim | Limit | Variation


@dataclass(frozen=True)
class Requirements:
    """`lines` read back to the same requirements. It is false if there are none."""

    lines: tuple[str, ...] = ()
    claims: tuple[Claim, ...] = ()
    limits: tuple[Limit, ...] = ()
    scenarios: tuple[Scenario, ...] = (Scenario(),)

    def __bool__(self) -> bool:
        return bool(self.lines)

    @property
    def is_varied(self) -> bool:
        return any(scenario.values for scenario in self.scenarios)

    def recorded_in(self, policy: TreePolicy) -> TreePolicy:
        """The policy with these lines, and with the signals that the claims read."""
        if (schema := with_claimed_signals(policy.schema, self.claims)) is not policy.schema:
            policy = policy.with_schema(schema)
        return policy.with_provenance(requirements=self.lines)


def read_requirements(
    schema: Schema,
    *,
    requirements: PathLike | None = None,
    require: Sequence[str] = (),
    vary: Sequence[str] = (),
    recorded: Sequence[str] = (),
) -> Requirements:
    """The file `requirements`, or else a policy's `recorded` lines, and then `require` and `vary`.

    A line that is given twice counts once, and two that vary the same thing pool their values.
    """
    if requirements is None:
        items = _read("\n".join(recorded), "The policy's recorded requirements", schema)
    else:
        items = _read(read_text(requirements, max_bytes=MAX_BYTES), str(requirements), schema)
        if not items:
            raise InputError(
                f"{requirements}: there is no claim or limit. Write 'when CONDITION then "
                "CONDITION', or a limit such as 'require mean return >= 100'."
            )
    for text in _each(require):
        items += _read(text if _HAS_KEYWORD.match(text) else f"require {text}", "--require", schema)
    for text in _each(vary):
        items += _read(text if _LINE.match(text) else f"vary {text}", "--vary", schema)

    distinct: dict[object, _Item] = {}
    for item in items:
        key = item.factor if isinstance(item, Variation) else item.text
        earlier = distinct.setdefault(key, item)
        if isinstance(earlier, Variation) and isinstance(item, Variation):
            distinct[key] = earlier.including(item.values)
    items = list(distinct.values())
    return Requirements(
        tuple(item.text for item in items),
        tuple(item for item in items if isinstance(item, Claim)),
        tuple(item for item in items if isinstance(item, Limit)),
        scenarios_of([item for item in items if isinstance(item, Variation)]),
    )


def with_signals_of(task: Schema | None, policy: Schema) -> Schema:
    """What claims on a policy may name: also the task's signals that its rules do not read."""
    taken = {signal.name for signal in policy.signals}
    for signal in task.signals if task else ():
        if signal.name not in taken:
            with contextlib.suppress(InputError):  # The policy has other names for its features.
                policy = policy.with_signals((*policy.signals, signal))
    return policy


def _each(texts: Sequence[str] | None) -> Sequence[str]:
    return [texts] if isinstance(texts, str) else texts or ()


def _read(text: str, name: str, schema: Schema) -> list[_Item]:
    """The claims, and then the other lines.

    Keys and values are the environment's own, and not in the syntax of rules. So their lines are
    taken out, and blanks keep the place of each claim for its errors.
    """
    source = Source(text, name)
    others: list[_Item] = []
    for line in _LINE.finditer(source.text):
        body = _without_comment(line["body"]).translate(_PLAIN).strip()
        try:
            if line["word"].lower() == "vary":
                others.append(parse_variation(body, schema))
            else:
                others.append(parse_limit(body, text=_without_comment(line["text"])))
        except InputError as error:
            raise source.error(line.start("body"), str(error)) from error
    return [*Vocabulary(schema).claims(_LINE.sub("", source.text), source=name), *others]


def _without_comment(text: str) -> str:
    match = _BEFORE_COMMENT.match(text)
    return match.group().strip() if match else text
