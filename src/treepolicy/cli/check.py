import argparse

from treepolicy.cli import options

EXIT_CODES = {"proved": 0, "vacuous": 0, "counterexample": 1, "undecided": 3}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 1 on a counterexample, and with 3 if a claim is undecided."
    options.add_policy(parser)
    parser.add_argument("--when", metavar="CONDITION", help='such as "pole_angle > 0.1"')
    parser.add_argument("--then", metavar="CONDITION", help='such as "action == push_right"')
    parser.add_argument(
        "--claims", metavar="FILE", help="a file with one 'when ... then ...' on each line"
    )
    options.add_requirements(parser)
    parser.add_argument("--budget", type=int, metavar="N", help="most linear programs for a claim")
    options.add_numbers(parser)
    options.add_env(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> int:
    from treepolicy.commands.check import check

    verdicts = check(**options.keywords(args))
    options.print_result(args, verdicts)
    return EXIT_CODES[verdicts.status]
