"""The command line: parse, call, print. Each command is a module, imported only when it runs."""

import argparse
import contextlib
import ctypes
import importlib
import io
import os
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence

from treepolicy.errors import InputError, TreePolicyError

COMMANDS = {
    "train": "Learn a policy, simplify it, test it and print its rules",
    "evaluate": "Measure returns, or compare several policies on the same episodes",
    "show": "Print a policy's rules, size and provenance",
    "export": "Write a policy as a picture, text or code",
    "simplify": "Make a policy smaller, sparser and rounder",
    "tune": "Tune the numbers that a rules file names, and change nothing else",
    "explain": "Say why a policy takes its action for one observation",
    "check": "Prove a claim about a policy, or find a counterexample",
    "replay": "Write a page that shows an episode beside the graph",
    "report": "Write the evidence for a policy on one page",
    "diff": "Say what changed from one policy to another",
    "fit": "Learn a policy from logged decisions in a CSV file",
    "sweep": "Train many runs and summarise them",
    "list": "List the shipped agents, recipes and described environments",
}

EXIT_MISTAKE = 2
EXIT_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    _prepare_process()
    try:
        try:
            args = build_parser(argv[:1]).parse_args(argv)
            return _run(args)
        finally:
            sys.stdout.flush()
    except TreePolicyError as error:
        print(f"error: {error}", file=sys.stderr)
        return EXIT_MISTAKE
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "Interrupted.", file=sys.stderr)
        return EXIT_INTERRUPTED
    except BrokenPipeError:  # The reader has gone, as with `| head`.
        _drop_unwritten_output()
        return 0
    except OSError as error:
        _drop_unwritten_output()
        place = f" ({error.filename})" if error.filename else ""
        print(f"error: Cannot write or read: {error.strerror or error}{place}.", file=sys.stderr)
        return EXIT_MISTAKE


def _run(args: argparse.Namespace) -> int:
    try:
        if not getattr(args, "json", False):
            return args.run(args) or 0
        args.stdout = io.StringIO()
        with _printing_to_stderr():
            code = args.run(args) or 0
    except SystemExit as stop:
        from treepolicy.environments.user_code import describe_failure

        cause = describe_failure(stop)
        raise InputError(f"Your code ended the command before it was done: {cause}.") from stop
    sys.stdout.write(args.stdout.getvalue())
    return code


@contextlib.contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """Whatever an environment prints, also from C or a worker, stays out of the JSON."""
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
        prog="treepolicy", description="Reinforcement-learning policies that people can read."
    )
    parser.add_argument(
        "--version", action=_PrintVersion, nargs=0, help="show the version and exit"
    )
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(
            name, help=summary, description=summary + ".", allow_abbrev=False
        )
        if name in commands:
            module = importlib.import_module(f"treepolicy.cli.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    return parser


class _PrintVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from treepolicy.resources import versions

        print("treepolicy", versions()["treepolicy"])
        parser.exit()


def _prepare_process() -> None:
    # A scheduler's SIGTERM should save as much as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
