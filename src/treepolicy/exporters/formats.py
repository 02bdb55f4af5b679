"""The table of formats. A new one is a module and a line here."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from treepolicy.errors import InputError
from treepolicy.exporters.code import to_c, to_onnx, to_python, to_structured_text
from treepolicy.exporters.latex import to_latex
from treepolicy.exporters.picture import to_dot, to_pdf, to_png, to_svg
from treepolicy.phrasing import did_you_mean
from treepolicy.policy.printing import format_rules
from treepolicy.policy.storage import to_json


class Format(NamedTuple):
    """`write` takes a policy, and any of the keywords in `options`.

    One that `takes_precision` has inputs as wide as the environment's, unless it is told otherwise.
    """

    write: Callable[..., str | bytes]
    options: tuple[str, ...] = ()
    takes_precision: bool = False

    @property
    def is_program(self) -> bool:
        return "numbers" in self.options


_PICTURE = ("digits", "max_splits", "caption", "left_to_right")
_PROGRAM = ("self_test", "numbers", "settings", "manual")

FORMATS = {
    "dot": Format(to_dot, _PICTURE),
    "svg": Format(to_svg, _PICTURE),
    "png": Format(to_png, _PICTURE),
    "pdf": Format(to_pdf, _PICTURE),
    "tex": Format(to_latex, ("digits",)),
    "txt": Format(format_rules),
    "json": Format(to_json),
    "py": Format(to_python, _PROGRAM),
    "c": Format(to_c, (*_PROGRAM, "prefix")),
    "st": Format(to_structured_text, (*_PROGRAM, "prefix"), takes_precision=True),
    "onnx": Format(to_onnx, (*_PROGRAM, "input_type"), takes_precision=True),
}
_OTHER_NAMES = {"gv": "dot", "latex": "tex", "text": "txt", "python": "py"}


def choose_format(out: Path, name: str | None, flags: Mapping[str, str]) -> Format:
    """The format called `name`, or else the one of the extension, if it takes these options.

    `flags` says how each option is spelled on the command line.
    """
    name = (name or out.suffix).lower().removeprefix(".")
    name = _OTHER_NAMES.get(name, name)
    if name not in FORMATS:
        problem = f"There is no format '{name}'." if name else f"{out} has no extension."
        raise InputError(
            f"{problem}{did_you_mean(name, FORMATS)} As the extension or with --format, "
            f"use one of: {', '.join(FORMATS)}."
        )
    for option, flag in flags.items():
        if option not in FORMATS[name].options:
            takers = ", ".join(key for key, other in FORMATS.items() if option in other.options)
            raise InputError(f"{flag} does not apply to {name}, only to: {takers}.")
    return FORMATS[name]
