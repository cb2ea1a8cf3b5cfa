"""A run: its set-up, its folder, its checkpoints and resuming."""
