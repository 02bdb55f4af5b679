"""From what a user names as ENV to a task: the environment with its named schema."""
