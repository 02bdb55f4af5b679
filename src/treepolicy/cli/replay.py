import argparse

from treepolicy.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_policy(parser)
    parser.add_argument("-o", "--out", required=True, metavar="FILE.html", help="the page to write")
    parser.add_argument("--seed", type=int, metavar="S", help="the episode's seed (default: 50000)")
    parser.add_argument(
        "--worst", action="store_true", help="show the episode with the lowest return instead"
    )
    parser.add_argument(
        "--episodes",
        type=int,
        metavar="N",
        help="how many --worst chooses from, starting at --seed (default: 100)",
    )
    options.add_switch_off(parser, "render", help="plot the features in place of the picture")
    options.add_json(parser)
    options.add_quiet(parser)
    options.add_env(parser)


def run(args: argparse.Namespace) -> None:
    from treepolicy.commands.replay import replay

    options.print_result(args, replay(**options.keywords(args)))
