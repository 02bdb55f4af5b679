"""Tree in Tree decision graphs (Zhu and Shoaran, NeurIPS 2021, arXiv 2110.00392)."""

from treepolicy.learners.tnt.fitting import fit_tnt
from treepolicy.learners.tnt.settings import TnTSettings

__all__ = ["TnTSettings", "fit_tnt"]
