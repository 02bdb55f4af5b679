"""What a policy must keep to: reading it, limits with their evidence, and scenarios."""
