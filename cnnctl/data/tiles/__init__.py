"""Pictures of any size, cut into tiles of the size of a network's input."""
