"""A reader for each format. All yield the same blocks, so every rule is written once."""
