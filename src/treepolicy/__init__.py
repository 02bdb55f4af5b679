"""Reinforcement-learning policies that people can read.

Each name is imported on first use, so that reading a policy never waits for torch.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from treepolicy.api.catalog import catalog as catalog
    from treepolicy.api.check import check as check
    from treepolicy.api.diff import diff as diff
    from treepolicy.api.evaluate import evaluate as evaluate
    from treepolicy.api.explain import explain as explain
    from treepolicy.api.export import export as export
    from treepolicy.api.fit import fit as fit
    from treepolicy.api.load import from_rules as from_rules
    from treepolicy.api.load import load as load
    from treepolicy.api.replay import replay as replay
    from treepolicy.api.report import report as report
    from treepolicy.api.show import show as show
    from treepolicy.api.simplify import simplify as simplify
    from treepolicy.api.sweep import sweep as sweep
    from treepolicy.api.train import train as train
    from treepolicy.api.tune import tune as tune
    from treepolicy.errors import TreePolicyError as TreePolicyError
    from treepolicy.graph import TreePolicy as TreePolicy
    from treepolicy.sb3.extraction import extract as extract

_HOMES = {
    "TreePolicy": "graph",
    "TreePolicyError": "errors",
    "catalog": "api.catalog",
    "check": "api.check",
    "diff": "api.diff",
    "evaluate": "api.evaluate",
    "explain": "api.explain",
    "export": "api.export",
    "extract": "sb3.extraction",
    "fit": "api.fit",
    "from_rules": "api.load",
    "load": "api.load",
    "replay": "api.replay",
    "report": "api.report",
    "show": "api.show",
    "simplify": "api.simplify",
    "sweep": "api.sweep",
    "train": "api.train",
    "tune": "api.tune",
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
