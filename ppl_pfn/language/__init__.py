"""Text to a checked Program; each distribution and function is defined once."""
