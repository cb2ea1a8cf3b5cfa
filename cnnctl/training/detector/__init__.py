"""Fitting the out-of-distribution detector of a trained model."""
