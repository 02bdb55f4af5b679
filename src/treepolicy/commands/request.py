"""What a verb is asked to do, declared once for Python and for the command line.

A verb has a subclass of `Request` in `options`. Each field is a keyword of the verb's function,
and a flag too if it is annotated with a `Flag`.
"""

import inspect
import json
import os
import re
import shlex
import types
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY
from inspect import Parameter
from typing import Any, ClassVar, Literal, NamedTuple, ParamSpec, Self, TypeVar

from treepolicy.errors import InputError, KeywordError
from treepolicy.files import PathLike, decoding, reserving
from treepolicy.phrasing import did_you_mean

_PLAIN_WORD = r"(?!(true|false|null)$)[a-z<][\w.>]*"  # What YAML reads as text without quotes.
_SHORT = {"n_timesteps": "-n", "out": "-o", "quiet": "-q"}

Arguments = ParamSpec("Arguments")
Asked = TypeVar("Asked", bound="Request")
Result = TypeVar("Result")
Several = Sequence[Any] | Any


class Flag(NamedTuple):
    """How a field is written on the command line. One without `help` is for Python alone.

    The first member of the field's type decides what the flag takes: `bool` nothing, `int` or
    `float` a number, a `Literal` a choice, a `Sequence` several words, a `Mapping` pairs of
    KEY:VALUE, and anything else a word. A `bool` that is True by default is `--no-NAME`, and one
    that is None has both flags. `read` turns what argparse parsed into the keyword's value.
    """

    help: str = ""
    metavar: str = ""
    heading: str = ""
    name: str = ""
    positional: bool = False
    required: bool = False
    minimum: float | None = None
    read: Callable[[Any], Any] | None = None
    nargs: str = ""
    action: str = ""


class Option(NamedTuple):
    """A field of a request."""

    name: str
    annotation: Any
    default: Any
    flag: Flag
    is_keyword_only: bool

    @property
    def parameter(self) -> Parameter:
        kind = Parameter.KEYWORD_ONLY if self.is_keyword_only else Parameter.POSITIONAL_OR_KEYWORD
        return Parameter(self.name, kind, default=self.default, annotation=self.annotation)

    @property
    def members(self) -> tuple[Any, ...]:
        is_union = typing.get_origin(self.annotation) in (typing.Union, types.UnionType)
        return typing.get_args(self.annotation) if is_union else (self.annotation,)

    @property
    def spelling(self) -> str:
        if self.flag.positional or not self.flag.help:
            return self.name
        negation = "no-" if self.default is True else ""
        return self.flag.name or f"--{negation}{self.name.replace('_', '-')}"

    @property
    def spellings(self) -> list[str]:
        """The shortest first."""
        return [_SHORT[self.name], self.spelling] if self.name in _SHORT else [self.spelling]

    def read(self, words: Any) -> Any:
        """The keyword's value, from what argparse parsed."""
        if self.flag.read:
            return self.flag.read(words)
        return parse_pairs(words) if typing.get_origin(self.members[0]) is Mapping else words

    def checked(self, value: Any, *, is_data: bool = False) -> Any:
        """Numbers, switches and choices are checked here, and richer values by what reads them.

        `is_data` is for a value from JSON or YAML, whose whole shape can be checked.
        """
        import pydantic

        kinds = self.members
        if kinds[0] == Sequence[str] and isinstance(value, str):
            return (value,)
        if value is None and self.default == ():
            return ()
        if is_data or (typing.get_origin(kinds[0]) is Mapping and not isinstance(value, Mapping)):
            kinds = tuple(filter(None, map(_as_data, kinds)))
        elif not all(map(_is_scalar, kinds)):
            return value
        union: Any = typing.Union[kinds]  # noqa: UP007
        try:
            value = pydantic.TypeAdapter(union).validate_python(value)
        except pydantic.ValidationError as error:
            name = self.name if is_data else self.spelling
            if typing.get_origin(kinds[0]) is Literal:
                choices = " or ".join(typing.get_args(kinds[0]))
                raise InputError(f"{name} must be {choices}, not {value!r:.60}.") from error
            raise InputError(
                f"{name}: {error.errors()[0]['msg']} (found {value!r:.60})."
            ) from error
        if (
            (minimum := self.flag.minimum) is not None
            and value is not None
            and not value >= minimum
        ):
            raise InputError(f"{self.spelling} must be at least {minimum}, not {value}.")
        return value

    def words(self, value: Any, *, keep_paths: bool) -> list[str]:
        """What gives `value` on a command line. A Python object stands as a placeholder."""
        from treepolicy.privacy import redact

        if isinstance(value, bool):
            is_negated = not value and self.default is None
            return [f"--no-{self.spelling[2:]}" if is_negated else self.spelling]
        if isinstance(value, Mapping) and self.flag.read is file_or_mapping:
            value = [value]  # As one word, and not as pairs.
        words = list(_words(redact(value, keep_paths=keep_paths)))
        has_flag = (words or self.flag.nargs == "*") and not self.flag.positional
        return [self.spellings[0], *words] if has_flag else words


