"""Filters and smoothers of hidden states. Matrices have the axes (i, j, particle[, row]); a vector has j = 1."""
