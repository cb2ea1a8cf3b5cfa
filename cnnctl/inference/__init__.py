"""A trained network: its file, and prediction with it."""
