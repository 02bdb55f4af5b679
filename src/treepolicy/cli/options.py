"""Arguments and output that several commands share."""

import argparse
import json
import re
from collections.abc import Iterable
from typing import Any

from treepolicy.errors import InputError

EXIT_REQUIREMENTS_NOT_MET = 1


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
        "--gym-packages", nargs="+", metavar="NAME", help="import these to register ENV"
    )
    group.add_argument(
        "--env-wrapper",
        nargs="*",
        action="extend",
        metavar="NAME",
        help="package.Wrapper or file.py:Wrapper, with arguments as 'NAME: {key: value}'",
    )
    group.add_argument("--frame-stack", type=int, metavar="N", help="observe the last N frames")
    group.add_argument(
        "--action-mask",
        action="store_true",
        default=None,
        help="keep to the actions that action_masks() or info['action_mask'] allows",
    )
    group.add_argument("--describe", metavar="FILE", help="YAML with names, units and signals")


def add_requirements(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("requirements")
    group.add_argument(
        "--requirements",
        metavar="FILE",
        help="claims, limits and scenarios (default: the policy's)",
    )
    many: dict[str, Any] = {"nargs": "+", "action": "extend"}
    group.add_argument("--require", **many, metavar="TEXT", help="further claims and limits")
    group.add_argument("--vary", **many, metavar="KEY:V,V", help="further scenarios")
    group.add_argument(
        "--no-requirements", action="store_true", help="leave out those that the policy records"
    )


def add_numbers(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--numbers", choices=("float64", "float32"), help="the rules' arithmetic (default: float64)"
    )


def add_test_episodes(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--test-episodes", type=count, metavar="N", help="(default: 100)")


def add_workers(parser: argparse._ActionsContainer, default: str) -> None:
    parser.add_argument("--workers", type=int, metavar="N", help=f"processes (default: {default})")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="use this Dask cluster instead")


def add_vector_env(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--vector-env",
        metavar="WHICH",
        help="file.py:factory, envpool or off (default: the environment's vector_entry_point)",
    )


def keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Each flag that was given, as a keyword. The defaults stand in the functions alone."""
    given = {key: value for key, value in vars(args).items() if value is not None}
    for key in given.keys() & {"env_kwargs", "hyperparams", "grid"}:
        given[key] = parse_pairs(given[key], as_lists=key == "grid")
    return {key: value for key, value in given.items() if key not in ("run", "json", "stdout")}


def add_pairs(parser: argparse._ActionsContainer, *flags: str, help: str) -> None:
    parser.add_argument(*flags, nargs="+", action="extend", metavar="KEY:VALUE", help=help)


def parse_pairs(pairs: Iterable[str] | None, *, as_lists: bool = False) -> dict[str, Any]:
    """RL Zoo's `key:value` arguments. Values are read as YAML, and never evaluated."""
    from treepolicy.documents import parse_literal, parse_yaml

    parsed = {}
    for pair in pairs or ():
        key, colon, value = pair.partition(":")
        if not key or not colon:
            raise InputError(f"'{pair}' is not of the form key:value.")
        parse = parse_literal if re.match(r"\[?dict\(", value) else parse_yaml
        if as_lists and not re.fullmatch(r"\[[^][]*\]|\[\[.*\]\]|\[dict\(.*\]", value):
            value = f"[{value}]"
        parsed[key] = None if value == "None" else parse(value, source=f"The value of {key}")
    return parsed


def count(text: str) -> int:
    """A whole number, which may be written as 1e6."""
    if not float(text).is_integer():
        raise ValueError(text)
    return int(float(text))


def add_switch_off(parser: argparse._ActionsContainer, keyword: str, *, help: str) -> None:
    parser.add_argument(
        f"--no-{keyword}", dest=keyword, action="store_false", default=None, help=help
    )


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_quiet(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-q", "--quiet", action="store_true", help="show no progress")


def print_result(args: argparse.Namespace, result: Any) -> int:
    """Gives the exit code."""
    data = result.to_dict()
    text = json.dumps(data, allow_nan=False) if args.json else str(result).rstrip("\n")
    print(text, file=getattr(args, "stdout", None))
    return EXIT_REQUIREMENTS_NOT_MET if data.get("requirements_met") is False else 0
