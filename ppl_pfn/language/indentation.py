"""Turns line breaks and indentation into tokens, and checks that brackets pair up."""

from collections.abc import Iterator

from lark import Token
from lark.lark import PostLex

from ppl_pfn.language.source import TAB_WIDTH, Position

_CLOSERS = {"(": ")", "[": "]"}


class Mistake(Exception):
    """A syntax error on its way out of Lark, whose callbacks do not know the source."""

    def __init__(self, position: Position, problem: str, remedy: str = "") -> None:
        super().__init__(position, problem, remedy)


def get_position(token: Token) -> Position:
    return Position(token.line or 1, token.column or 1)


class Indenter(PostLex):
    """Unlike Lark's own indenter, it holds no state between parses, and its errors have positions."""

    always_accept = ("_NEWLINE",)

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        # An open bracket swallows the lines after it, so find it before the parser trips over those.
        return _indent(list(_join_bracketed_lines(stream)))


def _join_bracketed_lines(stream: Iterator[Token]) -> Iterator[Token]:
    opened: list[Token] = []
    for token in stream:
        if token.type in ("LPAR", "LSQB"):
            opened.append(token)
        elif token.type in ("RPAR", "RSQB"):
            if not opened:
                raise Mistake(get_position(token), f"this `{token}` closes nothing", "Remove it, or open it earlier.")
            opener = opened.pop()
            if token != _CLOSERS[opener]:
                raise _make_unclosed_error(opener)
        if not opened or token.type != "_NEWLINE":
            yield token
    if opened:
        raise _make_unclosed_error(opened[-1])


def _make_unclosed_error(opener: Token) -> Mistake:
    return Mistake(get_position(opener), f"this `{opener}` is never closed", f"Close it with `{_CLOSERS[opener]}`.")


def _indent(tokens: list[Token]) -> Iterator[Token]:
    """Blank lines vanish. The whole program may be indented, as it often is in a Python string."""
    widths: list[int] = []
    breaks: list[Token] = []  # since the last other token
    for token in tokens:
        if token.type == "_NEWLINE":
            breaks.append(token)
            continue
        width = len(breaks[-1][1:].expandtabs(TAB_WIDTH)) if breaks else get_position(token).column - 1
        if not widths:
            widths.append(width)
        elif breaks:
            yield breaks[0]
            yield from _move_to(width, widths, token)
        breaks.clear()
        yield token
    if widths and breaks:
        yield breaks[0]
        yield from _move_to(widths[0], widths, breaks[0])


def _move_to(width: int, widths: list[int], token: Token) -> Iterator[Token]:
    if width > widths[-1]:
        widths.append(width)
        yield Token.new_borrow_pos("_INDENT", "", token)
    elif width not in widths:
        raise Mistake(
            get_position(token),
            "this line's indentation matches no block above it",
            f"Line it up with the other statements of its block; a tab counts as {TAB_WIDTH} spaces.",
        )
    while width < widths[-1]:
        widths.pop()
        yield Token.new_borrow_pos("_DEDENT", "", token)
