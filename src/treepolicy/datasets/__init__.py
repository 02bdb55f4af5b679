"""Logged decisions: from a file as people save it to samples that a learner takes."""
