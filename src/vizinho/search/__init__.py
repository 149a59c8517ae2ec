"""Exact nearest-neighbour search on arrays. The docstring of `engine` describes the algorithm."""
