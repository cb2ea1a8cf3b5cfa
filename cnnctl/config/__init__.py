"""The whole config: from a file and `--set` values to a `Config`, or to one clear message."""
