"""A policy in; a picture, text or code out."""
