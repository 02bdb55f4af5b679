"""The lexer: cuts text into statements of tokens, and gives each error its line and column."""

import contextlib
import itertools
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from treepolicy.errors import InputError, PolicyError, UnsupportedError
from treepolicy.language.literals import KEYWORDS, WORD
from treepolicy.phrasing import did_you_mean

Item = TypeVar("Item")

TAB_WIDTH = 4
# The first words of the lines that a requirements file may hold.
REQUIREMENT_WORDS = ("when", "always", "require", "vary", "fallback", "const")

_QUOTED = r""""[^"\n]*"|'[^'\n]*'|“[^”\n]*”|‘[^’\n]*’"""
_TOKEN = re.compile(
    rf"""(?P<blank>[^\S\n]+|[\ufeff\u200b\x1a]|\\[^\S\n]*\n)
    |(?:\#|//)[^\S\n]?(?P<comment>.*)
    |(?P<newline>\n)
    |(?P<number>([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+−]?[0-9]+)?(f\b)?)
    |(?P<json>e(?=")|(?=\{{))
    |(?P<quoted>{_QUOTED})
    |(?P<word>{WORD}(\.[^\W\d]\w*|\[[0-9]+\])*)
    |(?P<symbol>[<>=!]=|&&|\|\||[-+*/()<>=:,!%−–×·≤≥≠])""",
    re.VERBOSE,
)
# A limit's key and a `vary` line's values are the environment's own, and follow no syntax of ours.
# Between relations a key may hold nearly anything. In a formula it leaves room for the formula.
_HOW = r"[^\S\n]*:[^\S\n]*(?P<how>\w*)"
_LONE_METRIC = re.compile(
    rf"""(?P<key>[^\s"'<>=≤≥#]{{1,200}}){_HOW}(?=[^\S\n]*(?:[<>=!≤≥#\n]|//|\Z))"""
    r"(?!(?:(?!#|//).)*\))"  # Not if it stands in brackets.
)
_IN_KEY = r"""[^\s"'<>=!≤≥#:,()]"""
_METRIC = re.compile(
    rf"(?:(?P<quoted>{_QUOTED})|(?![-+*/%−–×·])(?P<key>{_IN_KEY}(?:{_IN_KEY}|\(\w*\)){{0,200}})){_HOW}"
)
_SHARE = re.compile(r"[-+0-9.eE]*[0-9]\.?%")
_VALUES = re.compile(rf"[^\S\n]*(?P<text>(?:{_QUOTED}|(?!#|\s//).)*)")
_PLAIN = str.maketrans("−–“”‘’\xa0\u202f\t", "--\"\"''   ", "\u200b\x1a")
# What word processors and C programmers write.
_SYNONYMS = {"−": "-", "–": "-", "×": "*", "·": "*", "≤": "<=", "≥": ">=", "≠": "!="}
_SYNONYMS |= {"&&": "and", "||": "or", "!": "not"}
_JOINERS = frozenset({"and", "or", "+", "-", "*", "/", ",", "<", "<=", ">", ">="})


class Token(NamedTuple):
    """A `symbol` is an operator or a keyword. `start` and `end` are offsets into the text.

    A `metric` is a limit's `KEY:HOW`, and `text` is all that follows the colon of a `vary` line.
    """

    kind: Literal["number", "word", "quoted", "json", "symbol", "metric", "text", "comment", "end"]
    value: Any
    start: int
    end: int

    @property
    def is_name(self) -> bool:
        return self.kind in ("word", "quoted")

    def matches(self, *texts: str) -> bool:
        return self.kind in ("word", "symbol") and self.value in texts


