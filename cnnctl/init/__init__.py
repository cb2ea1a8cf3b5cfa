"""Drafting a config from the user's data, and running the trials of a task's recipe."""
