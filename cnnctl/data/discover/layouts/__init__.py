"""The layouts, one in each module. `registry.py` lists them."""
