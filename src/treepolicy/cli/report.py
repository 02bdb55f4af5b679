import argparse

from treepolicy.cli import options
from treepolicy.cli.evaluate import ENTRY_HELP, add_episodes, add_trust


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_policy(parser)
    parser.add_argument("-o", "--out", required=True, metavar="FILE.html", help="the page to write")
    parser.add_argument(
        "--baseline",
        "--baselines",
        action="extend",
        nargs="+",
        dest="baselines",
        metavar="POLICY",
        help=f"compare with {ENTRY_HELP}",
    )
    parser.add_argument("--claims", metavar="FILE", help="check these claims, as `check` does")
    options.add_requirements(parser)
    add_episodes(parser)
    add_trust(parser)
    options.add_json(parser)
    options.add_quiet(parser)
    options.add_env(parser)


def run(args: argparse.Namespace) -> int:
    from treepolicy.commands.report import report

    return options.print_result(args, report(**options.keywords(args)))
