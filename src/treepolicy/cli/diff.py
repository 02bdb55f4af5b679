import argparse

from treepolicy.cli import options
from treepolicy.cli.evaluate import add_episodes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "before", metavar="A", help="policy.json, run folder, rules file or shipped agent"
    )
    parser.add_argument("after", metavar="B", help="the policy that A became")
    parser.add_argument(
        "--claims", metavar="FILE", help="check these on both, beside the claims that they record"
    )
    add_episodes(parser)
    options.add_json(parser)
    options.add_quiet(parser)
    options.add_env(parser)


def run(args: argparse.Namespace) -> None:
    from treepolicy.commands.diff import diff

    options.print_result(args, diff(**options.keywords(args)))
