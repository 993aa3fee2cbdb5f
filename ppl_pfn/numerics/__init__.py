"""Array code that knows no program."""
