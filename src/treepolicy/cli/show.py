import argparse

from treepolicy.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_policy(parser)
    options.add_env(parser)
    options.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from treepolicy.api.show import show

    summary = show(args.policy, **options.env_arguments(args))
    options.print_result(args, summary, summary.to_dict())
