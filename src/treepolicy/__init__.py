"""Reinforcement-learning policies that people can read.

Each name is imported on first use, so that reading a policy never waits for torch.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from treepolicy.errors import TreePolicyError as TreePolicyError
    from treepolicy.graph import TreePolicy as TreePolicy
    from treepolicy.runs.cataloguing import catalog as catalog
    from treepolicy.runs.checking import check as check
    from treepolicy.runs.evaluating import evaluate as evaluate
    from treepolicy.runs.explaining import explain as explain
    from treepolicy.runs.exporting import export as export
    from treepolicy.runs.fitting import fit as fit
    from treepolicy.runs.loading import load as load
    from treepolicy.runs.replaying import replay as replay
    from treepolicy.runs.reporting import report as report
    from treepolicy.runs.rules import from_rules as from_rules
    from treepolicy.runs.showing import show as show
    from treepolicy.runs.simplifying import simplify as simplify
    from treepolicy.runs.sweeping import sweep as sweep
    from treepolicy.runs.training import train as train
    from treepolicy.sb3.extraction import extract as extract

_HOMES = {
    "TreePolicy": "graph",
    "TreePolicyError": "errors",
    "catalog": "runs.cataloguing",
    "check": "runs.checking",
    "evaluate": "runs.evaluating",
    "explain": "runs.explaining",
    "export": "runs.exporting",
    "extract": "sb3.extraction",
    "fit": "runs.fitting",
    "from_rules": "runs.rules",
    "load": "runs.loading",
    "replay": "runs.replaying",
    "report": "runs.reporting",
    "show": "runs.showing",
    "simplify": "runs.simplifying",
    "sweep": "runs.sweeping",
    "train": "runs.training",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return _import_module("treepolicy.resources").versions()["treepolicy"]
    if name not in _HOMES:
        raise AttributeError(f"module 'treepolicy' has no attribute '{name}'")
    return getattr(_import_module(f"treepolicy.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
