"""Describes a step as a list of primitives on buffers, independently of any back end."""
