from treepolicy.rollouts.executor import _connect as connect  # noqa: F401
