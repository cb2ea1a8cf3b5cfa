"""Keeping what a model has learnt from out of its scores."""
