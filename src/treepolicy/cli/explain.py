import argparse
import re

from treepolicy.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_policy(parser)
    parser.add_argument(
        "--obs",
        nargs="+",
        action="extend",
        required=True,
        metavar="VALUE",
        help="the observation: its numbers in order, or name=value for each feature or signal",
    )
    parser.add_argument(
        "--past",
        nargs="+",
        action="append",
        metavar="VALUE",
        help="an earlier observation of the episode; repeat it for each step, from the first",
    )
    parser.add_argument(
        "--mask",
        nargs="+",
        action="extend",
        metavar="ACTION",
        help="the actions that are allowed, or a 0 or 1 for each action",
    )
    options.add_env(parser)
    options.add_json(parser)
    # argparse takes -0.5 for a value, but -1e-3 and -0.5,0.2 for unknown options.
    parser._negative_number_matcher = re.compile(r"-(\.?\d|inf)")


def run(args: argparse.Namespace) -> None:
    from treepolicy.commands.explain import explain

    options.print_result(args, explain(**options.keywords(args)))
