"""scikit-learn estimators over the learners."""
