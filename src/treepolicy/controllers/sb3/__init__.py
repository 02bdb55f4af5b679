"""Reads Stable-Baselines3 agents, without running the code in their files."""
