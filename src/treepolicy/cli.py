"""The command line: parse, call, print. A verb's flags come from its request.

What `--help` can do without is imported where it is used.
"""

import argparse
import contextlib
import io
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

import treepolicy
from treepolicy.commands import COMMANDS
from treepolicy.errors import ExitCode, InputError, TreePolicyError

if TYPE_CHECKING:
    from treepolicy.commands.request import Option


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    _prepare_process()
    try:
        try:
            return _run(build_parser(argv[:1]).parse_args(argv))
        finally:
            sys.stdout.flush()
    except TreePolicyError as error:
        print(f"error: {error}", file=sys.stderr)
        return ExitCode.MISTAKE
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "Interrupted.", file=sys.stderr)
        return ExitCode.INTERRUPTED
    except BrokenPipeError:  # The reader has gone, as with `| head`.
        _drop_unwritten_output()
        return 0
    except OSError as error:
        _drop_unwritten_output()
        place = f" ({error.filename})" if error.filename else ""
        print(f"error: Cannot write or read: {error.strerror or error}{place}.", file=sys.stderr)
        return ExitCode.MISTAKE


def _run(args: argparse.Namespace) -> int:
    """Gives the exit code, which a result that can fail says itself."""
    try:
        with _printing_to_stderr() if args.json else contextlib.nullcontext():
            result = getattr(treepolicy, args.verb)(**_keywords(args))
            text = _printed(result, as_json=args.json)
    except SystemExit as stop:
        from treepolicy.environments.user_code import describe_failure

        cause = describe_failure(stop)
        raise InputError(f"Your code ended the command before it was done: {cause}.") from stop
    print(text)
    return int(getattr(result, "exit_code", ExitCode.OK))


def _printed(result: Any, *, as_json: bool) -> str:
    import json

    if isinstance(result, os.PathLike) and not hasattr(result, "to_dict"):
        return json.dumps({"path": str(result)}) if as_json else f"Wrote {result}"
    return json.dumps(result.to_dict(), allow_nan=False) if as_json else str(result).rstrip("\n")


@contextlib.contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """Whatever an environment prints, also from C or a worker, stays out of the JSON."""
    import ctypes

    sys.stdout.flush()
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        if os.name == "posix":
            ctypes.CDLL(None).fflush(None)
        os.dup2(stdout, 1)
        os.close(stdout)


def _drop_unwritten_output() -> None:
    """Or Python would fail again, flushing it at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def build_parser(commands: Sequence[str]) -> argparse.ArgumentParser:
    """A parser that lists every command, and knows the arguments of those in `commands`."""
    parser = argparse.ArgumentParser(
        "treepolicy",
        description="Reinforcement-learning policies that people can read.",
        allow_abbrev=False,
    )
    version = treepolicy.__version__ if "--version" in commands else ""  # It is slow to find.
    parser.add_argument("--version", action="version", version=f"treepolicy {version}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(
            name, help=summary, description=summary + ".", allow_abbrev=False
        )
        if name in commands:
            _add_verb(subparser, name)
    return parser


def _add_verb(parser: argparse.ArgumentParser, name: str) -> None:
    from treepolicy.commands import options as requests

    request = vars(requests).get(f"{name.title()}Request")  # `list` takes nothing.
    options = [one for one in request.options.values() if one.flag.help] if request else []
    headings = dict.fromkeys(option.flag.heading for option in options if option.flag.heading)
    groups = {heading: parser.add_argument_group(heading) for heading in headings}
    for option in options:
        _add_option(groups.get(option.flag.heading, parser), option)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.epilog = getattr(request, "epilog", None)
    # argparse takes -0.5 for a value, but -1e-3 and -0.5,0.2 for unknown options.
    parser._negative_number_matcher = re.compile(r"-(\.?\d|inf)")
    parser.set_defaults(verb="catalog" if name == "list" else name, options=options)


def _add_option(parser: argparse._ActionsContainer, option: "Option") -> None:
    flag, kind = option.flag, option.members[0]
    settings: dict[str, Any] = {"help": flag.help, "default": argparse.SUPPRESS}
    if type(option.default) in (int, float, str):
        settings["help"] += f" (default: {option.default})"
    if get_origin(kind) is Mapping:
        settings |= {"nargs": "+", "action": "extend", "metavar": "KEY:VALUE"}
    elif get_origin(kind) is Sequence:
        settings |= {"nargs": "+", "action": "extend"}
        (kind,) = get_args(kind)
    if kind is bool:
        actions = {None: argparse.BooleanOptionalAction, True: "store_false", False: "store_true"}
        settings["action"] = actions[option.default]
    elif kind in (int, float):
        settings |= {"type": count if kind is int else float, "metavar": "N"}
    elif get_origin(kind) is Literal:
        settings["choices"] = get_args(kind)
    elif os.PathLike[str] in option.members:
        settings["metavar"] = "FILE"
    for key in ("metavar", "nargs", "action", "required"):
        settings |= {key: value} if (value := getattr(flag, key)) else {}
    if flag.positional:
        parser.add_argument(option.name, **settings)
    else:
        parser.add_argument(*option.spellings, dest=option.name, **settings)


def count(text: str) -> int:
    """A whole number, which may be written as 1e6."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(text) if text.isdigit() else int(float(text))


def _keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Each flag that was given. The defaults stand in the request alone."""
    return {one.name: one.read(getattr(args, one.name)) for one in args.options if one.name in args}


def _prepare_process() -> None:
    # A scheduler's SIGTERM should save as much as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
