"""Discovery: finding out how a folder of pictures is arranged, and accounting for every file.

A `Layout` turns a `Listing` of files into a `Manifest`, which has a row for each sample.
"""
