"""Text labels for the classes of a draw."""

from ppl_pfn.language import syntax
from ppl_pfn.language.distributions.discrete import OrderedLogistic
from ppl_pfn.language.graph import Node, find_alternatives
from ppl_pfn.language.program import Labels
from ppl_pfn.language.scope import Context
from ppl_pfn.language.source import Position, format_names

LABELLED = ("Bernoulli", "Categorical", "OrderedLogistic")  # the families that take `labels=`


def format_number_as_label(value: float) -> str:
    return str(int(value) if value.is_integer() else value)


def read_labels(context: Context, expression: syntax.Expression, draw: Node) -> Labels:
    items = expression.items if isinstance(expression, syntax.Vector) else []
    literals = [item for item in items if isinstance(item, syntax.Text | syntax.Number)]
    names = [
        item.value.strip() if isinstance(item, syntax.Text) else format_number_as_label(item.value) for item in literals
    ]
    if not items or len(names) < len(items) or not all(names):
        raise context.make_error(expression.position, "`labels` is a list of texts", 'Write `labels=["no", "yes"]`.')
    if len(names) != (count := int(draw.support.high) + 1):
        problem = f"this distribution has {count} classes, but `labels` has {len(names)}"
        raise context.make_error(expression.position, problem, "Give one label for each class, starting with class 0.")
    if len(set(names)) < count:
        raise context.make_error(
            expression.position, "two classes have the same label", "Give each a label of its own."
        )
    return Labels(tuple(names), isinstance(draw.attr, OrderedLogistic))


def find_labels(context: Context, position: Position, node: Node) -> Labels | None:
    """Those of a draw, or of the draws that branches choose among."""
    found = {context.labels.get(side) for side in find_alternatives(node)} if context.labels else {None}
    if len(found) > 1:
        raise context.make_error(
            position, "the labels differ between branches", "Give the same `labels` on every branch."
        )
    return found.pop()


def find_class(context: Context, text: syntax.Text, labels: Labels) -> int:
    if text.value not in labels.names:
        raise context.make_error(
            text.position, f"`{text.value}` is not a label", f"The labels are {format_names(labels.names)}."
        )
    return labels.names.index(text.value)
