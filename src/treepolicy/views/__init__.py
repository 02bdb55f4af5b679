"""What people look at: plots, the replay page and the report."""
