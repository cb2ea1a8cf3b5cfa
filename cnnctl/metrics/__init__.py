"""Scoring a model on data, with no side effects."""
