"""Words for what the lexer and the parser refuse."""

import re

from lark import Token, UnexpectedCharacters, UnexpectedToken

from ppl_pfn.errors import ProgramError
from ppl_pfn.language.indentation import get_position
from ppl_pfn.language.source import Position, Source

_BACKTICKS = "Put a name with other characters than letters, digits and _ between backticks."
_CHARACTER_REMEDIES = {
    "^": "Write a power with `**`.",
    "&": "Write `and`.",
    "|": "Write `or`.",
    "!": "Write `not`, or `!=` to compare.",
    "%": "Write the remainder as `a - b * floor(a / b)`.",
    ";": "Put each statement on a line of its own, with nothing after it.",
    "{}": "Blocks start with `:` and are indented.",
    ".": f"Functions and distributions need no prefix. {_BACKTICKS}",
    "\"'": "Close the text on the same line, with the same quotation mark.",
    "`": "Close the name on the same line, with another backtick.",
    "\u201c\u201d\u2018\u2019": 'Use straight quotation marks, as in "label".',
    "\u2212\u2013": "Use the plain minus sign, `-`.",
}

# Habits from other languages: the line, with § before the refused token, and what to write instead.
_PATTERN_REMEDIES = (
    (r"^\s*(import|from)\s", "Nothing needs importing: every function and distribution is built in."),
    (r"^\s*while\s", "The only loop is `for i in range(K):`, with a constant bound."),
    (r"else\s+§if\b", "Write `elif`."),
    (r"^\s*§el(se|if)\b", "Line it up with its `if`, straight after that block."),
    (
        r"^\s*target\s*§\+=",
        "Write `factor(value)` to add `value` to the log density; for `target += w * ...`, add `weight(w)`.",
    ),
    (r"§[-+*/]=", "Write it out, as in `total = total + x`."),
    (r"§<-", "Set a value with `=`, or draw one with `~`."),
    (r"/§/", "Write `floor(a / b)` to divide and round down; comments start with `#`."),
    (r"^\s*§/", "Comments start with `#`."),
    (r"^\s*(if|elif)\b.*§=(?!=)", "Compare with `==`."),
    (r"[<>=].*§[<>]", "Join two comparisons with `and`, as in `a < x and x < b`."),
    (r"\[§\]", "Put at least one item between the brackets."),
    (r"§for\b", "There are no comprehensions: write the items out, or use a `for` loop."),
    (r"^\s*\w+\([^~]*§.*~", "The left of `~` is a name, or one function of a name, as in `log(y) ~ ...`."),
    (r"§T\s*\[", "Write `Truncated(Normal(0, 1), low=0)`."),
    (r"^\s*\w+§,", "Set one name in each statement."),
    (r"^\s*def\b.*§[=:-]", "Parameters are plain names, with no default or type."),
    (r"\d§[^\W\d]", "Write a product with `*`, as in `2 * x`."),
    (r"§(def|if|elif|else|for|in|return|and|or|not)\s*[~=,)]", "To use a keyword as a name, put it between backticks."),
)


def explain_character(source: Source, error: UnexpectedCharacters) -> ProgramError:
    character = error.char
    remedy = next((remedy for group, remedy in _CHARACTER_REMEDIES.items() if character in group), _BACKTICKS)
    shown = f"`{character}`" if character.isprintable() else f"U+{ord(character):04X}"
    return source.make_error(Position(error.line, error.column), f"unexpected character {shown}", remedy)


def explain_token(source: Source, error: UnexpectedToken) -> ProgramError:
    token, position = error.token, get_position(error.token)
    if "_INDENT" in error.expected:
        return source.make_error(position, "expected an indented block", "Indent the lines that follow a `:`.")
    if token.type == "_INDENT":
        return source.make_error(position, "unexpected indentation", "Line it up with the statement above.")
    line = source.get_line(position.line)
    # The patterns backtrack, so they see only the token's surroundings.
    marked = f"{line[: position.column - 1][-200:]}§{line[position.column - 1 :][:200]}"
    pattern_remedy = next((remedy for pattern, remedy in _PATTERN_REMEDIES if re.search(pattern, marked)), "")
    remedy = pattern_remedy or _describe_expected(error)
    if token.type in ("_NEWLINE", "_DEDENT", "$END"):
        return source.make_error(position, "the line ends too early", remedy)
    return source.make_error(position, f"unexpected `{token[:40]}`", remedy)


def _describe_expected(error: UnexpectedToken) -> str:
    # `expected` merges the lookaheads of several rules; `accepts` holds only what can really follow.
    accepted: set[str] = error.accepts or set(error.expected)
    token: Token = error.token
    if "TILDE" in accepted or "RETURN" in accepted:
        return "A statement reads `name ~ Distribution(...)` or `name = expression`."
    if "NUMBER" in accepted:
        hint = " To go on in the next line, put the expression in brackets." if token.type == "_NEWLINE" else ""
        return f"A value is missing here.{hint}"
    if "NAME" in accepted:
        return "A name is missing here."
    if "RPAR" in accepted or "RSQB" in accepted:
        return "A comma, an operator or a closing bracket is missing before it."
    if "_NEWLINE" in accepted:
        return "End the statement before it, or add the missing operator or comma."
    needed = {"COLON": ":", "ELSE": "else", "IN": "in", "EQUAL": "=", "LPAR": "("}
    return next((f"`{text}` is missing here." for kind, text in needed.items() if kind in accepted), "Remove it.")
