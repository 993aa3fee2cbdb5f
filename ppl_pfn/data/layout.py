"""Finds the table in a sequence of records: its header, and the titles, comments and footnotes around it."""

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ppl_pfn.data.cells import BLOCK_CELLS, Table, describe_rows, get_grid_column, pack_cells, verify_row_count
from ppl_pfn.data.names import count_named
from ppl_pfn.errors import DataError
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.utils.wording import format_count, quote

# A line's number and its cells. An empty line has no cells, but `""` has one.
Record = tuple[int, list[str]]

HEADER_SEARCH_ROWS = 100
MAX_FOOTNOTE_ROWS = 50

_SPREADSHEET_ERROR = r"#(?:N/?A|[A-Z/0]+[!?])"
_FOOTNOTE_PREFIX = (
    r"(?i)(?:data )?(?:sources?|notes?|footnotes?|quellen?|fuentes?|fonte|bron|notas?)\s*:|[*†‡©]+\s*\w+ "
)
_NUMERIC_CELL = r"\W*\d[\d\W]*(?:[eE][-+]?\d+)?"


class HeaderGuess(NamedTuple):
    match_count: int  # of the expected names in the header
    width: int
    record_index: int


def guess_header(records: Iterable[Record], expected: Collection[str]) -> HeaderGuess:
    """Return the first record with the most expected names; failing any, the first that is as full as most are."""
    best = HeaderGuess(0, 0, 0)
    fill_counts: list[int] = []
    for index, (_, cells) in enumerate(records):
        if (match_count := count_named(cells, expected)) > best.match_count:
            best = HeaderGuess(match_count, len(cells), index)
            if match_count == len(expected):
                break
        fill_counts.append(sum(1 for cell in cells if cell.strip()))
    if best.match_count or not any(fill_counts):
        return best
    [(modal_count, _)] = Counter(filter(None, fill_counts)).most_common(1)
    min_count = max(modal_count - 1, min(modal_count, 2))  # an index column may lack a name
    return HeaderGuess(0, modal_count, next(index for index, count in enumerate(fill_counts) if count >= min_count))


def build_table(
    preamble: Sequence[Record],
    header: list[str],
    body: Iterable[Record],
    expected: Collection[str],
    *,
    origin: str,
    separator: str | None = None,
    keeps_empty_lines: bool,
    regular_rows: tuple[int, Array] | None = None,
    is_quoted: Callable[[int], bool] = lambda _: False,
) -> Table:
    """`separator` is None for a sheet. `is_quoted` tells whether the first cell of a line is in quotes.

    `regular_rows` replaces `body` where no line needs a check: the first line's number, and the grid of cells.
    """
    unit, width = "row" if separator is None else "line", len(header)
    skipped: dict[str, list[int]] = defaultdict(list)
    for number, cells in preamble:
        skipped["title row" if "".join(cells).strip() else "empty row"].append(number)

    keeps_gaps = keeps_empty_lines and width == 1
    pending_gaps: list[int] = []
    kept_gaps: list[int] = []
    flat: list[str] = []
    blocks: list[Array] = []
    numbers = array("q", range(regular_rows[0], regular_rows[0] + len(regular_rows[1])) if regular_rows else ())
    ragged: dict[int, list[str]] = {}  # by row index
    hash_rows: list[int] = []
    for number, cells in body:
        # A cheap test that nearly every row fails. A blank first cell passes, since "" is in any string.
        is_irregular = len(cells) != width or cells == header or cells[0].strip()[:1] in "#"
        if is_irregular and (kind := _classify_skipped_row(cells, header)):
            (pending_gaps if keeps_gaps and not cells else skipped[kind]).append(number)
            continue
        if pending_gaps:  # only a later row shows that these were not the end of the file
            flat += [""] * len(pending_gaps)
            numbers.extend(pending_gaps)
            kept_gaps += pending_gaps
            pending_gaps = []
        if is_irregular:
            # Separators at the end of a row or of the header are harmless. Any other difference may shift a value.
            if "".join(cells[width:] + header[len(cells) :]).strip():
                ragged[len(numbers)] = cells
            elif cells[0].startswith("#") and not is_quoted(number):
                hash_rows.append(len(numbers))
            cells = (cells + [""] * width)[:width]
        flat += cells
        numbers.append(number)
        if len(flat) > BLOCK_CELLS and separator is not None:
            blocks.append(pack_cells(flat, width, is_compact=True))
            flat = []
    verify_row_count(len(numbers), origin)
    grid = regular_rows[1] if regular_rows else np.concatenate([*blocks, pack_cells(flat, width, bool(blocks))])
    del blocks, flat
    row_numbers = np.array(numbers, dtype=np.int64)

    def is_read(column_index: int) -> bool:
        return count_named([header[column_index]], expected) > 0

    end = _find_footnote_start(grid, numbers, ragged, is_read)
    for row, cells in ragged.items():
        if row < end:
            raise _make_width_error(cells, width, f"{origin}, {unit} {numbers[row]}", separator or ",")
    comments = _find_comment_rows(grid[:end, 0], [row for row in hash_rows if row < end], is_read)
    if comments or end < len(grid):
        skipped["comment"] = sorted(skipped["comment"] + row_numbers[comments].tolist())
        skipped["footnote"] += numbers[end:]
        grid, row_numbers = np.delete(grid[:end], comments, axis=0), np.delete(row_numbers[:end], comments)
        kept_gaps = [number for number in kept_gaps if number < row_numbers.max(initial=0)]

    notices = [f"{origin}: skipped {describe_rows(kind, unit, lines)}." for kind, lines in skipped.items() if lines]
    if kept_gaps:
        notices.append(f"{origin}: read {describe_rows('empty row', unit, kept_gaps)} as having no target.")
    if pending_gaps:
        description = describe_rows("final empty row", unit, pending_gaps)
        notices.append(f"{origin}: skipped {description}. Write NA to ask for a prediction.")
    names = tuple(name.strip() for name in header)
    return Table(names, partial(get_grid_column, grid), row_numbers, origin, unit, tuple(notices), grid, separator)


