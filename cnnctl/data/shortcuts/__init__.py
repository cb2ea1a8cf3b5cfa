"""Finding shortcuts: features that predict the target in the training data but not on new data."""
