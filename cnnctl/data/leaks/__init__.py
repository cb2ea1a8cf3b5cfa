"""Finding the copies and groups of samples, so that no score counts what a model was trained on."""
