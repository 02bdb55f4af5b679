"""The table of formats. A new one is a module and a line here."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from treepolicy.errors import InputError
from treepolicy.exporters.code import to_c, to_onnx, to_python, to_structured_text
from treepolicy.exporters.picture import to_dot, to_pdf, to_png, to_svg
from treepolicy.language import format_rules
from treepolicy.phrasing import did_you_mean
from treepolicy.policy.single_precision import Numbers
from treepolicy.policy.storage import to_json


class Format(NamedTuple):
    """`write` takes a policy, and any of the keywords in `options`. `numbers` is its default."""

    write: Callable[..., str | bytes]
    options: tuple[str, ...] = ()
    numbers: Numbers = "float64"


_PICTURE = ("digits", "max_splits")
_PROGRAM = ("self_test", "numbers", "fallback")

FORMATS = {
    "dot": Format(to_dot, _PICTURE),
    "svg": Format(to_svg, _PICTURE),
    "png": Format(to_png, _PICTURE),
    "pdf": Format(to_pdf, _PICTURE),
    "txt": Format(format_rules),
    "json": Format(to_json),
    "py": Format(to_python, _PROGRAM),
    "c": Format(to_c, (*_PROGRAM, "prefix")),
    "st": Format(to_structured_text, (*_PROGRAM, "prefix"), "float32"),
    "onnx": Format(to_onnx, (*_PROGRAM, "input_type")),
}
_OTHER_NAMES = {"gv": "dot", "text": "txt", "python": "py"}


def choose_format(out: Path, name: str | None, options: list[str]) -> Format:
    """The format called `name`, or else the one of the extension, if it takes these options."""
    name = (name or out.suffix).lower().removeprefix(".")
    name = _OTHER_NAMES.get(name, name)
    if name not in FORMATS:
        problem = f"There is no format '{name}'." if name else f"{out} has no extension."
        raise InputError(
            f"{problem}{did_you_mean(name, FORMATS)} As the extension or with --format, "
            f"use one of: {', '.join(FORMATS)}."
        )
    for option in options:
        if option not in FORMATS[name].options:
            takers = ", ".join(key for key, other in FORMATS.items() if option in other.options)
            flag = "--" + option.replace("_", "-")
            raise InputError(f"{flag} does not apply to {name}, only to: {takers}.")
    return FORMATS[name]
