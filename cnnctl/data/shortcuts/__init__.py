"""Shortcuts: what predicts the target in the training data but will not on new data."""
