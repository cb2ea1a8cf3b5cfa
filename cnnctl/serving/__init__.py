"""Answering over HTTP. What computes the answers is handed in from `commands/`."""
