"""Algorithms that draw weighted particles from a target."""
