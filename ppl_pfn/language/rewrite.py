"""Copies a graph with some of its nodes replaced."""

from collections.abc import Callable, Iterable

from ppl_pfn.language.builder import Builder
from ppl_pfn.language.graph import Node


def rewrite(builder: Builder, nodes: Iterable[Node], replace: Callable[[Node, Node], Node]) -> dict[Node, Node]:
    """Maps each of the ordered nodes to `replace(the node, the node with its arguments mapped)`."""
    mapped: dict[Node, Node] = {}
    for node in nodes:
        builder.position = node.position
        args = tuple(mapped[arg] for arg in node.args)
        copy = (
            node
            if args == node.args
            else builder.create_node(node.op, args, node.attr, node.shape, node.support, node.name)
        )
        mapped[node] = replace(node, copy)
    return mapped
