"""Bounding boxes, and the files that labelling tools save them in."""
