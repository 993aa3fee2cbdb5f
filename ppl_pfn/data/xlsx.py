"""What calamine does not report about an xlsx sheet: formulas with no stored value, and cells far from the rest."""

import functools
import html
import io
import posixpath
import re
import zipfile
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from xml.etree import ElementTree

from ppl_pfn.data.cells import UncachedFormula
from ppl_pfn.errors import LimitError
from ppl_pfn.utils.text import MAX_FILE_BYTES
from ppl_pfn.utils.wording import quote

ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, ElementTree.ParseError, KeyError)
MAX_SHEET_BYTES = 4 * MAX_FILE_BYTES  # of decompressed XML
# Calamine allocates 32 bytes for each cell of a sheet's bounding box, filled or not.
MAX_EMPTY_CELLS = 10_000_000
COMPACTION_THRESHOLD = 500_000  # empty cells

_WORKBOOK_PATH = "xl/workbook.xml"
_CELL_START = rb"""<(?:\w+:)?c\s[^>]*?(?<=\s)r=["']([A-Z]{1,3})(\d+)["']([^>]*)(?<!/)>"""
_EMPTY_CELL = re.compile(rb"<(?:\w+:)?c\s[^>]*/>")
_FORMULA_CELL = re.compile(
    _CELL_START + rb"\s*<(?:\w+:)?f\b[^>]*?(?:/>|>([^<]*)</(?:\w+:)?f>)\s*(<(?:\w+:)?(?:v|is)\b[^>]*>([^<]*))?"
)


@dataclass(frozen=True)
class SheetInspection:
    compacted: bytes | None = None  # the workbook with this sheet's long runs of empty rows and columns shortened
    row_numbers: dict[int, int] = field(default_factory=dict)  # the original numbers, by row index in `compacted`
    formulas: dict[int, dict[int, UncachedFormula]] = field(default_factory=dict)  # by row index and column index

    @property
    def formula_width(self) -> int:
        return max((max(columns) + 1 for columns in self.formulas.values()), default=0)


def inspect_sheet(content: bytes, sheet_name: str, origin: str) -> SheetInspection:
    """Return an empty inspection if `content` is a workbook of another format."""
    if (
        not content.startswith(b"PK")
        or _WORKBOOK_PATH not in (archive := zipfile.ZipFile(io.BytesIO(content))).namelist()
    ):
        return SheetInspection()
    if max(member.file_size for member in archive.infolist()) > MAX_SHEET_BYTES:
        raise LimitError(f"{origin}: a decompressed sheet is over the limit of {MAX_SHEET_BYTES // 2**20} MiB.")
    workbook = ElementTree.fromstring(archive.read(_WORKBOOK_PATH))
    path = _find_sheet_path(archive, workbook, sheet_name)
    xml, compacted = archive.read(path), None
    row_numbers: dict[int, int] = {}

    if _estimate_empty_cells(xml) > COMPACTION_THRESHOLD:
        xml, row_numbers = _compact_sheet(xml, f"{origin}, sheet {quote(sheet_name)}")
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as copy:
            for name in archive.namelist():
                copy.writestr(name, xml if name == path else archive.read(name))
        compacted = buffer.getvalue()
    needs_recalculation = any(item.get("fullCalcOnLoad") in ("1", "true") for item in workbook.iterfind("{*}calcPr"))
    return SheetInspection(compacted, row_numbers, _find_uncached_formulas(xml, needs_recalculation))


def _find_sheet_path(archive: zipfile.ZipFile, workbook: ElementTree.Element, sheet_name: str) -> str:
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {item.get("Id"): item.attrib["Target"] for item in relationships}
    sheet = {item.get("name"): item for item in workbook.iterfind(".//{*}sheet")}[sheet_name]
    target = targets[next((value for key, value in sheet.items() if key.endswith("}id")), None)]
    return posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")


def _estimate_empty_cells(xml: bytes) -> int:
    """Count the empty cells of the sheet's bounding box, but not those within columns A to Z of the filled rows."""
    row_numbers = re.findall(rb"""row\s(?:[^>]*?\s)?r=["'](\d+)""", xml)
    last_row = max(map(int, row_numbers), default=0)
    if wide_columns := set(re.findall(rb"""r=["']([A-Z]{2,3})\d""", xml)):
        return last_row * max(map(_parse_column, wide_columns)) - xml.count(b"c>")
    return 26 * (last_row - len(row_numbers))


def _find_uncached_formulas(xml: bytes, needs_recalculation: bool) -> dict[int, dict[int, UncachedFormula]]:
    matches = _FORMULA_CELL.findall(xml) if b"f>" in xml else []
    # A library that cannot calculate stores 0 for every formula, and asks the spreadsheet to recalculate.
    has_placeholders = needs_recalculation and all(value in (b"", b"0") for *_, value in matches)
    formulas: dict[int, dict[int, UncachedFormula]] = defaultdict(dict)
    for column, row, attributes, expression, value_tag, value in matches:
        has_text_result = value_tag and b"str" in attributes.lower()  # which may be empty, as in IF(A2="", "", ...)
        if has_placeholders or not (value or has_text_result):
            formula = UncachedFormula("=" + html.unescape(expression.decode(errors="replace")))
            formulas[int(row) - 1][_parse_column(column) - 1] = formula
    return dict(formulas)


def _compact_sheet(xml: bytes, location: str) -> tuple[bytes, dict[int, int]]:
    """Renumber the cells so that each run of empty rows or columns has length 1."""
    xml = _EMPTY_CELL.sub(b"", xml)
    references = re.findall(_CELL_START, xml)
    rows = _close_gaps({int(row) for _, row, _ in references})
    columns = _close_gaps({_parse_column(column) for column, _, _ in references})
    empty_count = max(rows.values(), default=0) * max(columns.values(), default=0) - len(references)
    if empty_count > MAX_EMPTY_CELLS:
        raise LimitError(
            f"{location}: {empty_count:,} empty cells between the filled ones are over the limit of "
            f"{MAX_EMPTY_CELLS:,}. Copy the table to a new sheet."
        )

    def renumber_cell(match: re.Match[bytes]) -> bytes:
        reference = b"%s%d" % (_format_column(columns[_parse_column(match[1])]), rows[int(match[2])])
        return xml[match.start() : match.start(1)] + reference + xml[match.end(2) : match.end()]

    return re.sub(_CELL_START, renumber_cell, xml), {new - 1: original for original, new in rows.items()}


def _close_gaps(numbers: set[int]) -> dict[int, int]:
    renumbered, previous, current = {}, 0, 0
    for number in sorted(numbers):
        current += min(number - previous, 2)
        renumbered[number], previous = current, number
    return renumbered


@functools.cache
def _parse_column(letters: bytes) -> int:
    return _parse_column(letters[:-1]) * 26 + letters[-1] - ord("A") + 1 if letters else 0


def _format_column(number: int) -> bytes:
    return _format_column((number - 1) // 26) + bytes([ord("A") + (number - 1) % 26]) if number else b""
