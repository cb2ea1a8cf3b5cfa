"""From a list of layers to a graph of values, a parameter map and programs."""
