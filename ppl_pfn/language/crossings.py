"""`school:year`: a category with one level for each combination that occurs."""

from ppl_pfn.language import syntax
from ppl_pfn.language.graph import Node
from ppl_pfn.language.scope import ROW, Scope


def name_crossed_axis(scope: Scope, crossing: syntax.Crossing) -> str:
    """The axis's name, with the columns in the order of their declarations, so that `a:b` and `b:a` are one."""
    context, columns = scope.context, []
    for item in crossing.names:
        value = scope.values.get(item.name)
        column = value.attr if isinstance(value, Node) and value.op == "category" else item.name
        if column not in context.categories:
            remedy = (
                "The bounds of a slice are constants, and a slice cannot stand in a declared shape."
                if value or item.name in context.constants
                else f"Declare `input {column}: category` in `{ROW}`."
            )
            raise context.make_error(item.position, f"`:` joins categories, and `{item.name}` is not one", remedy)
        if column in columns:
            raise context.make_error(item.position, f"`{column}` is listed twice", "List it once.")
        columns.append(column)
    ordered = tuple(column for column in context.categories if column in columns)
    name = ":".join(ordered)
    if name in context.categories or context.crossings.setdefault(name, ordered) != ordered:
        raise context.make_error(crossing.position, f"`{name}` already names another category", "Rename that column.")
    return name
