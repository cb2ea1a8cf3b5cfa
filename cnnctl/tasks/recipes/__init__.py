"""Recipes: how `init` chooses a network and its training. These are the ones that tasks share."""
