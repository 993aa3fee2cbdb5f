"""From particles to predictive distributions."""
