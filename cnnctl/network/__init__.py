"""Turns a list of layers into a graph of values, a parameter map and programs."""
