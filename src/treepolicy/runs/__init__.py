"""The verbs: from a recipe, a policy or a data file to results on disk."""
