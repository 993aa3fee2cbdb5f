"""Finds the files that ship with the package."""

from pathlib import Path


def get_resource_directory(name: str) -> Path:
    """`grammar` or `programs`: inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / name if (package / name).is_dir() else package.parent / name
