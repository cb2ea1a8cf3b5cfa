"""Labelling pictures on a local page, with suggestions that are learnt between two clicks."""
