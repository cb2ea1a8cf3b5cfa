"""Readers for the known ways to arrange a folder of pictures. `registry.py` lists them."""
