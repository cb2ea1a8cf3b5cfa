"""The training, validation and test splits, and how samples are assigned to them."""
