"""Evaluation of the graph."""
