import argparse

from treepolicy.cli import EXIT_INTERRUPTED, options
from treepolicy.cli.simplify import add_effort


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "rules", metavar="RULES", help="a rules file with 'param NAME = 5 from 1 to 9'"
    )
    parser.add_argument("-o", "--out", required=True, metavar="FILE", help="the text to write")
    options.add_requirements(parser)
    add_effort(parser, steps="2.3e6")
    options.add_json(parser)
    options.add_quiet(parser)
    options.add_env(parser)


def run(args: argparse.Namespace) -> int:
    from treepolicy.commands.tune import tune

    result = tune(**options.keywords(args))
    code = options.print_result(args, result)
    return EXIT_INTERRUPTED if result.interrupted else code
