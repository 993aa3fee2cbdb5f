"""Benchmarks, which run from a clone and are never tests."""
