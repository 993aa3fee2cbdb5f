"""A Program as a NumPyro model. Needs the extra `reference`."""
