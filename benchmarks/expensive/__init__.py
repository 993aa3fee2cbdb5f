"""Ordinary models that are expensive to sample, beside NumPyro's NUTS."""
