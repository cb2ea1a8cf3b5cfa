"""Delimited text: how it is written, what its columns are for, and their encoding."""
