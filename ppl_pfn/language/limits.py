"""How large a program may be. Together these bound the compiler's time, memory and stack."""

from ppl_pfn.errors import LimitError
from ppl_pfn.language.source import Position, Source

MAX_CHARACTERS = 100_000
MAX_DEPTH = 100  # expressions, blocks and helper calls inside one another; a level takes up to six Python frames
MAX_STEPS = 100_000  # statements and operations, once loops are unrolled and helpers inlined
MAX_VALUES = 10_000  # numbers in one value, counting one level for each category
MAX_AXES = 4


def make_limit_error(source: Source, position: Position, problem: str, remedy: str) -> LimitError:
    return LimitError(source.format_message(position, problem, remedy))
