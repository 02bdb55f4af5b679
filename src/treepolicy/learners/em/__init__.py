"""The EM tree (Hehn and Hamprecht, 2017): trained soft, and annealed until it is hard."""

from treepolicy.learners.em.fitted import EMTree
from treepolicy.learners.em.fitting import fit_em, fit_em_tree
from treepolicy.learners.em.settings import EMSettings

__all__ = ["EMSettings", "EMTree", "fit_em", "fit_em_tree"]
