"""Markov kernels that leave a tempered posterior invariant."""
