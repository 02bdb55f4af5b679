import argparse

from treepolicy.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_policy(parser)
    options.add_env(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from treepolicy.commands.show import show

    options.print_result(args, show(**options.keywords(args)))
