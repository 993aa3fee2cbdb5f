"""A program as it is written. Each node's position is where a message about it should point."""

from dataclasses import dataclass

from ppl_pfn.language.source import Position


@dataclass(eq=False, repr=False)
class Syntax:
    position: Position


@dataclass(eq=False, repr=False)
class Name(Syntax):
    name: str  # without backticks


@dataclass(eq=False, repr=False)
class Number(Syntax):
    value: float


@dataclass(eq=False, repr=False)
class Text(Syntax):
    value: str


@dataclass(eq=False, repr=False)
class Vector(Syntax):
    items: list[Expression]


@dataclass(eq=False, repr=False)
class Group(Syntax):
    """`(a, b)`, which only `return` takes. Brackets round a single expression leave no node."""

    items: list[Expression]


@dataclass(eq=False, repr=False)
class Unary(Syntax):
    op: str
    operand: Expression


@dataclass(eq=False, repr=False)
class Binary(Syntax):
    op: str
    left: Expression
    right: Expression


@dataclass(eq=False, repr=False)
class Conditional(Syntax):
    test: Expression
    if_true: Expression
    if_false: Expression


@dataclass(eq=False, repr=False)
class Crossing(Syntax):
    """`school:year`, between square brackets."""

    names: list[Name]


@dataclass(eq=False, repr=False)
class Slice(Syntax):
    bounds: list[Expression | None]  # start, stop, and any step


@dataclass(eq=False, repr=False)
class Index(Syntax):
    array: Expression
    indices: list[Expression]


@dataclass(eq=False, repr=False)
class Argument(Syntax):
    keyword: str | None
    value: Expression


@dataclass(eq=False, repr=False)
class Call(Syntax):
    name: str
    arguments: list[Argument]
    index: Expression | None = None  # the `g` of `f[g](x)`


@dataclass(eq=False, repr=False)
class Draw(Syntax):
    name: str
    axes: list[Expression]
    value: Expression
    transform: Name | None = None  # the `log` of `log(y) ~ ...`


@dataclass(eq=False, repr=False)
class Assign(Syntax):
    name: str
    value: Expression


@dataclass(eq=False, repr=False)
class Constant(Syntax):
    name: str
    value: Expression


@dataclass(eq=False, repr=False)
class Input(Syntax):
    """One column of an `input` statement."""

    name: str
    axes: list[Expression]
    kind: str  # "number", "category" or "date"


@dataclass(eq=False, repr=False)
class Return(Syntax):
    values: list[Expression]


@dataclass(eq=False, repr=False)
class Branch(Syntax):
    arms: list[tuple[Expression, Block]]  # the `if`, then each `elif`
    otherwise: Block


@dataclass(eq=False, repr=False)
class Loop(Syntax):
    name: str
    over: Expression
    body: Block


@dataclass(eq=False, repr=False)
class Function(Syntax):
    name: str
    parameters: list[Name]
    body: Block


Expression = Name | Number | Text | Vector | Group | Unary | Binary | Conditional | Crossing | Slice | Index | Call
Statement = Draw | Assign | Call | Constant | Input | Return | Branch | Loop | Function
Block = list[Statement]
