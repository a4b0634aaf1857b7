"""A graph as data: what was added to it, its faults, and its diagram."""
