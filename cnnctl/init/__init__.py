"""From what `data` has found to a config."""
