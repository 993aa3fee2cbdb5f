"""Parses cells as numbers, given the decimal mark."""

import contextlib
import functools
import math
import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ppl_pfn.data.cells import ParsedColumn
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.utils.wording import quote

MARK_NAMES = {".": "point", ",": "comma"}
OTHER_MARK = {".": ",", ",": "."}

_DASHES = {"-", "--", "\u2013", "\u2014"}
_MISSING_WORDS = {"na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null", "none", "nil", "missing"}
_MISSING = {"", ".", "?", "\\n"} | _DASHES | _MISSING_WORDS
_BOOLEAN_WORDS = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}
_BOOLEAN_LETTERS = {"t": 1.0, "f": 0.0, "y": 1.0, "n": 0.0}
# Typeset and full-width signs, and the spaces and apostrophe that group digits.
_TYPOGRAPHY = str.maketrans("\u2212\u2013\uff0d\uff0e\uff0c\uff05\u00a0\u202f\u2009\u2019", "---.,%   '")

_CURRENCY = r"[A-Z]{0,2}[$£¥€₹₩₽₺₪₫฿₱₦₴￥]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|kr|zł|Kč"
PREFIX_PATTERN = rf"(?:[-+( ]|{_CURRENCY})*+"
SUFFIX_PATTERN = rf"(?:[-) %]|{_CURRENCY})*+"
# What may surround the digits once the spaces and the unit are removed, and the sign that it gives.
_SIGNS = {("", ""): 1, ("+", ""): 1, ("-", ""): -1, ("", "-"): -1, ("(", ")"): -1}


class Number(NamedTuple):
    value: float
    unit: str = ""  # "%" or a currency


def build_digits_pattern(mark: str) -> str:
    """Return the pattern of an unsigned number, with its digits grouped in the Western or the Indian way."""
    other = OTHER_MARK[mark]
    grouped = rf"[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+|[1-9]\d?(?:[{other}]\d\d)+[{other}]\d{{3}}"
    return rf"(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"


def normalize_typography(text: str) -> str:
    return text if text.isascii() else text.translate(_TYPOGRAPHY)


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def parse_number(cell: str, mark: str) -> Number | None:
    """Return NaN for a missing value, and None for a cell that is not a number."""
    cell = normalize_typography(cell).strip()
    if match := _compile_number_matcher(mark)(cell):
        prefix, digits, suffix = match.groups()
        digits = digits.replace(OTHER_MARK[mark], "").replace(" ", "").replace("'", "").replace(",", ".")
        if (affixes := _parse_affixes(prefix, suffix)) is None:
            return None
        sign, unit = affixes
        # Shifting the exponent rounds once, so that 7% equals 0.07.
        mantissa, _, exponent = digits.lower().partition("e")
        return Number(sign * float(f"{mantissa}e{int(exponent[:9] or 0) - 2}" if unit == "%" else digits), unit)
    if is_missing(cell):
        return Number(math.nan)
    # An accounting format shows zero as a currency sign and a dash.
    return Number(0.0) if re.fullmatch(rf"(?:{_CURRENCY}) *-|- *(?:{_CURRENCY})", cell) else None


def parse_numbers(cells: Array, text: str, mark: str, is_binary: bool = False) -> ParsedColumn:
    """`text` is `cells` joined by newlines. `is_binary` says that the program expects 0 or 1."""
    if "_" not in text and OTHER_MARK[mark] not in text:  # Python would read 2024_01 as a number
        plain = (text if mark == "." else text.replace(",", ".")).split("\n")
        with contextlib.suppress(ValueError):
            has_empty_cells = "\n\n" in text or "" in (plain[:1] + plain[-1:])
            values = np.array([cell or "nan" for cell in plain] if has_empty_cells else plain, dtype=np.float64)
            if len(values) == len(cells):
                return reject_infinite(values)

    counts = Counter(cells.tolist())
    numbers = {cell: parse_number(cell, mark) for cell in counts}
    problems = _convert_boolean_words(numbers, counts, is_binary) | _find_unit_conflicts(numbers, counts)
    by_cell = {
        cell: math.inf if number is None or cell in problems else number.value for cell, number in numbers.items()
    }
    values = np.array([by_cell[cell] for cell in cells], dtype=np.float64)
    is_invalid = np.isinf(values)
    return ParsedColumn(
        np.where(is_invalid, np.nan, values),
        is_invalid if is_invalid.any() else None,
        lambda cell: f"{quote(cell.strip())} {problems.get(cell) or _describe_invalid_number(cell, mark, is_binary)}",
        is_percentage=any(number and number.unit == "%" for cell, number in numbers.items() if cell not in problems),
    )


