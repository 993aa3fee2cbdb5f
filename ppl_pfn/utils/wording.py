"""Users' texts, lists and counts, as messages show them."""

from collections.abc import Sequence


def quote(text: str) -> str:
    """A user's text for a message: short, and with control characters escaped."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def format_list(items: Sequence[object], max_count: int = 8) -> str:
    shown = ", ".join(quote(item) if isinstance(item, str) else str(item) for item in items[:max_count])
    return shown if len(items) <= max_count else f"{shown} and {len(items) - max_count:,} more"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
