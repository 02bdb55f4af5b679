import argparse

from treepolicy.cli import options
from treepolicy.cli.train import add_learning_arguments

EXIT_SOME_FAILED = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", metavar="FILE", help="YAML with any of these settings")
    options.add_env(parser, nargs="+")
    parser.add_argument("--policy", nargs="+", help="dtsemnet (default), em, tnt, viper, mlp")
    parser.add_argument("--depth", nargs="+", type=int, metavar="D", help="sizes, by depth")
    parser.add_argument("--max-splits", nargs="+", type=int, metavar="K", help="sizes, by splits")
    parser.add_argument(
        "--seeds",
        nargs="+",
        type=int,
        metavar="N",
        help="how many (default: 3), or the seeds themselves",
    )
    parser.add_argument(
        "--grid", nargs="+", action="extend", metavar="KEY:A,B", help="recipe values to rank"
    )
    parser.add_argument("--baseline", action="store_true", default=None, help="add an MLP")
    add_learning_arguments(parser)
    options.add_workers(parser, "every core")
    parser.add_argument(
        "-o", "--out", metavar="DIR", help="the sweep's folder (default: in sweeps/)"
    )
    options.add_json(parser)
    options.add_quiet(parser)


def run(args: argparse.Namespace) -> int:
    from treepolicy.commands.sweep import sweep

    args.seeds = args.seeds[0] if len(args.seeds or ()) == 1 else args.seeds
    result = sweep(**options.keywords(args))
    options.print_result(args, result)
    return EXIT_SOME_FAILED if result.failures else 0
