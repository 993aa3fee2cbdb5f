"""Time and accuracy beside NumPyro and nutpie. Run `python -m benchmarks.speed --help`."""
