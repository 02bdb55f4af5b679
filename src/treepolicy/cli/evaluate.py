import argparse
from typing import Any

from treepolicy.cli import options

ENTRY_HELP = (
    "a policy, an SB3 checkpoint or its folder, file.py:function, random or constant:ACTION"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("policies", nargs="+", metavar="POLICY", help=ENTRY_HELP)
    add_episodes(parser)
    parser.add_argument("-o", "--out", metavar="FILE", help="save the policy with this result")
    options.add_json(parser)
    options.add_quiet(parser)
    options.add_env(parser)


def add_episodes(parser: argparse.ArgumentParser) -> None:
    """What to play and measure. `report` takes these too."""
    parser.add_argument(
        "--episodes", type=int, default=100, metavar="N", help="how many (default: 100)"
    )
    parser.add_argument(
        "--seed", type=int, default=50_000, metavar="S", help="the first seed (default: 50000)"
    )
    parser.add_argument(
        "--metric",
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY:HOW",
        help="a number in the environment's info, and its sum, mean, max, min or last per episode",
    )
    parser.add_argument(
        "--trust", action="store_true", help="unpickle a checkpoint if need be, which runs its code"
    )


def episode_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords for what `add_episodes` added."""
    return {
        "episodes": args.episodes,
        "seed": args.seed,
        "metrics": args.metric,
        "trust": args.trust,
    }


def run(args: argparse.Namespace) -> None:
    from treepolicy.api.evaluate import evaluate

    result = evaluate(
        args.policies if len(args.policies) > 1 else args.policies[0],
        out=args.out,
        quiet=args.quiet,
        **episode_arguments(args),
        **options.env_arguments(args),
    )
    options.print_result(args, result, result.to_dict())
