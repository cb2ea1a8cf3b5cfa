"""Whole commands and Python calls, each beside what a user would run instead."""
