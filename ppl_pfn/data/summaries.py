"""Finds the rows of a text file or a sheet that summarise others: subtotals, totals, and final statistics."""

import itertools
import re
from collections.abc import Iterator

import numpy as np

from ppl_pfn.data.summary_evidence import MAX_ROUNDING_ERROR, STATISTICS, BoundTable, Caption, SummaryScorer
from ppl_pfn.errors import DataError
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.utils.wording import quote

# Thresholds on the scores of `SummaryScorer`. A row needs more where totals are rare, and less beside other totals.
MIN_FOOTER_SCORE = 4.0
MIN_INTERIOR_SCORE = 5.5
MIN_SUPPORTED_SCORE = 2.0
MIN_AMBIGUOUS_SCORE = 2.5

MAX_FOOTER_ROWS = 10
_SCREENED_COLUMN_COUNT = 2
_MAX_CANDIDATES = 50  # for each block
_MAX_NESTING_DEPTH = 4
_ANCHOR_STATISTICS = ("sum", "mean", "median", "sd", "population sd")  # "Max" and "Min" are also names
_RANGE_FORMULA = r"=.*?\w\((?:\d+[,;] ?)?\$?([A-Z])\$?\d+:\$?\1\$?\d+\).*"
_REMEDY = "If it is a total, delete it or start it with '# '. If it is data, give --keep-totals."


def find_summary_rows(source: BoundTable) -> tuple[list[int], list[str]]:
    """Return the indices of the summary rows, and notices. Raise DataError if the last row is ambiguous."""
    if len(source.table) < 3:
        return [], []
    search = _SummarySearch(source)
    with np.errstate(all="ignore"):
        search.mark_formula_rows()
        search.mark_subtotals()
        notices = search.mark_footer()
    if source.grid.shape[1] == 1:  # an empty line above a total is no query
        search.is_summary[:-1] |= search.is_summary[1:] & (source.grid[:-1, 0] == "")
    return np.flatnonzero(search.is_summary).tolist(), notices