def _classify_skipped_row(cells: list[str], header: list[str]) -> str | None:
    if not "".join(cells).strip():
        return None if len(cells) == len(header) == 1 else "empty row"
    if cells == header:
        return "repeated header"
    if cells[0].startswith("#") and (len(cells) != len(header) or (cells[0].startswith("# ") and not any(cells[1:]))):
        return "comment"
    if len(cells) == len(header) and not header[-1].strip() and not cells[0].strip():
        named_width = max(index for index, name in enumerate(header) if name.strip()) + 1
        return None if "".join(cells[:named_width]).strip() else "marginal note"
    return None


def _find_comment_rows(first_column: Array, hash_rows: list[int], is_read: Callable[[int], bool]) -> list[int]:
    """Tell the full-width rows that are commented out from those whose first cell is `#3`, `#ff0000` or `#N/A`."""
    if not hash_rows or len(hash_rows) == len(first_column):
        return []
    other_cells = {cell.strip() for cell in np.delete(first_column, hash_rows)}
    other_patterns = set(map(_get_character_pattern, other_cells))
    is_label_column = is_read(0) and not all(re.fullmatch(_NUMERIC_CELL, cell) for cell in other_cells if cell)

    def is_comment(cell: str) -> bool:
        remainder = cell.lstrip("#")
        if remainder.startswith(" ") or remainder in other_cells:
            return True
        if re.fullmatch(_SPREADSHEET_ERROR, cell) or is_label_column or 2 * len(hash_rows) > len(first_column):
            return False
        return is_read(0) or _get_character_pattern(remainder) in other_patterns

    return [row for row in hash_rows if is_comment(first_column[row])]


def _get_character_pattern(cell: str) -> str:
    """`m12` and `week3` both give `a9`."""
    return re.sub(r"-?\d[\d.,]*", "9", re.sub(r"[^\W\d]+", "a", cell))


def _find_footnote_start(
    grid: Array, numbers: Sequence[int], ragged: dict[int, list[str]], is_read: Callable[[int], bool]
) -> int:
    """Return the index of the first of the final rows that are prose, else the row count."""
    start = len(grid)
    for row in range(len(grid) - 1, max(0, len(grid) - MAX_FOOTNOTE_ROWS), -1):
        cells = ragged.get(row) or grid[row].tolist()
        filled = [index for index, cell in enumerate(cells) if cell.strip()]
        if not filled and start < len(grid):
            start = row if start == row + 1 else start
            continue
        if not filled or filled[0] >= grid.shape[1] or not re.search(r"[^\W\d]", text := cells[filled[0]].strip()):
            break
        numeric_cells = [cell for cell in cells if re.fullmatch(_NUMERIC_CELL, cell)]
        has_only_years = all(re.fullmatch(r"(?:19|20)\d\d\W*", cell) for cell in numeric_cells)
        has_prefix = re.match(_FOOTNOTE_PREFIX, text) and not re.match(_FOOTNOTE_PREFIX, grid[0, filled[0]])
        if has_prefix and (has_only_years or row in ragged):
            start = row
            continue
        if numeric_cells:
            break
        # A label may be a query. It is not if the row lacks an input, or the column is numeric.
        is_unusable = (
            row in ragged
            or sum(is_read(index) for index in range(grid.shape[1]) if index not in filled) > 1
            or (is_read(filled[0]) and re.fullmatch(_NUMERIC_CELL, grid[0, filled[0]]))
        )
        is_prose = re.search(r":\s|:$", text) or len(text.split()) > 2 or numbers[row] > numbers[row - 1] + 1
        if is_unusable and is_prose:
            start = row
    return start


def _make_width_error(cells: list[str], width: int, location: str, separator: str) -> DataError:
    remedy = (
        f"Put quotes around a cell that holds {quote(separator)}."
        if len(cells) > width
        else "Keep the separator of an empty cell, and remove notes or start them with #."
    )
    row = quote(separator.join(cells))
    return DataError(f"{location}: {row} has {format_count(len(cells), 'cell')}, but the header has {width}. {remedy}")
