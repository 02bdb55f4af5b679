"""What a policy provably does, and what it is required to do."""
