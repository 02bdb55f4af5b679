"""The public verbs: a module for each, with its result type."""