class Source:
    def __init__(self, text: str, name: str) -> None:
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.name = name

    def error(self, offset: int, problem: str) -> InputError:
        start = self.text.rfind("\n", 0, offset) + 1
        line, column = self.text.count("\n", 0, offset) + 1, offset - start + 1
        start = max(start, offset - 60)
        shown = self.text[start : offset + 40].partition("\n")[0]
        shown = "".join(letter if letter.isprintable() else " " for letter in shown)
        pointer = f"\n    {shown}\n    {' ' * (offset - start)}^" if shown.strip() else ""
        return InputError(f"{self.name}, line {line}, column {column}: {problem}{pointer}")

    def statements(self) -> list["Statement"]:
        """A statement goes on over a line break inside brackets, or next to an operator."""
        statements: list[Statement] = []
        brackets: list[Token] = []
        above: list[Token] = []
        for token, starts_line in self._tokens(statements):
            if token.kind == "comment":
                (above if starts_line else statements[-1].comments).append(token)
                continue
            if not statements:
                above = self._adjoining(above, token)
            if not statements or (
                starts_line
                and not brackets
                and not token.matches(*_JOINERS)
                and not statements[-1].tokens[-1].matches(*_JOINERS)
                and not (token.matches("then") and statements[-1].keyword == "when")
            ):
                margin = self.text[self.text.rfind("\n", 0, token.start) + 1 : token.start]
                statements.append(Statement(self, len(margin.expandtabs(TAB_WIDTH))))
            statements[-1].tokens.append(token)
            statements[-1].comments += above
            above = []
            if token.matches("("):
                brackets.append(token)
            elif token.matches(")") and brackets:
                brackets.pop()
        if brackets:
            raise self.error(brackets[0].start, "this bracket is never closed.")
        return statements

    def _adjoining(self, comments: list[Token], first: Token) -> list[Token]:
        """Comments at the top that a blank line sets apart are about the whole file."""
        pairs = enumerate(itertools.pairwise([*comments, first]), 1)
        gaps = [i for i, (one, two) in pairs if self.text.count("\n", one.end, two.start) > 1]
        return comments[max(gaps, default=0) :]

    def _tokens(self, so_far: list["Statement"]) -> Iterator[tuple[Token, bool]]:
        """Each with whether it starts its line."""
        offset, starts_line = 0, True
        while offset < len(self.text):
            goes_on = so_far and (not starts_line or so_far[-1].tokens[-1].matches(*_JOINERS, "("))
            if goes_on and (token := self._foreign_token(so_far[-1], offset)):
                yield token, False
                offset, starts_line = token.end, False
                continue
            match = _TOKEN.match(self.text, offset)
            if match is None:
                if (letter := self.text[offset]) in "\"'“‘":
                    raise self.error(offset, "this quote is never closed.")
                hint = "Put a name that holds it in quotes."
                raise self.error(offset, f"{letter!r} has no meaning in rules. {hint}")
            offset = match.end()
            if match.lastgroup == "newline":
                starts_line = True
            elif match.lastgroup == "comment":
                yield Token("comment", match["comment"].rstrip(), *match.span()), starts_line
            elif match.lastgroup != "blank":
                token = self._token(match)
                yield token, starts_line
                offset, starts_line = token.end, False

    def _foreign_token(self, statement: "Statement", offset: int) -> Token | None:
        keyword = statement.keyword
        if keyword == "require":
            return self._metric(offset, after=str(statement.tokens[-1].value).lower())
        if keyword == "vary" and statement.tokens[-1].matches(":") and statement.tokens[2:]:
            match = _VALUES.match(self.text, offset)
            assert match is not None
            start, text = match.start("text"), match["text"].rstrip()
            return Token("text", text.translate(_PLAIN).strip(), start, start + len(text))
        return None

    def _metric(self, offset: int, *, after: str) -> Token | None:
        if after == "require" and _SHARE.match(self.text, offset):
            return None
        may_be_alone = after in ("require", "mean", "%", "<", "<=", ">", ">=", "==")
        match = _METRIC.match(self.text, offset)
        if may_be_alone and not (match and match["quoted"]):
            match = _LONE_METRIC.match(self.text, offset) or match
        if match is None:
            return None
        key = match["key"].translate(_PLAIN) if match["key"] else match["quoted"][1:-1]
        return Token("metric", (key, match["how"]), *match.span())

    def _token(self, match: re.Match[str]) -> Token:
        text, (start, end) = match.group(), match.span()
        if match.lastgroup == "number":
            value = float(text.removesuffix("f").replace("−", "-"))
            precision = np.float32 if text.endswith("f") else np.float64
            if value > float(np.finfo(precision).max):
                raise self.error(start, "this number is too large.")
            return Token("number", float(precision(value)), start, end)
        if match.lastgroup == "json":
            try:
                data, end = json.JSONDecoder().raw_decode(self.text, end)
            except (ValueError, RecursionError) as error:
                raise self.error(start, "this is not valid JSON.") from error
            return Token("quoted" if text else "json", data, start, end)
        if match.lastgroup == "quoted":
            return Token("quoted", text[1:-1], start, end)
        if match.lastgroup == "word" and text.lower() not in KEYWORDS:
            return Token("word", text, start, end)
        return Token("symbol", _SYNONYMS.get(text, text.lower()), start, end)


