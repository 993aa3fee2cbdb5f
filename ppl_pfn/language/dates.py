"""Dates as numbers: days since the start of 1970, in UTC."""

import re
from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_FIRST = re.compile(r"(\d{4})([-/])(\d\d?)(?:\2(\d\d?)([ T].*)?)?")
_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.]\d\d(?:\d\d)?(?:[ T].*)?")


def parse_epoch_days(text: str) -> float:
    """Reads ISO 8601. A month stands for its first day. The ValueError says what is wrong with any other text."""
    text = text.strip()
    if match := _YEAR_FIRST.fullmatch(text):
        year, _, month, day, time = match.groups()
        text = f"{year}-{month:0>2}-{day or 1:0>2}{time or ''}"
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        ambiguous = _YEAR_LAST.fullmatch(text)
        if ambiguous and max(map(int, ambiguous.groups())) <= 12:
            raise ValueError("is ambiguous: the day or the month could come first") from None
        raise ValueError("is not a valid date with the year first") from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) / timedelta(days=1)
