"""The densities that samplers call."""
