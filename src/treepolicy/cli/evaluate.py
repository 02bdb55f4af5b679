import argparse

from treepolicy.cli import options

ENTRY_HELP = (
    "a policy, an SB3 checkpoint or its folder, file.py:function, random or constant:ACTION"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policy", nargs="+", metavar="POLICY", help=ENTRY_HELP)
    add_episodes(parser)
    add_trust(parser)
    options.add_numbers(parser)
    parser.add_argument("-o", "--out", metavar="FILE", help="save the policy with this result")
    parser.add_argument("--plot", metavar="FILE", help="draw the episodes, as .png or .pdf")
    options.add_requirements(parser)
    options.add_workers(parser, "1")
    options.add_json(parser)
    options.add_quiet(parser)
    options.add_env(parser)


def add_episodes(parser: argparse.ArgumentParser) -> None:
    """What to play and measure. `report` and `diff` take these too."""
    parser.add_argument("--episodes", type=int, metavar="N", help="how many (default: 100)")
    parser.add_argument("--seed", type=int, metavar="S", help="the first seed (default: 50000)")
    parser.add_argument(
        "--metric",
        action="extend",
        nargs="+",
        dest="metrics",
        metavar="KEY:HOW",
        help="a number in the environment's info, and its sum, mean, max, min or last per episode",
    )


def add_trust(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--trust", action="store_true", help="unpickle a checkpoint if need be, which runs its code"
    )


def run(args: argparse.Namespace) -> int:
    from treepolicy.commands.evaluate import evaluate

    args.policy = args.policy if len(args.policy) > 1 else args.policy[0]
    return options.print_result(args, evaluate(**options.keywords(args)))
