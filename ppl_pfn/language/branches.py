"""Joins the two sides of a branch: the names that they set, and what they return."""

from dataclasses import dataclass, replace

from ppl_pfn.language.builder import describe
from ppl_pfn.language.factors import FACTOR_TOTAL
from ppl_pfn.language.graph import Node
from ppl_pfn.language.scope import Context, Unusable
from ppl_pfn.language.source import Position, format_names

Values = dict[str, Node | Unusable]


@dataclass(frozen=True)
class Exit:
    """A `return`. Of a block's exits, the first whose condition holds is taken."""

    position: Position
    values: dict[str, Node]
    condition: Node | None = None  # None where it is certain


@dataclass(frozen=True)
class Outcome:
    """What running a block leaves behind."""

    values: Values
    exits: list[Exit]


def always_returns(exits: list[Exit]) -> bool:
    return bool(exits) and exits[-1].condition is None


def join(context: Context, position: Position, test: Node, if_true: Outcome, if_false: Outcome) -> Outcome:
    context.count_steps(position, len(if_true.exits) + len(if_false.exits))
    if always_returns(if_true.exits):
        return Outcome(if_false.values, [replace(merge_exits(context, if_true.exits), condition=test), *if_false.exits])
    exits = _guard_exits(context, position, test, if_true.exits)
    if if_false.exits:
        exits += _guard_exits(context, position, context.get_builder(position).apply("not", test), if_false.exits)
    if always_returns(if_false.exits):
        return Outcome(if_true.values, exits)
    values: Values = {}
    for name in if_true.values | if_false.values:
        values[name] = _choose(context, position, name, test, if_true.values.get(name), if_false.values.get(name))
    return Outcome(values, exits)


def _guard_exits(context: Context, position: Position, test: Node, exits: list[Exit]) -> list[Exit]:
    builder = context.get_builder(position)
    return [
        replace(exit_, condition=builder.apply("and", test, exit_.condition) if exit_.condition else test)
        for exit_ in exits
    ]


def _choose(
    context: Context,
    position: Position,
    name: str,
    test: Node,
    if_true: Node | Unusable | None,
    if_false: Node | Unusable | None,
) -> Node | Unusable:
    if if_true is None or if_false is None:
        remedy = f"Set it on each branch of the `if` on line {position.line}, with an `else`."
        return Unusable(f"`{name}` is not set on every path", remedy)
    if if_true is if_false or isinstance(if_true, Unusable):
        return if_true
    if isinstance(if_false, Unusable):
        return if_false
    subject = f"`{name}`" if name else "the result"
    if {if_true.op, if_false.op} & {"category", "gp"}:
        return Unusable(f"a branch cannot choose which category or GP {subject} is", "Branch on the numbers they give.")
    if if_true.shape != if_false.shape:
        problem = f"{subject} differs between branches: {describe(if_true.shape)} and {describe(if_false.shape)}"
        return Unusable(problem, "Give it the same shape on every branch.")
    context.count_steps(position)
    return context.get_builder(position).apply("where", test, if_true, if_false)


def merge_exits(context: Context, exits: list[Exit]) -> Exit:
    """One certain exit in place of several, of which the last is certain."""
    *earlier, merged = exits
    for exit_ in reversed(earlier):
        assert exit_.condition is not None
        if list(exit_.values) != list(merged.values):
            names = [name for name in exit_.values if name != FACTOR_TOTAL]
            remedy = f"Return {format_names(names) or 'nothing'} here too, as line {exit_.position.line} does."
            raise context.make_error(merged.position, "every `return` must list the same names", remedy)
        values = {}
        for name, value in exit_.values.items():
            chosen = _choose(context, exit_.position, name, exit_.condition, value, merged.values[name])
            if isinstance(chosen, Unusable):
                raise context.make_error(exit_.position, chosen.problem, chosen.remedy)
            values[name] = chosen
        merged = replace(merged, values=values)
    return merged
