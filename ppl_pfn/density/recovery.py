"""Writes a draw that a column determines as a function of that column, so that later rows can read it from the data."""

from collections.abc import Container
from dataclasses import replace

from ppl_pfn.language.builder import Builder
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.language.program import Program

_UNARY_INVERSES = {"exp": "log", "log": "exp", "sigmoid": "logit", "negate": "negate", "expm1": "log1p"}


def find_hidden_draws(value: Node, columns: Container[Node]) -> list[Node]:
    """The row draws that `value` depends on, other than through `columns`."""
    return [node for node in find_ancestors([value], columns) if node.op == "draw" and node not in columns]


def recover_draws(program: Program, builder: Builder) -> Program:
    """Restates the lagged and the selected values: with `y = mean + error`, they read `error` as `y - mean`."""
    columns, recovered = {*program.drawn_columns.values()}, dict[Node, Node]()

    def restate(value: Node) -> Node:
        mapped = dict(recovered)
        for node in find_ancestors([value], columns):
            args = tuple(mapped.get(arg, arg) for arg in node.args)
            if node not in mapped and node not in columns and args != node.args:
                builder.position = node.position
                mapped[node] = builder.create_node(node.op, args, node.attr, node.shape, node.support, node.name)
        return mapped.get(value, value)

    for column in sorted(columns, key=lambda node: node.order):
        node, value, builder.position = column, column, column.position
        while node.op != "draw":
            random = [index for index, arg in enumerate(node.args) if find_hidden_draws(restate(arg), columns)]
            if len(random) != 1 or node.args[random[0]].shape != node.shape:
                break
            others = [restate(arg) for index, arg in enumerate(node.args) if index != random[0]]
            if (inverse := _invert(node, random[0], value, others, builder)) is None:
                break
            node = node.args[random[0]]
            recovered[node] = value = inverse
    lagged = {name: restate(value) for name, value in program.lagged.items()}
    return replace(program, lagged=lagged, selected=program.selected and restate(program.selected))


def _invert(node: Node, position: int, result: Node, others: list[Node], builder: Builder) -> Node | None:
    """The argument at `position` that gives `result`."""
    op, argument = node.op, node.args[position]
    match op, position:
        case "+", _:
            return builder.apply("-", result, *others)
        case "*", _:
            may_be_zero = others[0].support.integer and others[0].support.low <= 0 <= others[0].support.high
            return None if may_be_zero else builder.apply("/", result, *others)
        case (("-" | "/"), 0):
            return builder.apply("+" if op == "-" else "*", result, *others)
        case (("-" | "/"), 1):
            return builder.apply(op, *others, result)
    if op not in _UNARY_INVERSES:
        return None
    # `Builder.apply` would cancel the inverse, and give the draw again.
    return builder.intern_node(_UNARY_INVERSES[op], [result], shape=argument.shape, support=argument.support)
