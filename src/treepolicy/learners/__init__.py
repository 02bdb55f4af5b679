"""Arrays in, graph out. No learner knows of an environment."""
