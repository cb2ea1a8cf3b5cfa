"""Reads a config from a file and `--set` values, and explains its faults."""
