import argparse

from treepolicy.cli import EXIT_INTERRUPTED, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_policy(parser)
    parser.add_argument("-o", "--out", required=True, metavar="FILE", help="the .json to write")

    goals = parser.add_argument_group("goals")
    goals.add_argument(
        "--tolerance",
        type=float,
        metavar="SHARE",
        help="the share of the validation return that may be given up (default: 0.01)",
    )
    goals.add_argument(
        "--min-return", type=float, metavar="R", help="reach or keep this validation return instead"
    )
    goals.add_argument("--max-terms", type=int, metavar="N", help="the best policy within N terms")
    goals.add_argument(
        "--max-splits", type=int, metavar="K", help="at most K splits, whatever that costs"
    )
    goals.add_argument(
        "--max-terms-per-split", type=int, metavar="T", help="at most T terms in each split"
    )
    goals.add_argument(
        "--polish-only", action="store_true", help="tune the numbers and keep the structure"
    )
    goals.add_argument(
        "--frontier", action="store_true", help="also save and plot the best policy at each size"
    )

    options.add_requirements(parser)
    add_effort(parser, steps="2e6, or 4e6 under limits").add_argument(
        "--polish-step",
        type=float,
        metavar="SIZE",
        help="CMA-ES's first step size, such as 0.1 (default: found by trial)",
    )
    options.add_json(parser)
    options.add_quiet(parser)
    options.add_env(parser)


def add_effort(parser: argparse.ArgumentParser, *, steps: str) -> argparse._ArgumentGroup:
    """`tune` takes these too."""
    effort = parser.add_argument_group("effort")
    effort.add_argument(
        "-n",
        "--n-timesteps",
        type=options.count,
        metavar="N",
        help=f"the step budget (default: {steps})",
    )
    options.add_workers(effort, "every core")
    options.add_vector_env(effort)
    effort.add_argument("--seed", type=int, metavar="S", help="(default: 0)")
    options.add_test_episodes(effort)
    options.add_switch_off(effort, "test", help="leave the test episodes for a final choice")
    return effort


def run(args: argparse.Namespace) -> int:
    from treepolicy.commands.simplify import simplify

    result = simplify(**options.keywords(args))
    code = options.print_result(args, result)
    return EXIT_INTERRUPTED if result.interrupted else code
