"""Distillation: a teacher labels the states that a tree visits, and the tree is refitted."""