class _SummarySearch:
    def __init__(self, source: BoundTable) -> None:
        self._source, self._scorer = source, SummaryScorer(source)
        self.is_summary = np.zeros(len(source.table), dtype=bool)
        # Running sums of a few columns select the candidates, so that a clean file costs next to nothing.
        columns = list(source.numbers.values())[:_SCREENED_COLUMN_COUNT] or [np.zeros(len(source.table))]
        self._values = np.nan_to_num(np.array(columns), copy=False)  # (column, row)
        target = source.numbers.get(-1 if source.target_index is None else source.target_index)
        is_unobserved = np.zeros_like(self.is_summary) if target is None else np.isnan(target)
        self._unobserved_rows = np.flatnonzero(is_unobserved)
        self._observed_tail: list[int] = np.flatnonzero(~is_unobserved)[-MAX_FOOTER_ROWS:].tolist()

    def mark_formula_rows(self) -> None:
        """Mark the rows with a formula over a range of its own column, such as =SUM(B2:B9), in any language."""
        for index, values in self._source.numbers.items():
            if not len(rows := np.isnan(values).nonzero()[0]):
                continue
            for row, cell in zip(rows, self._source.grid[rows, index].tolist(), strict=True):
                if cell.startswith("=") and (match := re.fullmatch(_RANGE_FORMULA, cell)):
                    self.is_summary[row] |= ord(match[1]) - ord("A") == index

    def mark_subtotals(self) -> None:
        """Mark the totals that follow their rows, else those that precede them, and a grand total in the first row."""
        rows = np.flatnonzero(~self.is_summary)
        end = self._observed_tail[-1] + 1 if self._observed_tail else 0
        for order in rows, rows[rows < end][::-1]:
            # A grand total at the other end is no part of the first block. With the subtotals, it is a third of all.
            sums = self._values[:, order].sum(axis=1)
            if len(order) > 3 and _is_near(3 * self._values[:, order[0]], sums)[sums != 0].any():
                self._mark_chain(order[1:])
            if not self.is_summary[rows].any():
                self._mark_chain(order)
            if self.is_summary[rows].any():
                break
        block = np.flatnonzero(~self.is_summary[1:]) + 1
        if len(block) > 1 and _is_near(self._values[:, 0], self._values[:, block].sum(axis=1)).any():
            min_score = MIN_FOOTER_SCORE if self._scorer.find_caption(0) else MIN_INTERIOR_SCORE
            self.is_summary[0] |= self._scorer.score_row(0, block) >= min_score

    def mark_footer(self) -> list[str]:
        """Mark the final rows that are statistics of the data above them. Return notices of captions that are not."""
        row_count, scorer = len(self.is_summary), self._scorer
        start = max(0, row_count - MAX_FOOTER_ROWS)
        while start > 0 and not self.is_summary[start] and scorer.find_caption(start):  # a total for each group
            start -= 1
        tail = sorted({*self._observed_tail, *range(start, row_count)} - {0, 1})
        candidates = self._screen_footer(tail)
        notices: list[str] = []
        unanchored: list[int] = []
        for row in tail:
            follows_summary = self.is_summary[row - 1] or row - 1 in unanchored
            caption = scorer.find_caption(row)
            if self.is_summary[row] or not (caption or follows_summary or row in candidates):
                continue
            unanchored = unanchored if row - 1 in unanchored else []
            block = np.setdiff1d(np.flatnonzero(~self.is_summary[:row]), unanchored, assume_unique=True)
            if len(block) < 2:
                continue
            # A query may have been inserted after the summary was computed.
            observed = np.setdiff1d(block, self._unobserved_rows, assume_unique=True)
            blocks = [block, observed] if 1 < len(observed) < len(block) else [block]
            blocks += scorer.find_group_blocks(row, block) if caption else []
            statistics = STATISTICS if caption or follows_summary else ("sum", "mean")
            score, statistic = max((scorer.score_row(row, rows, name), name) for rows in blocks for name in statistics)
            # A row that data follow is seldom a summary.
            next_rows = [other for other in self._observed_tail if other > row]
            is_final = not next_rows or bool(scorer.find_caption(next_rows[0]) or self.is_summary[next_rows[0]])
            min_score = MIN_FOOTER_SCORE if is_final else MIN_INTERIOR_SCORE
            if (self.is_summary[row - 1] and is_final and score >= MIN_SUPPORTED_SCORE) or (
                statistic in _ANCHOR_STATISTICS and score >= min_score
            ):
                self.is_summary[[*unanchored, row]] = True
            elif statistic not in _ANCHOR_STATISTICS and score >= MIN_SUPPORTED_SCORE:
                unanchored.append(row)
            elif caption and caption.is_whole_cell and scorer.count_cell(caption.column_index, caption.text) == 1:
                notices += self._resolve_caption(row, block, caption, is_final)
            elif not next_rows and statistic == "sum" and score >= MIN_AMBIGUOUS_SCORE and self._is_outlier(row, block):
                raise DataError(f"{self._locate_row(row)} is ambiguous: it is the sum of the rows above it. {_REMEDY}")
        return notices

    def _resolve_caption(self, row: int, block: Array, caption: Caption, is_final: bool) -> list[str]:
        """Decide on a row whose caption the arithmetic does not confirm, as when rows were edited after summing."""
        source = self._source
        is_label = caption.column_index in source.label_indices
        cells = source.grid[row]
        is_unusable = (caption.column_index in source.input_indices and not is_label) or not all(
            cells[index].strip() for index in source.input_indices
        )
        is_stale_total = caption.is_total and len(block) > 2 and self._is_outlier(row, block, len(block) ** 0.5)
        follows_summary = self.is_summary[row - 1] and is_final and not caption.is_total
        if (is_unusable and is_final) or follows_summary or (is_stale_total and not is_label):
            self.is_summary[row] = True
            return []
        description = f"{self._locate_row(row)} has the caption {quote(caption.text)}"
        if is_stale_total and _is_near(self._values[0, row], self._values[0, block].sum(), 0.3):
            raise DataError(f"{description}, and is ambiguous: it is near the sum of the rows above it. {_REMEDY}")
        if caption.is_total or (is_final and not is_label):
            return [f"{description}, but the rows above it do not show it to be a summary; read it as data."]
        return []

    def _mark_chain(self, order: Array) -> None:
        """Totals that partition the rows support one another. Without that, each needs a high score of its own."""
        if not (chain := dict(self._iterate_totals(order, MIN_SUPPORTED_SCORE))):
            return
        remainder = order[np.flatnonzero(order == next(reversed(chain)))[0] + 1 :]
        is_complete = len(remainder) < 2 or not any(
            self._scorer.has_target(row) and not self._scorer.find_caption(row) for row in remainder[:100]
        )
        min_mean_score = MIN_SUPPORTED_SCORE + (0 if is_complete else 1)
        if len(chain) < 2 or sum(chain.values()) < min_mean_score * (len(chain) + 1):
            chain = dict(self._iterate_totals(order, MIN_INTERIOR_SCORE))
        self.is_summary[list(chain)] = True

    def _iterate_totals(self, order: Array, min_score: float) -> Iterator[tuple[int, float]]:
        """Yield each row of `order` that is the sum of the rows since the previous total, with its score."""
        values = self._values[:, order]
        cumulative = np.cumsum(values, axis=1) - values  # of the preceding rows
        is_data = np.ones(len(order), dtype=bool)
        starts = [0] * _MAX_NESTING_DEPTH  # of the current block at each depth, the innermost first
        while True:
            start = starts[0]
            for index in itertools.islice(self._screen_block(values, cumulative, order, start), _MAX_CANDIDATES):
                if (score := self._score_total(order[index], order[start:index])) >= min_score:
                    break
            else:
                return
            # A total of totals follows the last of them directly.
            for depth in range(1, _MAX_NESTING_DEPTH + 1):
                yield int(order[index]), score
                is_data[index], index = False, index + 1
                starts[:depth] = [index] * depth
                if depth == _MAX_NESTING_DEPTH or index == len(order):
                    break
                # In the outer block, each row of data is counted again by one total at each inner depth.
                outer_sums = cumulative[:, index] - cumulative[:, starts[depth]]
                if not _is_near((depth + 1) * values[:, index], outer_sums).any():
                    break
                block = order[starts[depth] : index][is_data[starts[depth] : index]]
                if (score := self._score_total(order[index], block)) < min_score:
                    break

    def _screen_block(self, values: Array, cumulative: Array, order: Array, start: int) -> Iterator[int]:
        """Yield the indices after `start` at which a screened column is near the sum since `start`."""
        begin, window = start + 1, 512
        while begin < len(order):
            candidates = values[:, begin : begin + window]
            is_near = _is_near(candidates, cumulative[:, begin : begin + window] - cumulative[:, start, None])
            has_nonzero_match = (is_near & (candidates != 0)).any(axis=0)
            for offset in np.flatnonzero(is_near.any(axis=0)).tolist():
                index = begin + offset
                # The total of zeros, or of the file's first row alone, needs a caption.
                is_informative = has_nonzero_match[offset] and index > 1
                if is_informative or (index - start < _MAX_CANDIDATES and self._scorer.find_caption(order[index])):
                    yield index
            begin, window = begin + window, 8 * window

    def _score_total(self, row: int, block: Array) -> float:
        """An unmarked row needs over two addends, a sum in each screened column, and the score of a footer."""
        if self._scorer.score_markers(row, block):
            return self._scorer.score_row(row, block)
        if len(block) < 3 or not _is_near(self._values[:, row], self._values[:, block].sum(axis=1)).all():
            return 0
        score = self._scorer.score_row(row, block)
        return score if score >= MIN_FOOTER_SCORE else 0

    def _screen_footer(self, tail: list[int]) -> set[int]:
        """Return the rows of `tail` that are near the sum of the preceding data in a column, or the mean in all."""
        data = self._values * ~self.is_summary
        values, sums = self._values[:, tail], (np.cumsum(data, axis=1) - data)[:, tail]
        means = sums / np.cumsum(~self.is_summary)[np.array(tail, dtype=int) - 1]
        is_sum, is_mean = _is_near(values, sums) & (values != 0), _is_near(values, means) & (values != 0)
        # Most values are within 1% of the mean if the spread is small, so only the last row is tried without a caption.
        is_last = np.array(tail) == (self._observed_tail or [-1])[-1]
        return set(itertools.compress(tail, is_sum.any(axis=0) | (is_mean.all(axis=0) & is_last)))

    def _is_outlier(self, row: int, block: Array, factor: float = 2) -> bool:
        """Whether the target of `row` is over `factor` times every target of `block`, so that it would sway a fit."""
        is_target = self._source.target_index in self._source.numbers
        return is_target and abs(self._values[0, row]) > factor * np.abs(self._values[0, block]).max()

    def _locate_row(self, row: int) -> str:
        table = self._source.table
        return f"{table.origin}, {table.unit} {table.row_numbers[row]}"


def _is_near(values: Array, expected: Array, tolerance: float = MAX_ROUNDING_ERROR) -> Array:
    return np.abs(values - expected) <= tolerance * np.abs(values) + 1e-9
