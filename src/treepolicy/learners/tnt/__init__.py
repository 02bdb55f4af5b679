"""Tree in Tree decision graphs (Zhu and Shoaran, NeurIPS 2021, arXiv 2110.00392)."""

from typing import TYPE_CHECKING, Any

from treepolicy.learners.tnt.settings import TnTSettings

if TYPE_CHECKING:
    from treepolicy.learners.tnt.fitting import fit_tnt

__all__ = ["TnTSettings", "fit_tnt"]


def __getattr__(name: str) -> Any:
    """Recipes read the settings, and should not wait for numba."""
    if name != "fit_tnt":
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    from treepolicy.learners.tnt.fitting import fit_tnt

    return fit_tnt
