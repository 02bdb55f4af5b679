"""Anything that acts, from what a user names to a controller."""
