"""Cuts rule text into statements of tokens, and words every error with its line and column."""

import contextlib
import itertools
import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from treepolicy.errors import InputError, UnsupportedError
from treepolicy.language.literals import KEYWORDS, WORD
from treepolicy.phrasing import did_you_mean

Item = TypeVar("Item")

TAB_WIDTH = 4

_TOKEN = re.compile(
    rf"""(?P<blank>[^\S\n]+|[\ufeff\u200b\x1a]|\\[^\S\n]*\n)
    |(?:\#|//)[^\S\n]?(?P<comment>.*)
    |(?P<newline>\n)
    |(?P<number>([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+−]?[0-9]+)?(f\b)?)
    |(?P<json>e(?=")|(?=\{{))
    |(?P<quoted>"[^"\n]*"|'[^'\n]*'|“[^”\n]*”|‘[^’\n]*’)
    |(?P<word>{WORD})
    |(?P<symbol>[<>=!]=|&&|\|\||[-+*/()<>=:,!−–×·≤≥≠])""",
    re.VERBOSE,
)
# What word processors and C programmers write.
_SYNONYMS = {"−": "-", "–": "-", "×": "*", "·": "*", "≤": "<=", "≥": ">=", "≠": "!="}
_SYNONYMS |= {"&&": "and", "||": "or", "!": "not"}
_JOINERS = frozenset({"and", "or", "+", "-", "*", "/", ",", "<", "<=", ">", ">="})


class Token(NamedTuple):
    """A `symbol` is an operator or a keyword. `start` and `end` are offsets into the text."""

    kind: Literal["number", "word", "quoted", "json", "symbol", "comment", "end"]
    value: Any
    start: int
    end: int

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
        for token, starts_line in self._tokens():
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

    def _tokens(self) -> Iterator[tuple[Token, bool]]:
        offset, starts_line = 0, True
        while offset < len(self.text):
            match = _TOKEN.match(self.text, offset)
            if match is None:
                letter = self.text[offset]
                hint = "Put a name that holds it in quotes."
                problem = f"{letter!r} has no meaning in rules. {hint}"
                raise self.error(
                    offset, "this quote is never closed." if letter in "\"'“‘" else problem
                )
            offset = match.end()
            if match.lastgroup == "newline":
                starts_line = True
            elif match.lastgroup == "comment":
                yield Token("comment", match["comment"].rstrip(), *match.span()), starts_line
            elif match.lastgroup != "blank":
                token = self._token(match)
                yield token, starts_line
                offset, starts_line = token.end, False

    def _token(self, match: re.Match[str]) -> Token:
        text, (start, end) = match.group(), match.span()
        if match.lastgroup == "number":
            value = float(text.removesuffix("f").replace("−", "-"))
            if value > float(np.finfo(np.float32 if text[-1] == "f" else np.float64).max):
                raise self.error(start, "this number is too large.")
            return Token(
                "number", float(np.float32(value)) if text[-1] == "f" else value, start, end
            )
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


@dataclass
class Statement:
    """Its tokens, how many of them have been read, and the comments above and beside it."""

    source: Source
    indent: int
    tokens: list[Token] = field(default_factory=list)
    position: int = 0
    comments: list[Token] = field(default_factory=list)

    def take_note(self) -> str:
        """Its comments, for the first node that asks: a line may hold a split and a leaf."""
        comments, self.comments = self.comments, []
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
        if self.peek().kind not in ("word", "quoted"):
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
        if self.peek().kind in ("word", "quoted"):
            raise self.expected("a whole number")
        return int(self.label())

    def bound(self) -> float:
        sign = -1.0 if self.accept("-") else 1.0
        if self.peek().kind != "number" and not self.peek().matches("inf"):
            raise self.expected("a number")
        return sign * float(self.take().value)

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

    def shape(self) -> tuple[int, ...]:
        return tuple(self.bracketed(self.integer))

    def key(self) -> str | int:
        """Of a Dict."""
        return self.name() if self.peek().kind in ("word", "quoted") else self.integer()

    @contextlib.contextmanager
    def locating_errors(self) -> Iterator[None]:
        """An error from within points at this statement."""
        try:
            yield
        except (InputError, UnsupportedError) as error:
            raise self.error(str(error), self.tokens[0]) from error

    def text_of(self, token: Token) -> str:
        return self.source.text[token.start : token.end]

    def as_one_line(self) -> str:
        """The statement as it was typed, without comments or line breaks."""
        gaps = [" " * (one.end < other.start) for one, other in itertools.pairwise(self.tokens)]
        return "".join(
            self.text_of(t) + gap for t, gap in zip(self.tokens, [*gaps, ""], strict=True)
        )

    def error(self, problem: str, at: Token | None = None) -> InputError:
        return self.source.error((at or self.peek()).start, problem)

    def expected(self, what: str) -> InputError:
        token, hint = self.peek(), ""
        found = "the line ends" if self.is_finished else f"found '{self.text_of(token):.40}'"
        if self.position and self.peek(-1).kind == "number":
            if token.matches(",") and self.peek(1).kind == "number":
                hint = " Write numbers with a decimal point, and no commas."
            elif token.kind == "word" and not token.matches("then"):
                hint = " To multiply, write *. Numbers take no unit."
        return self.error(f"expected {what}, but {found}.{hint}")


def names_in(statements: Iterable[Statement]) -> set[str]:
    return {t.value for s in statements for t in s.tokens if t.kind in ("word", "quoted")}


def look_up(
    name: str, known: Mapping[str, Item], what: str, statement: Statement, at: Token
) -> Item:
    if name in known:
        return known[name]
    alike = [other for other in known if _normalised(other) == _normalised(name)]
    if len(alike) == 1:
        return known[alike[0]]
    hint = did_you_mean(name, known) or _choices(known)
    raise statement.error(f"there is no {what} '{name:.80}'.{hint}", at)


def _normalised(name: str) -> str:
    """Systems differ in how they store an accent, and copied text has no-break spaces."""
    return unicodedata.normalize("NFC", name).replace("\xa0", " ")


def _choices(known: Iterable[str]) -> str:
    names = list(known)
    more = ", ..." if len(names) > 12 else "."
    return f" Choose from {', '.join(names[:12])}{more}" if names else ""
