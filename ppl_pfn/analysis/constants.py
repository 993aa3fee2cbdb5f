"""The constants that can be set from outside a program."""

from ppl_pfn.language import parser, syntax
from ppl_pfn.language.program import Program


def find_declared_constants(program: Program) -> set[str]:
    return {item.name for item in parser.parse(program.source) if isinstance(item, syntax.Constant)}
