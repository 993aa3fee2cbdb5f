"""Scores the evidence that a row summarises other rows.

A score is in decimal digits: about -log10 of the probability that a row of data would look like this by coincidence.
Arithmetic gives most of it. A caption or an unusual cell adds some, and is never enough alone.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ppl_pfn.data.cells import Table
from ppl_pfn.data.numbers import is_missing, parse_number, parse_numbers
from ppl_pfn.numerics.arrays import Array

MAX_ROUNDING_ERROR = 0.01  # of a sum, relative
_MARKER_SAMPLE_ROWS = 30

STATISTICS: dict[str, Callable[[Array], float]] = {
    "sum": np.sum,
    "mean": np.mean,
    "median": np.median,
    "sd": lambda values: values.std(ddof=min(1, len(values) - 1)),
    "population sd": np.std,
    "variance": lambda values: values.var(ddof=min(1, len(values) - 1)),
    "min": np.min,
    "max": np.max,
    "count": len,
}
# These equal a value of the data or a small integer by construction, so a match is no evidence.
ORDER_STATISTICS = ("median", "min", "max", "count")

_TOTAL_CAPTION = (
    r"(?:grand[ _]|sub-?|zwischen)?(?:tota+l[eis]?|sum|s[ou]mm?[ae]|(?:ins)?gesamt\w*|ergebnis|итого|всего)|"
    r"razem|celkem|ukupno|toplam|yhteensä|összesen|[合总総小][计計]|합계"
)
_STATISTIC_CAPTION = (
    r"mean|average|avg|median|mittelwert|durchschnitt|moyenne|m[eé]dia|promedio|平均|"
    r"sd|std|st\.? ?dev|standard deviation|var|variance|min|minimum|max|maximum|count"
)
_CAPTION = rf"\b(?:({_TOTAL_CAPTION})|{_STATISTIC_CAPTION})\b"
_LETTER = re.compile(r"[^\W\d]")


@dataclass(frozen=True, eq=False)
class BoundTable:
    """A text file or a sheet, with what the program reads from it. All keys are column indices."""

    table: Table
    numbers: Mapping[int, Array]  # the numeric columns that the program reads, the target first; NaN if not a number
    label_indices: Collection[int]
    input_indices: Collection[int]
    target_index: int | None  # None in a query
    program_labels: Collection[str]  # that the program names, and which are therefore data
    get_decimal_mark: Callable[[], str]

    @property
    def grid(self) -> Array:
        assert self.table.grid is not None
        return self.table.grid


class Caption(NamedTuple):
    column_index: int
    text: str
    is_total: bool
    is_whole_cell: bool


class _Match(NamedTuple):
    digits: float
    profile: Array  # the block's values over the row's, by which proportional columns are recognised
    profile_tolerance: float
    is_outlier: bool


class SummaryScorer:
    def __init__(self, source: BoundTable) -> None:
        self._source, self._grid = source, source.grid
        self._cell_counts: dict[int, Counter[str]] = {}

    def find_caption(self, row: int) -> Caption | None:
        cells = self._grid[row].tolist()
        if not (_LETTER.search(text := " ".join(cells)) and re.search(_CAPTION, text.lower())):
            return None
        for index, cell in enumerate(cells):
            text = cell.strip(" :*.").lower()
            if (match := re.search(_CAPTION, text)) and cell.strip() not in self._source.program_labels:
                return Caption(index, cell, bool(match[1]), match[0] == text)
        return None

    def find_group_blocks(self, row: int, block: Array) -> list[Array]:
        """Return the subsets of `block` whose label `row` has, alone or with one more word, as in `North Total`."""
        blocks = []
        for index, cell in enumerate(self._grid[row].tolist()):
            if index not in self._source.numbers:
                labels = {cell, cell.partition(" ")[2], cell.rpartition(" ")[0]} - {""}
                blocks += [
                    block[self._grid[block, index] == label] for label in labels if self.count_cell(index, label)
                ]
        return [rows for rows in blocks if 0 < len(rows) < len(block)]

    def count_cell(self, column_index: int, cell: str) -> int:
        return self._count_cells(column_index)[cell]

    def has_target(self, row: int) -> bool:
        index = self._source.target_index
        return index is None or not is_missing(self._grid[row, index])

    def score_row(self, row: int, block: Array, statistic: str = "sum") -> float:
        """Score the hypothesis that `row` is the `statistic` of the rows `block`. It is -inf if no column agrees."""
        read = [(values[block], values[row]) for values in self._source.numbers.values() if not np.isnan(values[row])]
        read_matches = []
        for column in read:
            read_matches.append(_match_statistic(*column, statistic))
            if statistic != "sum" and not read_matches[-1]:
                return -math.inf
        if not (any(read_matches) or self.find_caption(row)):
            return -math.inf
        if not set(self._source.program_labels).isdisjoint(self._find_novel_labels(row, block)):
            return -math.inf
        unread_matches = [_match_statistic(*column, statistic) for column in self._parse_unread_columns(row, block)]
        if not (matches := [match for match in read_matches + unread_matches if match]):
            return -math.inf

        marker = self.score_markers(row, block, statistic)
        independent = _merge_proportional(matches)
        digits = sum(independent) - (0 if any(match.is_outlier for match in matches) else 2)
        if statistic != "sum" and not marker and len(independent) == 1:
            digits = 0  # a lone mean may be an imputed value
        digits = max(digits, 0.5 if any(match.profile.any() for match in matches) else 0)
        # A marked total often has a key or a ratio in some columns. An unmarked one has only sums and means.
        penalty = min(1, 0.5 * unread_matches.count(None))
        for (values, value), match in zip(read, read_matches, strict=True):
            if not (match or _match_statistic(values, value, "mean")):
                is_in_range = (values <= value).any() and (values >= value).any()
                penalty += 0.5 if marker >= 2 and is_in_range else 2
        is_query = self._source.target_index is None or not self.has_target(row)
        return digits + marker - min(penalty, 4) - (2 if is_query and marker < 2 else 0)

    def score_markers(self, row: int, block: Array, statistic: str = "sum") -> float:
        """Score the strongest sign, other than arithmetic, that `row` differs from the rows `block`."""
        source, scores, cells = self._source, [0.0], self._grid[row].tolist()
        if all(map(str.strip, cells)) and not _LETTER.search("".join(cells)):
            return 0
        if (caption := self.find_caption(row)) and caption.is_total == (statistic == "sum"):
            is_unique = self.count_cell(caption.column_index, caption.text) == 1
            is_label = caption.column_index in source.label_indices
            scores.append(2 if not (is_unique and caption.is_whole_cell) else 3 if is_label else 3.5)
        sample = self._grid[block[-_MARKER_SAMPLE_ROWS:]]
        for index, cell in enumerate(cells):
            others, is_input = sample[:, index].tolist(), index in source.input_indices
            if index == source.target_index:
                continue
            if not cell.strip():
                # The row of a query often leaves the other columns empty.
                if all(other.strip() for other in others) and (is_input or self.has_target(row)):
                    scores.append(3.5 if is_input else 2 if source.target_index is not None else 0)
            elif is_missing(cell) or not _LETTER.search(cell):
                continue
            elif not re.search(r"\d", cell) and all(re.search(r"\d", other) for other in others):
                scores.append(3.5 if is_input and index not in source.label_indices else 2)
            elif others[-1].strip() and re.search(rf"^{re.escape(others[-1])} | {re.escape(others[-1])}$", cell):
                scores.append(2)  # the group's label and another word
            elif len(set(others)) <= len(others) / 2 and self.count_cell(index, cell) == 1:
                scores.append(1)
        return max(scores)

    def _find_novel_labels(self, row: int, block: Array) -> list[str]:
        """Return the labels of `row` that no row of `block` has."""
        cells = ((index, self._grid[row, index]) for index in self._source.label_indices if self._source.program_labels)
        return [cell.strip() for index, cell in cells if cell not in self._grid[block, index]]

    def _parse_unread_columns(self, row: int, block: Array) -> list[tuple[Array, float]]:
        columns = []
        for index, cell in enumerate(self._grid[row].tolist()):
            if index in self._source.numbers or index in self._source.input_indices or not re.search(r"\d", cell):
                continue
            mark = self._source.get_decimal_mark()
            if (number := parse_number(cell, mark)) and math.isfinite(number.value):
                cells = self._grid[block, index]
                columns.append((parse_numbers(cells, "\n".join(cells.tolist()), mark).values, number.value))
        return columns

    def _count_cells(self, column_index: int) -> Counter[str]:
        if column_index not in self._cell_counts:
            self._cell_counts[column_index] = Counter(self._grid[:, column_index].tolist())
        return self._cell_counts[column_index]


def _match_statistic(values: Array, value: float, statistic: str) -> _Match | None:
    """Return None unless `value` is the `statistic` of `values`, up to the rounding of the displayed numbers."""
    values = values[~np.isnan(values)]
    if not len(values):
        return None
    magnitudes = np.abs(values)
    error, max_magnitude = abs(value - STATISTICS[statistic](values)), magnitudes.max()
    if statistic == "sum" and error > MAX_ROUNDING_ERROR * abs(value) + 1e-12 * max_magnitude:
        return None
    cell_unit, value_unit = _find_decimal_unit(values[:_MARKER_SAMPLE_ROWS]), _find_decimal_unit(np.array([value]))
    # Rounding errors have the standard deviation 0.29 units, and those of a sum add in quadrature.
    tolerance = 0.5 * value_unit + cell_unit * (0.6 * math.sqrt(len(values)) if statistic == "sum" else 0)
    if error > tolerance + 1e-11 * max_magnitude:
        return None

    unit = min(cell_unit, value_unit)
    sample = np.append(values[:_MARKER_SAMPLE_ROWS], value)
    # Multiples of 50 agree by coincidence as often as small integers do.
    step = max(unit * math.gcd(*(round(item / unit) for item in sample.tolist())), unit, 2 * error)
    is_outlier, addend_count = abs(value) > max_magnitude, np.count_nonzero(values)
    # Entries that cancel in pairs sum to zero, or to a value that other rows have, by no coincidence.
    is_ordinary = abs(value) <= 1e-9 * max_magnitude or (values == value).any()
    if statistic in ORDER_STATISTICS or addend_count < 2 or is_ordinary:
        digits = 0.0
    elif is_outlier:  # the chance of a new maximum, of its size under a Pareto tail, and of this very value
        is_sorted = len(values) > 3 and (np.diff(magnitudes) >= 0).all() and np.ptp(magnitudes) > 0
        rank_odds = 1 if is_sorted else addend_count + 1
        digits = math.log10(rank_odds * abs(value) / max_magnitude * abs(value) / step)
    else:
        spread = np.median(np.abs(values - np.median(values)))  # which a few huge values do not inflate
        digits = math.log10(max(1, 3.7 * spread / step))
    if len(values) < _MARKER_SAMPLE_ROWS and np.ptp(np.diff(sample)) <= 2 * unit < abs(sample[1] - sample[0]) + unit:
        digits = min(digits, 1)  # an evenly spaced sequence, such as 1/3, 2/3, 1
    scale = abs(value) or 1
    return _Match(digits, sample[:-1] / scale, 2 * unit / scale if scale > 100 * unit else 0, is_outlier)


def _find_decimal_unit(values: Array) -> float:
    """Return the value of the last displayed digit: at most 1, and at least the 12th significant digit."""
    magnitude = np.abs(values).max()
    decimals = np.arange(max(1, min(300, 12 - math.floor(math.log10(magnitude or 1)))))
    scaled = values * 10.0 ** decimals[:, None]
    is_whole = (np.abs(scaled - scaled.round()) <= 1e-14 * np.abs(scaled)).all(axis=1)
    return max(10.0 ** -float(decimals[is_whole.argmax() if is_whole.any() else -1]), 1e-12 * magnitude)


def _merge_proportional(matches: list[_Match]) -> list[float]:
    """Return the digits of each independent match. A quantity and its price agree by one coincidence, not two."""
    independent: list[_Match] = []
    for match in sorted(matches, key=lambda match: match.digits):
        if not any(
            len(other.profile) == len(match.profile)
            and np.abs(other.profile - match.profile).max() <= other.profile_tolerance + match.profile_tolerance + 1e-9
            for other in independent
        ):
            independent.append(match)
    return [match.digits for match in independent]
