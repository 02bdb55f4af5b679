"""What a policy must keep to: claims with their guards, limits, and scenarios."""
