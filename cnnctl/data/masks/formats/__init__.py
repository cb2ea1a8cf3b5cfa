"""The readers of annotation files, one for each labelling tool. Each yields `Mask` objects."""