@typing.dataclass_transform(frozen_default=True)
class Request:
    """A subclass declares its fields as a dataclass does. Generating a dataclass for each would
    slow `--help`. `heading` stands above its own flags there.

    `options` has a verb's own fields, and then those of its groups. `given` names those that the
    caller passed, whatever their values.
    """

    options: ClassVar[dict[str, Option]] = {}
    out_is_a_file: ClassVar[bool] = True

    def __init_subclass__(cls, *, kw_only: bool = False, heading: str = "") -> None:
        cls.options = {}
        fields: dict[str, Any] = inspect.get_annotations(cls)
        for name, declared in fields.items():
            if declared is KW_ONLY:
                kw_only = True
                continue
            has_flag = typing.get_origin(declared) is typing.Annotated
            kind, flag = typing.get_args(declared) if has_flag else (declared, Flag())
            flag = flag._replace(heading=flag.heading or heading)
            cls.options[name] = Option(
                name, kind, vars(cls).get(name, Parameter.empty), flag, kw_only
            )
        for base in cls.__bases__:
            cls.options |= {k: v for k, v in vars(base)["options"].items() if k not in cls.options}

    @classmethod
    def signature(cls) -> inspect.Signature:
        parameters = (option.parameter for option in cls.options.values())
        return inspect.Signature(sorted(parameters, key=lambda parameter: parameter.kind))

    @classmethod
    def command(
        cls: Callable[Arguments, Asked], run: Callable[[Asked], Result]
    ) -> Callable[Arguments, Result]:
        """Makes a function of this request into a verb, which takes the request's fields."""

        def verb(*values: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            asked = cls(*values, **keywords)
            out = getattr(asked, "out", None) if asked.out_is_a_file else None
            with decoding(getattr(asked, "encoding", None)), reserving(out):
                return run(asked)

        model: Any = cls
        signature = model.signature().replace(return_annotation=run.__annotations__["return"])
        # Not `functools.wraps`, through which tools would find the signature of `run`.
        for name in ("__name__", "__qualname__", "__module__", "__doc__"):
            setattr(verb, name, getattr(run, name))
        vars(verb).update(request=cls, __signature__=signature)
        return verb

    def __init__(self, *values: Any, **keywords: Any) -> None:
        for name in keywords.keys() - self.options.keys():
            raise KeywordError(f"There is no keyword '{name}'.{did_you_mean(name, self.options)}")
        given = self.signature().bind(*values, **keywords).arguments
        self.given = frozenset(given)
        for name in sorted(given):
            setattr(self, name, self.options[name].checked(given[name]))

    def replace(self, **changes: Any) -> Self:
        return type(self)(**self.values() | changes)

    def values(self, *groups: type["Request"]) -> dict[str, Any]:
        """Each field's value by name: of the whole request, or of some of its groups."""
        return {name: getattr(self, name) for one in groups or [self] for name in one.options}

    def stored(self, *, keep_paths: bool = False) -> dict[str, Any]:
        """Each field as a file may hold it. A Python object stands as a placeholder."""
        from treepolicy.privacy import redact

        values = redact(self.values(), keep_paths=keep_paths)
        return dict(json.loads(json.dumps(values, default=_as_json)))

    def command_line(self, *, keep_paths: bool = False, **instead: Any) -> str:
        """The command that repeats this request, without secrets or absolute paths.

        `instead` gives other values. None leaves a flag out, and so does its default.
        `keep_paths` is for a command that is shown to the user, and not stored.
        """
        values = self.values() | instead
        words = ["treepolicy", type(self).__name__.removesuffix("Request").lower()]
        for option in sorted(self.options.values(), key=lambda one: not one.flag.positional):
            value = values[option.name]
            is_default = type(value) is type(option.default) and value == option.default
            if option.flag.help and value is not None and not is_default:
                words += option.words(value, keep_paths=keep_paths)
        return shlex.join(words)


def parse_pairs(pairs: Sequence[str], *, as_lists: bool = False) -> dict[str, Any]:
    """RL Zoo's `key:value` arguments. Values are read as YAML, and never evaluated."""
    from treepolicy.documents import parse_literal, parse_yaml

    parsed = {}
    for pair in pairs:
        key, colon, value = pair.partition(":")
        if not key or not colon:
            raise InputError(f"'{pair}' is not of the form key:value.")
        parse = parse_literal if re.match(r"\[?dict\(", value) else parse_yaml
        if as_lists and not re.fullmatch(r"\[[^][]*\]|\[\[.*\]\]|\[dict\(.*\]", value):
            value = f"[{value}]"
        parsed[key] = None if value == "None" else parse(value, source=f"The value of {key}")
    return parsed


def one_or_several(words: list[Any]) -> Any:
    """A `read` for a keyword that tells one value from a list of them."""
    return words[0] if len(words) == 1 else words


def file_or_mapping(word: str) -> Any:
    """A `read` for a YAML file, or for what it would hold, in braces."""
    from treepolicy.documents import parse_yaml

    return parse_yaml(word, source=f"{word!r:.60}") if word[:1] + word[-1:] == "{}" else word


def _is_scalar(kind: Any) -> bool:
    return kind in (bool, int, float, types.NoneType) or typing.get_origin(kind) is Literal


def _as_data(kind: Any) -> Any:
    """What stands for this type in a file. A path is text, which its type also allows."""
    if isinstance(kind, typing.ForwardRef):
        return str | None
    if typing.get_origin(kind) in (Sequence, Mapping) and PathLike in typing.get_args(kind):
        return list[str] if typing.get_origin(kind) is Sequence else dict[str, str]
    return None if kind is type or typing.get_origin(kind) is os.PathLike else kind


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            is_word = isinstance(item, str) and re.fullmatch(_PLAIN_WORD, item)
            yield f"{key}:{item if is_word else _literal(item)}"
    else:
        items = value if isinstance(value, list | tuple) else [value]
        yield from (_literal(one) if isinstance(one, Mapping) else _word(one) for one in items)


def _literal(value: Any) -> str:
    """JSON, but with what a flag's YAML can also say: infinity, and a number as a key."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_literal(k)}: {_literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_literal, value))}]"
    text = json.dumps(value, default=_as_json, ensure_ascii=False)
    return {"Infinity": ".inf", "-Infinity": "-.inf", "NaN": ".nan"}.get(text, text)


def _as_json(value: Any) -> Any:
    """NumPy's numbers and arrays are data too."""
    is_numpys = hasattr(value, "tolist") and not isinstance(value, type)
    return value.tolist() if is_numpys else _word(value)


def _word(value: object) -> str:
    if isinstance(value, str | int | float):
        return str(value)
    if hasattr(value, "get_params") and not isinstance(value, type):
        return f"<{' '.join(repr(value).split())}>"  # An estimator, with its settings.
    return f"<{getattr(value, '__name__', type(value).__name__)}>"
