"""Moved to `spaces`."""

from treepolicy.environments.spaces import Space as Space
