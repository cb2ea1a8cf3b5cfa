"""Finding what is wrong with a data set, before any training."""
