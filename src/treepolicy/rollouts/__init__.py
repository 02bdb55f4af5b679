"""Plays episodes, compares their results, and summarises them."""
