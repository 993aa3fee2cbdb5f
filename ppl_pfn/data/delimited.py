"""Reads CSV and its relatives."""

import csv
import itertools
import re
from collections.abc import Collection, Iterable, Iterator

import numpy as np

from ppl_pfn.data.cells import BLOCK_CELLS, MAX_ROWS, Table, pack_cells, verify_row_count
from ppl_pfn.data.layout import HEADER_SEARCH_ROWS, HeaderGuess, Record, build_table, guess_header
from ppl_pfn.errors import DataError
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.utils.text import UNDECODABLE_BYTE

_SEPARATORS = ",;\t|"
SINGLE_COLUMN = "\x1f"  # a separator that splits nothing, so that a lone column may have decimal commas


def read_delimited(text: str, origin: str, expected: Collection[str], keeps_empty_lines: bool) -> Table:
    text = text.rstrip("\x1a")  # the end-of-file mark of DOS
    if not text or text.isspace():
        raise DataError(f"{origin}: the file is empty. It needs a header that names the columns.")
    if (line_count := text.count("\n")) > MAX_ROWS + HEADER_SEARCH_ROWS:
        verify_row_count(line_count - 1, origin)
    lines = re.findall(r".*\n|.+", text)  # str.splitlines would also break at form feeds and the like
    separator, guess, lines[:HEADER_SEARCH_ROWS] = _find_header(lines[:HEADER_SEARCH_ROWS], origin, expected)

    records = _iterate_records(lines, separator, origin)
    *preamble, (header_line, header) = itertools.islice(records, guess.record_index + 1)
    if not "".join(header).strip():
        raise DataError(f"{origin}: found no header in the first {HEADER_SEARCH_ROWS} lines.")
    grid = _split_regular_lines(lines[header_line - 1 :], separator, len(header))
    first = list(itertools.islice(records, 1)) if grid is None else []
    if first and _has_row_names(header, first[0][1], lines[header_line]):
        header = ["", *header]
    if separator == SINGLE_COLUMN and re.search(r'^"[^"\n]*,', text, re.MULTILINE):
        separator = ","  # the writer quoted a comma, so that is its separator
    return build_table(
        preamble,
        header,
        itertools.chain(first, records) if grid is None else (),
        expected,
        origin=origin,
        separator=separator,
        keeps_empty_lines=keeps_empty_lines,
        regular_rows=None if grid is None else (header_line + 1, grid),
        is_quoted=lambda line_number: lines[line_number - 1].startswith('"'),
    )


def _split_regular_lines(lines: list[str], separator: str, width: int) -> Array | None:
    """Return the grid below the header `lines[0]`, or None if a line needs the CSV parser or a check."""
    if separator == " " or width < 2 or set(map(str.count, lines, itertools.repeat(separator))) != {width - 1}:
        return None
    if len(lines) == 1 or re.search(rf"[#\s{separator}]", "".join({line[0] for line in lines})):
        return None
    if '"' in lines[0] or f"{separator} " in lines[0]:
        return None
    is_compact, step = (
        len(lines) * width > BLOCK_CELLS
        and not any(map(UNDECODABLE_BYTE.search, itertools.filterfalse(str.isascii, lines))),
        BLOCK_CELLS // width + 1,
    )
    grid = np.empty((len(lines) - 1, width), dtype=np.dtypes.StringDType() if is_compact else object)
    for start in range(0, len(grid), step):
        text = "".join(lines[start + 1 : start + 1 + step]).removesuffix("\n")
        if '"' in text or f"{separator} " in text or f"\n{lines[0][:-1]}" in f"\n{text}":
            return None
        grid[start : start + step] = pack_cells(text.replace("\n", separator).split(separator), width, is_compact)
    return grid


def _find_header(head: list[str], origin: str, expected: Collection[str]) -> tuple[str, HeaderGuess, list[str]]:
    """Return the separator, the header, and `head` with the header uncommented if NumPy wrote it as `# x,y`."""
    if not any(line.startswith("#") for line in head):
        return *_select_separator(head, origin, expected), head
    # A comment that mentions the columns is the header only if no other line names as many.
    without_comments = ["\n" if line.startswith("#") else line for line in head]
    options = [(*_select_separator(without_comments, origin, expected), head)]
    for index, line in reversed(list(enumerate(head))):
        if options[0][1].match_count == len(expected):
            break
        if line.startswith("#"):
            uncommented = line.lstrip("# ")
            # `numpy.savetxt` separates the values by spaces, whatever the header has.
            for header in line, uncommented, uncommented.replace(",", " "):
                separator, guess = _select_separator(
                    [*["\n"] * index, header, *without_comments[index + 1 :]], origin, expected
                )
                if guess.record_index == index and _has_header_width(
                    without_comments[index + 1 :], separator, guess.width
                ):
                    options.append((separator, guess, [*head[:index], header, *head[index + 1 :]]))
    return max(options, key=lambda option: option[1].match_count)


def _has_header_width(lines: list[str], separator: str, width: int) -> bool:
    """Whether the first row of `lines` has at least `width` cells."""
    return next((len(cells) for _, cells in _iterate_records(lines, separator, "", False) if cells), width) >= width


def _select_separator(head: list[str], origin: str, expected: Collection[str]) -> tuple[str, HeaderGuess]:
    """Return the separator under which a line has the most expected names."""

    def guess_with(separator: str) -> HeaderGuess:
        return guess_header(_iterate_records(head, separator, origin, strict=False), expected)

    text = "".join(head)
    guesses = {separator: guess_with(separator) for separator in _SEPARATORS if separator in text or separator == ","}
    separator = max(guesses, key=lambda separator: guesses[separator][:2])
    best = guesses[separator]
    # Spaces come last, and must split the rows too, because a title or a long name may contain an expected word.
    if not best.match_count and " " in text and (spaced := guess_with(" ")).match_count:
        body = itertools.islice(_iterate_records(head, " ", origin, strict=False), spaced.record_index + 1, None)
        widths = [len(cells) for _, cells in body if cells]
        if all(width - spaced.width in (0, 1) for width in widths[: max(1, len(widths) - 3)]):  # footnotes may follow
            return " ", spaced
    return (SINGLE_COLUMN if best.width == 1 else separator), best


def _iterate_records(lines: list[str], separator: str, origin: str, strict: bool = True) -> Iterator[Record]:
    source: Iterable[str] = map(str.strip, lines) if separator == " " else lines
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    start = 1
    try:
        for cells in reader:
            end = reader.line_num
            if strict and end > start:  # a stray quote must not merge the following rows into one cell
                next(csv.reader(lines[start - 1 : end], reader.dialect, strict=True))
            yield start, [] if len(cells) == 1 and lines[start - 1].isspace() else cells
            start = end + 1
    except csv.Error:
        if strict:
            raise DataError(f'{origin}, line {start}: a quote (") is never closed, or a cell is too long.') from None


def _has_row_names(header: list[str], first_row: list[str], first_line: str) -> bool:
    """R's `write.table` starts each row with its quoted name, and gives that column no cell in the header."""
    return len(first_row) == len(header) + 1 and first_line.startswith('"1"') and bool(first_row[-1])
