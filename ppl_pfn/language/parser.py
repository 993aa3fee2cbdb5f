"""Text to syntax nodes."""

import functools
import itertools
import math
from pathlib import Path
from typing import Any

from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken

from ppl_pfn.language import syntax
from ppl_pfn.language.indentation import Indenter, Mistake, get_position
from ppl_pfn.language.limits import MAX_CHARACTERS, make_limit_error
from ppl_pfn.language.source import Position, Source
from ppl_pfn.language.syntax import Block, Expression, Name
from ppl_pfn.language.syntax_errors import explain_character, explain_token
from ppl_pfn.utils import resources


def parse(source: Source) -> Block:
    if len(source.text) > MAX_CHARACTERS:
        problem = f"the program has {len(source.text):,} characters, and the limit is {MAX_CHARACTERS:,}"
        raise make_limit_error(
            source, Position(1, 1), problem, "Use vectors and loops, and keep data in the data file."
        )
    try:
        # The second line break ends the statement even after a backslash.
        statements: Any = _build_parser().parse(source.text + "\n\n")
    except UnexpectedCharacters as error:
        raise explain_character(source, error) from None
    except UnexpectedToken as error:
        raise explain_token(source, error) from None
    except Mistake as mistake:
        raise source.make_error(*mistake.args) from None
    return statements


@functools.cache
def _build_parser() -> Lark:
    grammar = (resources.get_resource_directory("grammar") / "ppl.lark").read_text(encoding="utf-8")
    # The tables are a pickle, so they are stored with the bytecode. Lark's default directory is world-writable.
    tables = str(Path(__spec__.cached or __file__).with_name("grammar.tables"))
    return Lark(grammar, parser="lalr", lexer="basic", postlex=Indenter(), transformer=_Rules(), cache=tables)


