import pytest

import ppl_pfn
from ppl_pfn.utils.resources import get_resource_directory


@pytest.fixture(scope="session")
def example():
    """Fits an example program to its own data, or to other data."""

    def example(name, data=None):
        directory = get_resource_directory("programs") / name
        return ppl_pfn.load(directory / "model.ppl").fit(directory / "data.csv" if data is None else data)

    return example
