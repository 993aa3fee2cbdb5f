"""Optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from ppl_pfn.errors import MissingExtraError


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Wraps the imports of a feature, so that a missing package is answered with its install command."""
    try:
        yield
    except ModuleNotFoundError as missing:
        raise MissingExtraError(
            f'{feature} needs {missing.name}. In a checkout of ppl-pfn, run: pip install ".[{extra}]"'
        ) from None