def reject_infinite(values: Array) -> ParsedColumn:
    if not (is_infinite := np.isinf(values)).any():
        return ParsedColumn(values)
    finite = np.where(is_infinite, np.nan, values)
    return ParsedColumn(finite, is_infinite, lambda cell: f"{quote(cell)} is not a finite number.")


@functools.cache
def _compile_number_matcher(mark: str) -> Callable[[str], re.Match[str] | None]:
    return re.compile(f"({PREFIX_PATTERN})({build_digits_pattern(mark)})({SUFFIX_PATTERN})").fullmatch


@functools.lru_cache
def _parse_affixes(prefix: str, suffix: str) -> tuple[int, str] | None:
    """Return the sign and the unit."""
    if not (prefix or suffix):
        return 1, ""
    unit_pattern = f"%|{_CURRENCY}"
    units = re.findall(unit_pattern, f"{prefix} {suffix}")
    before, after = (re.sub(f" |{unit_pattern}", "", affix) for affix in (prefix, suffix))
    sign = _SIGNS.get((before, after))
    return None if sign is None or len(units) > 1 else (sign, "".join(units))


def _convert_boolean_words(numbers: dict[str, Number | None], counts: Counter[str], is_binary: bool) -> dict[str, str]:
    """Update `numbers`, and return the problems of other cells. Among mostly other numbers, "no" is not a zero."""
    vocabulary = _BOOLEAN_WORDS | _BOOLEAN_LETTERS if is_binary else _BOOLEAN_WORDS
    words = [cell for cell, number in numbers.items() if number is None and cell.strip().lower() in vocabulary]
    if not words:
        return {}
    others = [cell for cell, number in numbers.items() if number and abs(number.value) > 0 and number.value != 1]
    if not is_binary and sum(counts[cell] for cell in others) >= sum(counts[cell] for cell in words):
        return {}
    numbers.update((cell, Number(vocabulary[cell.strip().lower()])) for cell in words)
    return {} if is_binary else dict.fromkeys(others, f"is not 0 or 1, in a column of words like {quote(words[0])}.")


def _find_unit_conflicts(numbers: dict[str, Number | None], counts: Counter[str]) -> dict[str, str]:
    """Find the cells whose unit is not the column's. Zero needs none, and an amount may omit its currency."""
    units = {cell: number.unit for cell, number in numbers.items() if number and abs(number.value) > 0}
    if "%" not in units.values():
        units = {cell: unit for cell, unit in units.items() if unit}
    unit_counts = Counter[str]()
    for cell, unit in units.items():
        unit_counts[unit] += counts[cell]
    if len(unit_counts) < 2:
        return {}
    [(modal_unit, _)] = unit_counts.most_common(1)
    example = next(cell for cell, unit in units.items() if unit == modal_unit).strip()
    problem = f"is ambiguous beside {quote(example)}. Write every value of the column in the same unit."
    return {cell: problem for cell, unit in units.items() if unit != modal_unit}


def _describe_invalid_number(cell: str, mark: str, is_binary: bool) -> str:
    if parse_number(cell, mark) or cell.strip().lower().lstrip("+-") in ("inf", "infinity"):
        return "is not a finite number."
    if parse_number(cell, OTHER_MARK[mark]):
        return f"does not fit the rest of the column, which has a decimal {MARK_NAMES[mark]}."
    if is_binary:
        return "is not 0 or 1. Write 0 and 1, false and true, or no and yes."
    if cell.startswith("=") and len(cell) > 1:
        return "is a formula. Export the values that it gives."
    if re.search(r"\d", cell) and not cell.startswith("#"):
        return "is not a plain number, such as -1234.5. Remove units; a date needs `: date`."
    return "is not a number."
