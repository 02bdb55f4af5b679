"""Describes the public surface. Run on the release, it prints tests/fixtures/v1/surface.yaml."""

import argparse
import inspect
import warnings

import yaml

import treepolicy as tp
from tests.compatibility import usage
from treepolicy import estimators, sb3

PROTOCOLS = {"__bool__", "__fspath__", "__getitem__", "__iter__", "__len__"}
PROTOCOLS |= {"_repr_html_", "_repr_svg_", "_repr_mimebundle_"}
# What these hold or take is of the package's own types, which no public module offers.
INTERNAL = {"outcome", "made", "measures", "of", "tables", "with_graph"}
MODULES = {module.__name__: module for module in (tp, sb3, estimators)}


def signature(function):
    """As in a `def`, item by item: "env", "seed=0", and "*" before the keyword-only ones."""
    items = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if parameter.kind == parameter.KEYWORD_ONLY and "*" not in items:
            items.append("*")
        is_required = parameter.default is parameter.empty
        items.append(name if is_required else f"{name}={parameter.default!r}")
    return items


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").startswith("treepolicy")


def members(result):
    """Each public attribute with None, and each method with its signature."""
    ours = [cls for cls in type(result).__mro__ if is_ours(cls)]
    names = {name for cls in ours for name in vars(cls)} | set(getattr(result, "__dict__", ()))
    names -= set(getattr(result, "get_params", dict)())  # They are in the class's signature.
    found = {}
    for name in sorted(names - INTERNAL):
        member = inspect.getattr_static(result, name)
        if name in PROTOCOLS:
            found[name] = None
        elif not name.startswith(("_", "set_")):  # scikit-learn generates set_fit_request.
            found[name] = signature(getattr(result, name)) if inspect.isfunction(member) else None
    return found


def command_names():
    actions = usage.parser_of()._actions
    return [
        name for action in actions if action.nargs == argparse.PARSER for name in action.choices
    ]


def arguments(*command):
    """Each flag and positional, with how many values it takes, or which."""
    found, place = {}, 0
    for action in usage.parser_of(*command)._actions:
        takes = {0: "none", None: "one", "?": "one", "+": "many", "*": "many"}.get(action.nargs)
        if takes is None:
            continue
        place += not action.option_strings
        for name in action.option_strings or [f"positional {place}"]:
            found[name] = "|".join(action.choices or ()) or takes
    return found


def describe():
    public = {
        f"{home}.{name}": getattr(module, name)
        for home, module in MODULES.items()
        for name in module.__all__
    }
    run = usage.outputs()
    results = usage.results()
    return {
        "names": {home: list(module.__all__) for home, module in MODULES.items()},
        "signatures": {
            name: signature(thing)
            for name, thing in public.items()
            if is_ours(thing.__init__ if inspect.isclass(thing) else thing)
        },
        "results": {
            name: [m if s is None else {m: s} for m, s in members(result).items()]
            for name, result in results.items()
        },
        "commands": {"treepolicy": arguments()}
        | {name: arguments(name) for name in command_names()},
        **run,
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(yaml.safe_dump(describe(), sort_keys=False, default_flow_style=None, width=96), end="")
