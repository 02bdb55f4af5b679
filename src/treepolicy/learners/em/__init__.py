"""The EM tree (Hehn and Hamprecht, 2017): trained soft, annealed until it is hard."""

from treepolicy.learners.em.fitting import fit_em
from treepolicy.learners.em.settings import EMSettings

__all__ = ["EMSettings", "fit_em"]
