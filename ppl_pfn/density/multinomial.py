"""Writes a row's `Multinomial` as a chain of binomials, so that its items can be columns of their own.

The chain starts with the items that are inputs, and then the target. The others come last, and so drop out.
"""

from collections.abc import Mapping

from ppl_pfn.language.builder import Builder
from ppl_pfn.language.distributions import FAMILIES
from ppl_pfn.language.graph import Node
from ppl_pfn.language.program import Program
from ppl_pfn.language.support import COUNT


class MultinomialRewriter:
    def __init__(self, program: Program, column_names: Mapping[Node, str], builder: Builder) -> None:
        """`column_names` holds the modelled inputs."""
        self._column_names, self._builder = column_names, builder
        self._columns = [node for node in (*column_names, program.target) if _is_item(node)]
        self._items: dict[Node, dict[int, Node]] = {}

    def rewrite_node(self, node: Node, copy: Node) -> Node:
        """`copy` is `node` with its arguments rewritten."""
        if _is_item(node) and node.args[0] in self._items:
            return self._items[node.args[0]][int(node.args[1].attr)]
        if node.op != "draw" or node.attr is not FAMILIES["Multinomial"] or len(node.shape) > 1:
            return copy
        return copy if node in self._column_names else self._build_chain(node, *copy.args)

    def _build_chain(self, draw: Node, remaining: Node, logits: Node) -> Node:
        builder, size = self._builder, int(draw.shape[0])
        columns = {int(node.args[1].attr): node for node in self._columns if node.args[0] is draw}
        order = [*columns, *(index for index in range(size) if index not in columns)]
        ordered_logits = [builder.index(logits, builder.constant(index)) for index in order]
        later_logits = ordered_logits[-1:]  # from the end: the log of the total weight from each item on
        for logit in ordered_logits[-2:0:-1]:
            later_logits.append(builder.apply("logaddexp", logit, later_logits[-1]))
        items, values = self._items.setdefault(draw, {}), {}
        for index, logit in zip(order, ordered_logits, strict=True):
            items[index] = remaining = builder.confine(remaining, COUNT)
            if index != order[-1]:
                log_odds = builder.apply("-", logit, later_logits.pop())
                log_odds = builder.apply("where", builder.apply("==", logit, -float("inf")), logit, log_odds)
                items[index] = builder.draw("draw", FAMILIES["Binomial"], [remaining, log_odds], (), draw.name)
            name = self._column_names.get(columns[index]) if index in columns else None
            values[index] = builder.input(name, (), columns[index].support) if name else items[index]
            remaining = builder.apply("-", remaining, values[index])
        return builder.stack([values[index] for index in range(size)])


def _is_item(node: Node) -> bool:
    return node.op == "index" and node.args[1].op == "constant"
