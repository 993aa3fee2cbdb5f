"""Reads a column of cells as dates. The whole column determines the order of day, month and year."""

import functools
import math
import re
from collections.abc import Callable, Collection
from datetime import date, datetime

import numpy as np

from ppl_pfn.data.cells import ParsedColumn, Table
from ppl_pfn.data.frames import format_cell
from ppl_pfn.data.numbers import is_missing
from ppl_pfn.data.source import DATE_ORDERS
from ppl_pfn.language.dates import parse_epoch_days
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.utils.wording import quote

SECONDS_PER_DAY = 86_400

_ISO_DATE = r"\d{4}(?:[-/]\d\d?(?:[-/]\d\d?(?:[ T][\d:.,+\-Z ]*)?)?|-?W\d\d.*|\d{4}(?:[ T]\d.*)?)"
_NUMERIC_DATE = r"(?:[A-Za-z]+,? )?(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)"
_TIME = r"(?i)(?:^|,? +(?:at )?|T)(\d\d?(?::\d\d.*| ?[ap]\.?m\b.*))$"
_COMPACT_FORMATS = {10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by digit count
# By digit count: the Unix times from 1973 to 2286 in seconds, milliseconds, microseconds and nanoseconds.
_UNIX_TICKS_PER_SECOND = {9 + 3 * power + extra: 1000**power for power in range(4) for extra in (0, 1)}
_REMEDY = "Write dates as 2024-01-31 or 2024-01-31 14:30."


def read_dates(
    table: Table, column_index: int, get_fallback_order: Callable[[], str | None], allows_times: bool
) -> ParsedColumn:
    """Return days since 1970. `get_fallback_order` is called if the column does not determine its order.

    With `allows_times`, a column of only times of day is read as fractions of a day.
    """
    cells = _format_column(table, column_index)
    distinct = [cell for cell in dict.fromkeys(cells) if not is_missing(cell)]
    other_cells = [cell for cell in distinct if not re.fullmatch(_ISO_DATE, cell)]
    orders = _find_possible_orders(other_cells)
    if table.file and table.file.date_order:
        orders = [table.file.date_order]
    elif (
        len(orders) > 1
        and any(re.match(_NUMERIC_DATE, cell) for cell in other_cells)
        and (fallback_order := get_fallback_order()) in orders
    ):
        orders = [fallback_order]
    has_only_times = allows_times and all(re.match(_TIME, cell) for cell in distinct)
    parser = _DateParser(orders, other_cells, has_only_times=has_only_times)

    days, problems, non_iso = {}, {}, set(other_cells)
    for cell in distinct:
        try:
            days[cell] = parser.parse_cell(cell) if cell in non_iso else parse_epoch_days(cell)
        except (ValueError, OverflowError) as cause:
            problems[cell] = str(cause) if isinstance(cause, _DateError) else f"is not a valid date. {_REMEDY}"
    examples = [cell for cell in other_cells if cell in days][:1]
    return ParsedColumn(
        np.array([days.get(cell, math.nan) for cell in cells], dtype=np.float64),
        np.array([cell in problems for cell in cells]) if problems else None,
        lambda cell: f"{quote(cell.strip())} {problems[cell.strip()]}",
        tuple(
            f"{table.describe_column(column_index)}: read {quote(cell)} as {write_dates(np.array([days[cell]]))[0]}."
            for cell in examples
        ),
    )


def find_date_order(table: Table, column_indices: Collection[int]) -> str | None:
    """Return the one order that the columns prove, if there is one."""
    if table.file and table.file.date_order:
        return table.file.date_order
    possible_orders = [_find_possible_orders(set(_format_column(table, index))) for index in column_indices]
    proven_orders = {orders[0] for orders in possible_orders if len(orders) == 1}
    return proven_orders.pop() if len(proven_orders) == 1 else None


def write_dates(days: Array) -> Array:
    """Return ISO text, with the time of day only if some row has one."""
    moments = np.rint(days * SECONDS_PER_DAY).astype("datetime64[s]")
    return np.datetime_as_string(moments, unit="D" if (days == np.floor(days)).all() else "s")


class _DateError(ValueError):
    """Its message follows the quoted cell."""


class _DateParser:
    """Parses dates and times of day apart, and caches both: a column has few of each, and dateutil is slow."""

    def __init__(self, orders: list[str], cells: list[str], *, has_only_times: bool) -> None:
        self._orders, self._has_only_times = orders, has_only_times
        self._parse_day = functools.cache(self._parse_uncached_day)
        self._parse_time = functools.cache(_parse_time_of_day)
        self._is_compact = all(_parse_compact(cell) for cell in cells if cell.isdecimal())

    def parse_cell(self, cell: str) -> float:
        if re.fullmatch(r"\d+(?:\.\d+)?", cell):
            return self._parse_digits(cell.removesuffix(".0"))
        time = re.search(_TIME, cell)
        if time and re.search(r" \d{4}$", time[1]):  # the year comes last, as in Wed Jan 31 14:30:00 2024
            return self.parse_cell(f"{cell[: time.start()]} {cell[-4:]} {time[1][:-5]}")
        day_text = cell[: time.start()] if time else cell
        if not day_text and not self._has_only_times:
            raise _DateError(f"is a time with no date. {_REMEDY}")
        day = self._parse_day(day_text) if day_text else date(1970, 1, 1)
        return parse_epoch_days(f"{day}T{self._parse_time(time[1])}" if time else str(day))

    def _parse_digits(self, cell: str) -> float:
        if len(cell) == 8 and cell.isdecimal():
            return parse_epoch_days(cell)
        if self._is_compact and (moment := _parse_compact(cell)):
            if len(cell) == 10:
                raise _DateError(f"is ambiguous: it could be Unix seconds or {moment:%Y-%m-%d %H:%M}. {_REMEDY}")
            return parse_epoch_days(moment.isoformat())
        if ticks_per_second := _UNIX_TICKS_PER_SECOND.get(len(cell.partition(".")[0])):
            return float(cell) / ticks_per_second / SECONDS_PER_DAY
        raise _DateError(f"is a number, not a date. In a spreadsheet, give the column a date format. {_REMEDY}")

    def _parse_uncached_day(self, text: str) -> date:
        if match := re.fullmatch(_NUMERIC_DATE, text):
            days = {day for order in self._orders if (day := _parse_numeric_date(match, order))}
            if len(days) > 1:
                raise _DateError(
                    f"is ambiguous: it could be {' or '.join(sorted(map(str, days)))}, and no other date shows the "
                    f"order. Give --date-order (in Python, DataFile(path, date_order=...)). {_REMEDY}"
                )
            if not days:
                raise _DateError(f"is not a valid date in the column's order, {' or '.join(self._orders)}. {_REMEDY}")
            return days.pop()
        if match := re.fullmatch(r"(\d{4})\D ?(\d\d?)\D ?(\d\d?)\D?", text):
            return date(*map(int, match.groups()))
        if not re.search(r"[A-Za-z]{3}|^\d\d?[-/.]\d{4}$", text):
            raise ValueError(text)
        from dateutil import parser

        # A missing year or month takes the default's, so the two results differ. A missing day is the first.
        first, second = (parser.parse(text, default=datetime(*default, 1)) for default in ((2000, 1), (2004, 3)))
        if first != second:
            raise _DateError(f"has no year or no month. {_REMEDY}")
        return first.date()


def _format_column(table: Table, column_index: int) -> list[str]:
    return [format_cell(value).strip() for value in table.get_column(column_index).tolist()]


def _find_possible_orders(cells: Collection[str]) -> list[str]:
    """Return the orders under which the most of the all-numeric dates are valid."""
    match_date = re.compile(_NUMERIC_DATE).match
    matches = list({match[0]: match for cell in cells if (match := match_date(cell))}.values())
    # 24/01/31 could have its year first. It does not if a field is unpadded, or the last varies less than the first.
    may_start_with_year = all(len(match[1]) == len(match[3]) == len(match[4]) == 2 for match in matches) and (
        len({match[4] for match in matches}) >= len({match[1] for match in matches})
    )
    orders = [order for order in DATE_ORDERS if order != "ymd" or may_start_with_year]
    valid_counts = {order: sum(bool(_parse_numeric_date(match, order)) for match in matches) for order in orders}
    return [order for order in orders if valid_counts[order] == max(valid_counts.values())]


def _parse_numeric_date(match: re.Match[str], order: str) -> date | None:
    fields = dict(zip(order, match.group(1, 3, 4), strict=True))
    try:
        return date.strptime("{y} {m} {d}".format(**fields), "%Y %m %d" if len(fields["y"]) == 4 else "%y %m %d")
    except ValueError:
        return None


def _parse_compact(cell: str) -> datetime | None:
    try:
        return datetime.strptime(cell, _COMPACT_FORMATS[len(cell)]) if cell.startswith(("19", "20")) else None
    except KeyError, ValueError:
        return None


def _parse_time_of_day(text: str) -> str:
    """Return the time in ISO 8601, with its offset from UTC if it has one."""
    from dateutil import parser

    def get_offset(name: str | None, offset: int | None) -> int | None:
        if name and offset is None:  # CST and IST each name several zones
            raise _DateError(f"has the ambiguous time zone {quote(name)}. Write an offset from UTC, such as -05:00.")
        return offset

    # dateutil reads GMT+2 with the sign of POSIX, as two hours behind UTC.
    return parser.parse(re.sub(r"(?:GMT|UTC)(?=[-+])", "", text), tzinfos=get_offset).timetz().isoformat()
