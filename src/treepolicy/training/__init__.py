"""A run: its recipe, its folder, and the pipeline from learning to the test."""
