"""Reads a column of cells as a category's labels."""

import re
import unicodedata
from collections.abc import Collection, Sequence

import numpy as np

from ppl_pfn.data.cells import ParsedColumn, Table, describe_undecodable_byte, is_formula
from ppl_pfn.data.frames import format_cell
from ppl_pfn.errors import LimitError
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.utils.wording import format_list, quote

MAX_LABEL_LENGTH = 200
MAX_PADDED_CHARACTERS = 4_000_000  # of a string array, which gives every row the length of the longest label

# Fewer than for numbers, and in this letter case only: "None", "Na" and "-" are plausible labels.
_MISSING = frozenset(["NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"])
_WHOLE_NUMBER = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
_TIMESTAMP = r"(\d{4}-\d\d-\d\d)[T ](\d\d(?::\d\d){0,2})(?:\.(\d*?)0*)?(Z|[-+]\d\d:\d\d)?"


def read_labels(table: Table, column_index: int, spellings: Collection[str] = ()) -> Array:
    """Return (row,) strings. A label that equals one of `spellings`, as 1 equals 1.0, is spelt that way."""
    column = table.get_column(column_index)
    cells = column.tolist() if column.dtype == object else [format_cell(value) for value in column]
    preferred = {normalize_label(spelling): spelling for spelling in spellings}
    labels: dict[str, str] = {}
    for cell in dict.fromkeys(cells):
        label = normalize_label(cell)
        if not label or is_formula(cell) or (table.grid is not None and describe_undecodable_byte(cell)):
            problem = "the label is missing (empty or NaN). Fill it in, or remove the row."
            raise table.make_error(cells.index(cell), column_index, problem)
        if label in _MISSING and table.grid is not None and label not in preferred:
            problem = f"{quote(label)} marks a missing label. Fill it in or remove the row; rename a real label."
            raise table.make_error(cells.index(cell), column_index, problem)
        if len(label) > MAX_LABEL_LENGTH:
            problem = f"a label of {len(label):,} characters is over the limit of {MAX_LABEL_LENGTH}."
            raise LimitError(str(table.make_error(cells.index(cell), column_index, problem)))
        labels[cell] = preferred.get(label, label)
    return build_label_array([labels[cell] for cell in cells])


def build_label_array(labels: Sequence[str]) -> Array:
    """Return a string array, which is the fastest to search, or objects if its padding would be large."""
    max_length = max(map(len, set(labels)), default=0)
    is_large = max_length > 8 and max_length * len(labels) > MAX_PADDED_CHARACTERS
    return np.array(labels, dtype=object if is_large else np.str_)


def read_classes(table: Table, column_index: int, names: Sequence[str]) -> ParsedColumn:
    """Return the index of each cell's label among `names`."""
    cells = [format_cell(value) for value in table.get_column(column_index)]
    codes = dict.fromkeys(["", *_MISSING], np.nan) | {normalize_label(name): code for code, name in enumerate(names)}
    by_cell = {cell: codes.get(normalize_label(cell), -1) for cell in set(cells)}
    values = np.array([by_cell[cell] for cell in cells], dtype=np.float64)
    return ParsedColumn(
        np.where(values < 0, np.nan, values),
        values < 0,
        lambda cell: f"{quote(cell)} is not one of the program's labels: {format_list(names, 20)}.",
    )


def normalize_label(cell: str) -> str:
    """Return one spelling for a label that tools write in several ways, by the type that they give its column."""
    label = unicodedata.normalize("NFC", cell.strip())
    if label.startswith("'"):  # CSV output has it before a label that looks like a formula or a comment
        label = re.sub(r"^'\s*(?=[-+=@]|# )", "", label)
    if label in ("TRUE", "true", "FALSE", "false"):
        return label.capitalize()
    if label[4:5] == "-" and (timestamp := re.fullmatch(_TIMESTAMP, label)):
        day, time, fraction, zone = timestamp.groups("")
        time = f"{time}:00:00"[:8] + (f".{fraction}" if fraction else "") + zone.replace("Z", "+00:00")
        return day if time == "00:00:00" else f"{day} {time}"
    whole_number = _WHOLE_NUMBER.fullmatch(label)
    return whole_number[1] if whole_number else label
