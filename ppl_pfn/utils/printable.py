"""Makes users' text safe to show."""

import re

# Control characters but the newline, those that reorder a line, and the undecodable bytes of a file's name.
_UNSAFE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def make_printable(text: str) -> str:
    """Spells out, as `\\x1b`, each character that a terminal would obey."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)
