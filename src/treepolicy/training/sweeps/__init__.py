"""Many runs: planning them, running them here or on a cluster, and summarising them."""
