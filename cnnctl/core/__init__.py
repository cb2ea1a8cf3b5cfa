"""Holds what every other folder shares, such as errors, randomness and atomic writes."""
