"""A reader for each format. All give the same blocks of text, so every rule is written once."""
