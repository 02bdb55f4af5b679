"""scikit-learn estimators over the learners. After `fit`, `graph_` is a `TreePolicy`."""

from treepolicy.estimators.dtsemnet import DTSemNetClassifier, DTSemNetRegressor
from treepolicy.estimators.em import EMTreeClassifier, EMTreeRegressor
from treepolicy.estimators.tnt import TnTClassifier, TnTRegressor

__all__ = [
    "DTSemNetClassifier",
    "DTSemNetRegressor",
    "EMTreeClassifier",
    "EMTreeRegressor",
    "TnTClassifier",
    "TnTRegressor",
]