@dataclass(eq=False)
class Statement:
    """Its tokens, how many of them have been read, and the comments above and beside it."""

    source: Source
    indent: int
    tokens: list[Token] = field(default_factory=list)
    position: int = 0
    comments: list[Token] = field(default_factory=list)
    is_noted: bool = False

    @property
    def keyword(self) -> str:
        """Which line of a requirements file it is, if any: its first word after any title."""
        word, *after = self.tokens[2 * self._has_title :][:2] or self.tokens[:1]
        is_action = after and after[0].matches("=", ",")
        is_keyword = word.kind == "word" and word.value.lower() in REQUIREMENT_WORDS
        return word.value.lower() if is_keyword and not is_action else ""

    @property
    def _has_title(self) -> bool:
        first, *after = self.tokens[:2]
        return first.is_name and bool(after) and after[0].matches(":")

    def read_title(self) -> str:
        """Takes `NAME:` from its start, if that is there."""
        if not self._has_title:
            return ""
        self.position = 2
        return str(self.tokens[0].value)

    def take_note(self) -> str:
        """Its comments, for the first node that asks: a line may hold a split and a leaf."""
        comments, self.is_noted = [] if self.is_noted else self.comments, True
        return "\n".join(comment.value for comment in comments).strip("\n")

    def peek(self, ahead: int = 0) -> Token:
        if self.position + ahead < len(self.tokens):
            return self.tokens[self.position + ahead]
        return Token("end", None, self.tokens[-1].end, self.tokens[-1].end)

    @property
    def is_finished(self) -> bool:
        return self.position >= len(self.tokens)

    def starts_with(self, *words: str) -> bool:
        """Alone, or before `=` or a comma, such a word is the name of an action instead."""
        after = self.peek(1)
        return self.peek().matches(*words) and after.kind != "end" and not after.matches("=", ",")

    def take(self) -> Token:
        token = self.peek()
        self.position += 1
        return token

    def accept(self, *texts: str) -> Token | None:
        return self.take() if self.peek().matches(*texts) else None

    def expect(self, *texts: str) -> Token:
        if not self.peek().matches(*texts):
            raise self.expected(" or ".join(f"'{text}'" for text in texts))
        return self.take()

    def finish(self) -> None:
        if not self.is_finished:
            raise self.expected("the end of the line")

    def name(self, what: str = "a name") -> str:
        if not self.peek().is_name:
            raise self.expected(what)
        return str(self.take().value)

    def label(self) -> str:
        """A name, or a whole number as it is written."""
        if self.peek().kind != "number" and not self.peek().matches("-"):
            return self.name("a name or a whole number")
        sign = "-" if self.accept("-") else ""
        digits = self.text_of(self.peek())
        if not re.fullmatch("[0-9]{1,19}", digits):
            raise self.expected("a whole number")
        self.take()
        return sign + digits

    def integer(self) -> int:
        if self.peek().is_name:
            raise self.expected("a whole number")
        return int(self.label())

    def listed(self, read: Callable[[], Item]) -> list[Item]:
        items = [read()]
        while self.accept(",") and not self.peek().matches(")"):
            items.append(read())
        return items

    def bracketed(self, read: Callable[[], Item]) -> list[Item]:
        self.expect("(")
        items = [] if self.peek().matches(")") else self.listed(read)
        self.expect(")")
        return items

    def between(self, read: Callable[[], Item]) -> tuple[Item, Item]:
        """`LOW to HIGH`."""
        low, _ = read(), self.expect("to")
        return low, read()

    def phrases(self, readers: Mapping[str, Callable[[], dict[str, Any]]]) -> dict[str, Any]:
        """To the end of the line, in any order. Each reader gives the fields after its words."""
        phrases = {words.split()[0]: words for words in readers}
        fields: dict[str, Any] = {}
        while not self.is_finished:
            words = phrases[self.expect(*phrases).value]
            for word in words.split()[1:]:
                self.expect(word)
            fields |= readers[words]()
        return fields

    @contextlib.contextmanager
    def locating_errors(self) -> Iterator[None]:
        """An error from within points at this statement."""
        try:
            yield
        except (InputError, PolicyError, UnsupportedError) as error:
            raise self.error(str(error), self.tokens[0]) from error

    def text_of(self, token: Token) -> str:
        return self.source.text[token.start : token.end]

    def as_one_line(self) -> str:
        """The statement as it was typed, without comments or line breaks."""
        pairs = itertools.pairwise(self.tokens)
        rest = (" " * (before.end < token.start) + self.text_of(token) for before, token in pairs)
        return self.text_of(self.tokens[0]) + "".join(rest)

    @property
    def lines(self) -> range:
        """The numbers, from 0, of those that it and its comments take up."""
        offsets = [token.start for token in (*self.comments, self.tokens[0], self.tokens[-1])]
        first = self.source.text.count("\n", 0, min(offsets))
        return range(first, first + self.source.text.count("\n", min(offsets), max(offsets)) + 1)

    def error(self, problem: str, at: Token | None = None) -> InputError:
        return self.source.error((at or self.peek()).start, problem)

    def expected(self, what: str) -> InputError:
        token, hint = self.peek(), ""
        found = "the line ends" if self.is_finished else f"found '{self.text_of(token):.40}'"
        if self.position and self.peek(-1).kind == "number":
            if token.matches(",") and self.peek(1).kind == "number":
                hint = " Write numbers with a decimal point, and no commas."
            elif token.matches("%") or (token.kind == "word" and not token.matches("then")):
                hint = " To multiply, write *. Numbers take no unit."
        return self.error(f"expected {what}, but {found}.{hint}")


def names_in(statements: Iterable[Statement]) -> set[str]:
    return {t.value for s in statements for t in s.tokens if t.is_name}


def look_up(
    name: str, known: Mapping[str, Item], what: str, statement: Statement, at: Token
) -> Item:
    if name in known:
        return known[name]
    alike = [other for other in known if _normalised(other) == _normalised(name)]
    if len(alike) == 1:
        return known[alike[0]]
    hint = did_you_mean(name, known) or choose_from(known)
    if "." in name and at.kind == "word":
        hint += " A dot has no meaning but as a part of a name."
    raise statement.error(f"there is no {what} '{name:.80}'.{hint}", at)


def _normalised(name: str) -> str:
    """Systems differ in how they store an accent, and copied text has no-break spaces."""
    return unicodedata.normalize("NFC", name).replace("\xa0", " ")


def choose_from(known: Iterable[str]) -> str:
    names = list(known)
    more = ", ..." if len(names) > 12 else "."
    return f" Choose from {', '.join(names[:12])}{more}" if names else ""
