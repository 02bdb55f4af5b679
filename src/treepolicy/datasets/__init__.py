"""Logged decisions: from a CSV file as people save it to samples that a learner takes."""
