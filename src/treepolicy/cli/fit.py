import argparse

from treepolicy.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", metavar="DATA", help="a CSV, Parquet, .xlsx or .npz file, or a Minari dataset"
    )
    parser.add_argument("-o", "--out", metavar="FILE", help="the .json to write")

    table = parser.add_argument_group("table")
    for flag, text in {
        "--target": "the column of the decision; several for several actuators",
        "--features": "the columns that rules may read (default: all the others)",
        "--ignore": "columns to leave out",
        "--categorical": "features and targets to read as categories, beside those of text",
    }.items():
        is_needed = flag == "--target"
        table.add_argument(
            flag, nargs="+", action="extend", required=is_needed, metavar="COL", help=text
        )
    table.add_argument(
        "--target-kind", choices=("classes", "numbers"), help="(default: by the target's cells)"
    )
    table.add_argument("--decimal", metavar="MARK", help=". or , (default: by the numbers)")
    table.add_argument("--encoding", metavar="NAME", help="of a CSV file, such as cp1251")

    learning = parser.add_argument_group("learning")
    learning.add_argument("--policy", help="em (default), tnt or dtsemnet")
    learning.add_argument("--depth", type=int, metavar="D", help="size of the tree, by depth")
    learning.add_argument("--max-splits", type=int, metavar="K", help="size of the tree, by splits")
    options.add_pairs(learning, "--hyperparams", help="the learner's settings")
    learning.add_argument(
        "--holdout", type=float, metavar="SHARE", help="of the rows, for scoring (default: 0.25)"
    )
    learning.add_argument(
        "--group",
        metavar="COL",
        help="the episode: signals restart with it, and it is held out whole",
    )
    learning.add_argument("--seed", type=int, metavar="S", help="(default: 0)")
    options.add_json(parser)
    options.add_env(parser)


def run(args: argparse.Namespace) -> None:
    from treepolicy.commands.fit import fit

    options.print_result(args, fit(**options.keywords(args)))
