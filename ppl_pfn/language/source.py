"""A program's text, and messages that point into it."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ppl_pfn.errors import ProgramError

TAB_WIDTH = 4
_EXCERPT_RADIUS = 100  # characters shown on each side of the caret
_COMPARED_LENGTH = 60  # comparing two spellings takes quadratic time


class Position(NamedTuple):
    line: int  # both count from 1
    column: int


@dataclass(frozen=True)
class Source:
    name: str
    text: str

    def get_line(self, number: int) -> str:
        lines = self.text.split("\n")
        return lines[number - 1] if number <= len(lines) else ""

    def format_message(self, position: Position, problem: str, remedy: str = "") -> str:
        line = self.get_line(position.line)
        offset = len(line[: position.column - 1].expandtabs(TAB_WIDTH))
        start = max(offset - _EXCERPT_RADIUS, 0)
        parts = [
            f"{self.name}:{position.line}:{position.column}: {problem}",
            f"    {line.expandtabs(TAB_WIDTH)[start : offset + _EXCERPT_RADIUS]}".rstrip(),
            f"    {' ' * (offset - start)}^",
        ]
        return "\n".join(map(_make_printable, [*parts, remedy] if remedy else parts))

    def make_error(self, position: Position, problem: str, remedy: str = "") -> ProgramError:
        return ProgramError(self.format_message(position, problem, remedy))


def _make_printable(line: str) -> str:
    """A program must not send escape codes to the terminal. One `?` for each character keeps the caret in place."""
    return "".join(character if character.isprintable() else "?" for character in line)


def format_names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def suggest_spelling(name: str, known: Iterable[str], min_similarity: float = 0.65) -> str:
    """A question that names the nearest spelling, or nothing if none is near."""
    spellings = {candidate[:_COMPARED_LENGTH].lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name[:_COMPARED_LENGTH].lower(), spellings, n=1, cutoff=min_similarity)
    return f"Did you mean `{spellings[nearest[0]]}`?" if nearest else ""
