"""Arguments and output that several commands share."""

import argparse
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from treepolicy.errors import InputError


def add_policy(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "policy", metavar="POLICY", help="policy.json, run folder, rules file or shipped agent"
    )


def add_env(parser: argparse.ArgumentParser, nargs: str | None = None) -> None:
    group = parser.add_argument_group("environment")
    group.add_argument("--env", nargs=nargs, help="Gymnasium id, or file.py:ClassOrFactory")
    add_pairs(group, "--env-kwargs", help="arguments for the environment")
    group.add_argument(
        "--max-episode-steps", type=int, metavar="N", help="end episodes after N steps"
    )
    group.add_argument(
        "--gym-packages", nargs="+", default=(), metavar="NAME", help="import these to register ENV"
    )
    group.add_argument("--describe", metavar="FILE", help="YAML with names, units and exclusions")


def env_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords for what `add_env` added."""
    return {
        "env": args.env,
        "env_kwargs": parse_pairs(args.env_kwargs),
        "max_episode_steps": args.max_episode_steps,
        "gym_packages": args.gym_packages,
        "describe": args.describe,
    }


def add_pairs(parser: argparse._ActionsContainer, *flags: str, help: str) -> None:
    parser.add_argument(*flags, nargs="+", action="extend", metavar="KEY:VALUE", help=help)


def parse_pairs(pairs: Iterable[str] | None, *, as_lists: bool = False) -> dict[str, Any]:
    """RL Zoo's `key:value` arguments. Values are read as YAML, and never evaluated."""
    from treepolicy.documents import parse_yaml

    parsed = {}
    for pair in pairs or ():
        key, colon, value = pair.partition(":")
        if not key or not colon:
            raise InputError(f"'{pair}' is not of the form key:value.")
        if as_lists and not re.fullmatch(r"\[[^][]*\]|\[\[.*\]\]", value):
            value = f"[{value}]"
        parsed[key] = None if value == "None" else parse_yaml(value, source=f"The value of {key}")
    return parsed


def count(text: str) -> int:
    """A whole number, which may be written as 1e6."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_quiet(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress")


def print_result(args: argparse.Namespace, text: object, data: Mapping[str, Any]) -> None:
    print(json.dumps(data, allow_nan=False) if args.json else str(text).rstrip("\n"))
