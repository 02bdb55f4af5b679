"""Reinforcement-learning policies that people can read.

Each name is imported on first use, so that reading a policy never waits for torch.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

from treepolicy.commands import COMMANDS as _COMMANDS

if TYPE_CHECKING:
    from treepolicy.commands.catalog import catalog as catalog
    from treepolicy.commands.check import check as check
    from treepolicy.commands.diff import diff as diff
    from treepolicy.commands.evaluate import evaluate as evaluate
    from treepolicy.commands.explain import explain as explain
    from treepolicy.commands.export import export as export
    from treepolicy.commands.fit import fit as fit
    from treepolicy.commands.load import from_rules as from_rules
    from treepolicy.commands.load import load as load
    from treepolicy.commands.replay import replay as replay
    from treepolicy.commands.report import report as report
    from treepolicy.commands.show import show as show
    from treepolicy.commands.simplify import simplify as simplify
    from treepolicy.commands.stress import stress as stress
    from treepolicy.commands.sweep import sweep as sweep
    from treepolicy.commands.train import train as train
    from treepolicy.commands.tune import tune as tune
    from treepolicy.errors import TreePolicyError as TreePolicyError
    from treepolicy.policy import TreePolicy as TreePolicy
    from treepolicy.sb3.extraction import extract as extract

_HOMES = {
    **{verb: f"commands.{verb}" for verb in (*_COMMANDS, "catalog", "load") if verb != "list"},
    "from_rules": "commands.load",
    "extract": "sb3.extraction",
    "TreePolicy": "policy",
    "TreePolicyError": "errors",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return _import_module("treepolicy.resources").versions()["treepolicy"]
    if name not in _HOMES:
        raise AttributeError(f"module 'treepolicy' has no attribute '{name}'")
    return getattr(_import_module(f"treepolicy.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
