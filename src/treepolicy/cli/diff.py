import argparse

from treepolicy.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "before", metavar="A", help="policy.json, run folder, rules file or shipped agent"
    )
    parser.add_argument("after", metavar="B", help="the policy that A became")
    parser.add_argument(
        "--claims", metavar="FILE", help="check these on both, beside the claims that they record"
    )
    parser.add_argument("--episodes", type=int, metavar="N", help="how many (default: 100)")
    parser.add_argument("--seed", type=int, metavar="S", help="the first seed (default: 50000)")
    parser.add_argument(
        "--metric",
        action="extend",
        nargs="+",
        dest="metrics",
        metavar="KEY:HOW",
        help="also compare this number of the environment's info, as `evaluate` does",
    )
    options.add_json(parser)
    options.add_quiet(parser)
    options.add_env(parser)


def run(args: argparse.Namespace) -> None:
    from treepolicy.api.diff import diff

    options.print_result(args, diff(**options.keywords(args)))
