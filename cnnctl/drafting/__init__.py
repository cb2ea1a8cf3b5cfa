"""The `init` command's work: writing a config for the user's data, helped by trial trainings."""
