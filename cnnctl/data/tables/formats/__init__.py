"""A reader for each table format. All yield the same `Block`s of rows, so later code is shared."""
