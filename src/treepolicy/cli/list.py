import argparse

from treepolicy.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from treepolicy.commands.catalog import catalog

    options.print_result(args, catalog())
