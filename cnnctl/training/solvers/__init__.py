"""Solvers: the ways in which a network's weights are found."""