class _Rules:
    """One method for each rule of the grammar. Lark calls them as it reduces, so nesting costs no stack."""

    def start(self, children: list[Any]) -> Block:
        """A line yields one statement, or a list of any number."""
        return [statement for child in children for statement in (child if isinstance(child, list) else [child])]

    def block(self, children: list[Any]) -> Block:
        statements = self.start(children)
        for statement, following in itertools.pairwise(statements):
            if isinstance(statement, syntax.Return):
                raise Mistake(following.position, "this line can never run", "Move it above the `return`.")
        return statements

    def function(self, children: list[Any]) -> syntax.Function:
        name, parameters, body = children
        return syntax.Function(name.position, name.name, parameters or [], body)

    def loop(self, children: list[Any]) -> syntax.Loop:
        name, over, body = children
        return syntax.Loop(name.position, name.name, over, body)

    def branch(self, children: list[Any]) -> syntax.Branch:
        *arms, otherwise = children
        return syntax.Branch(arms[0][0].position, arms, otherwise or [])

    def arm(self, children: list[Any]) -> tuple[Expression, Block]:
        test, body = children
        return test, body

    def draw(self, children: list[Any]) -> syntax.Draw:
        name, axes, value = children
        return syntax.Draw(name.position, name.name, axes or [], value)

    def transformed_draw(self, children: list[Any]) -> syntax.Draw:
        transform, arguments, value = children
        first, *others = arguments or [syntax.Argument(transform.position, None, syntax.Group(transform.position, []))]
        name, axes = (
            (first.value.array, first.value.indices) if isinstance(first.value, syntax.Index) else (first.value, [])
        )
        if others or first.keyword or not isinstance(name, Name):
            remedy = "The left of `~` is a name, or one function of a name, as in `log(y) ~ ...`."
            raise Mistake((others or [first])[0].position, "this cannot stand on the left of `~`", remedy)
        return syntax.Draw(name.position, name.name, axes, value, transform)

    def assign(self, children: list[Any]) -> syntax.Assign:
        name, axes, value = children
        if axes:
            raise Mistake(
                name.position,
                "`=` sets a whole name, with no shape or index",
                f"Draw with `{name.name}[...] ~ ...`, or build a vector with `{name.name} = [a, b, c]`.",
            )
        return syntax.Assign(name.position, name.name, value)

    def constant(self, children: list[Any]) -> syntax.Constant:
        _, name, value = children
        return syntax.Constant(name.position, name.name, value)

    def input(self, children: list[Any]) -> list[syntax.Input]:
        return children[1]

    def column(self, children: list[Any]) -> syntax.Input:
        name, axes, kind = children
        if kind and kind.name not in ("category", "date"):
            remedy = "Write `category` or `date`; numbers need none."
            raise Mistake(kind.position, f"unknown kind of input `{kind.name}`", remedy)
        if kind and axes:
            raise Mistake(name.position, f"a {kind.name} is a single column", "Declare each one by its own name.")
        return syntax.Input(name.position, name.name, axes or [], kind.name if kind else "number")

    def return_(self, children: list[Any]) -> syntax.Return:
        keyword, values = children[0], children[1] or []
        if len(values) == 1 and isinstance(values[0], syntax.Group):
            values = values[0].items
        return syntax.Return(get_position(keyword), values)

    def docstring(self, _: list[Any]) -> Block:
        return []

    def bare_name(self, children: list[Name]) -> Block:
        (name,) = children
        if name.name != "pass":
            raise Mistake(name.position, f"`{name.name}` alone does nothing", "Draw it with `~`, or set it with `=`.")
        return []

    def shape(self, children: list[Any]) -> list[Expression]:
        return children[0]

    def slice(self, children: list[Any]) -> syntax.Crossing | syntax.Slice:
        bounds: list[Any] = [None]
        for child in children:
            if isinstance(child, Token):
                bounds.append(None)
            elif child:
                bounds[-1] = child
        if all(isinstance(bound, Name) for bound in bounds):
            return syntax.Crossing(bounds[0].position, bounds)
        return syntax.Slice(bounds[0].position if bounds[0] else get_position(next(filter(None, children))), bounds)

    def conditional(self, children: list[Any]) -> syntax.Conditional:
        if_true, keyword, test, if_false = children
        return syntax.Conditional(get_position(keyword), test, if_true, if_false)

    def binary(self, children: list[Any]) -> syntax.Binary:
        left, op, right = children
        return syntax.Binary(get_position(op), op.value, left, right)

    def unary(self, children: list[Any]) -> syntax.Unary:
        op, operand = children
        return syntax.Unary(get_position(op), op.value, operand)

    def variable(self, children: list[Name]) -> Name:
        return children[0]

    def number(self, children: list[Token]) -> syntax.Number:
        number = syntax.Number(get_position(children[0]), float(children[0]))
        if math.isinf(number.value):
            raise Mistake(number.position, "this number is too large", "The largest is about 1.8e308.")
        return number

    def text(self, children: list[Token]) -> syntax.Text:
        (token,) = children
        quotes = 3 if token[:3] == 3 * token[0] else 1
        return syntax.Text(get_position(token), token[quotes:-quotes])

    def call(self, children: list[Any]) -> syntax.Call:
        name, arguments = children
        return syntax.Call(name.position, name.name, arguments or [])

    def indexed_call(self, children: list[Any]) -> syntax.Call:
        name, indices, arguments = children
        if not isinstance(name, Name) or len(indices) > 1:
            raise Mistake(name.position, "this cannot be called", "Multiply with `*`, or call a GP as in `f[g](x)`.")
        return syntax.Call(name.position, name.name, arguments or [], indices[0])

    def argument(self, children: list[Expression]) -> syntax.Argument:
        return syntax.Argument(children[0].position, None, children[0])

    def keyword_argument(self, children: list[Any]) -> syntax.Argument:
        name, value = children
        return syntax.Argument(name.position, name.name, value)

    def index(self, children: list[Any]) -> syntax.Index:
        array, indices = children
        return syntax.Index(array.position, array, indices)

    def vector(self, children: list[Any]) -> syntax.Vector:
        bracket, items = children
        return syntax.Vector(get_position(bracket), items)

    def group(self, children: list[Any]) -> Expression:
        bracket, items = children[0], children[1] or []
        return items[0] if len(items) == 1 else syntax.Group(get_position(bracket), items)

    def first(self, children: list[Any]) -> list[Any]:
        return [children[0]]

    def more(self, children: list[Any]) -> list[Any]:
        items, item = children
        items.append(item)
        return items

    def name(self, children: list[Token]) -> Name:
        return Name(get_position(children[0]), children[0].strip("`"))
