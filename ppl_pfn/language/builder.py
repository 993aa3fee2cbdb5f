"""Makes nodes: works out their shapes and supports, folds constants and shares equal values."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl_pfn.errors import ProgramError
from ppl_pfn.language.distributions import Family
from ppl_pfn.language.functions import ELEMENTWISE, NUMPY, VECTOR
from ppl_pfn.language.graph import Node, Shape, find_ancestors
from ppl_pfn.language.source import Position, Source
from ppl_pfn.language.support import BINARY, COUNT, REAL, Support
from ppl_pfn.numerics.arrays import BATCH_RANK, Array

_INVERSE_OPS = {"log": "exp", "logit": "sigmoid", "negate": "negate"}
_MAX_FOLDED_SIZE = 1000  # a folded vector takes a node for each item


def describe(shape: Shape) -> str:
    return f"shape [{', '.join(map(str, shape))}]" if shape else "a scalar"


class Builder:
    """Nodes take the current `position`, and errors point to it."""

    def __init__(self, source: Source, first_order: int = 0) -> None:
        self.source = source
        self.position = Position(1, 1)
        self.next_order = first_order
        self.folded_items = 0  # work on the items of vectors, which counts against the limit on steps
        self._shared: dict[tuple[Any, ...], Node] = {}
        self._constant_stacks: dict[Node, Array] = {}

    def make_error(self, problem: str, remedy: str = "") -> ProgramError:
        return self.source.make_error(self.position, problem, remedy)

    def intern_node(
        self, op: str, args: Sequence[Node] = (), attr: Any = None, shape: Shape = (), support: Support = REAL
    ) -> Node:
        """A value that its arguments determine."""
        key = (op, tuple(args), attr, shape)
        if key not in self._shared:
            self._shared[key] = self.create_node(op, args, attr, shape, support)
        return self._shared[key]

    def create_node(
        self, op: str, args: Sequence[Node], attr: Any, shape: Shape, support: Support, name: str = ""
    ) -> Node:
        self.next_order += 1
        return Node(self.next_order - 1, op, tuple(args), attr, shape, support, self.position, name)

    def constant(self, value: float) -> Node:
        value = float(value)
        return self.intern_node("constant", attr=value, support=Support.from_values([value], value.is_integer()))

    def get_value(self, node: Node) -> Array | None:
        """The value of a constant, or of a vector or matrix of constants."""
        return np.asarray(node.attr) if node.op == "constant" else self._constant_stacks.get(node)

    def _get_values(self, nodes: Sequence[Node]) -> list[Array] | None:
        if all(node.op == "constant" or node in self._constant_stacks for node in nodes):
            return [np.asarray(self.get_value(node)) for node in nodes]
        return None

    def _fold_constant(self, value: Array) -> Node:
        if not value.ndim:
            return self.constant(float(value))
        self.folded_items += len(value)
        return self.stack([self._fold_constant(item) for item in value])

    def input(self, name: str, shape: Shape = (), support: Support = REAL) -> Node:
        return self.intern_node("input", attr=name, shape=shape, support=support)

    def category(self, name: str) -> Node:
        return self.intern_node("category", attr=name, support=COUNT)

    def is_level(self, category: str, label: str) -> Node:
        return self.intern_node("is_level", attr=(category, label), support=BINARY)

    def apply(self, op: str, *operands: Node | float) -> Node:
        """An element-by-element function."""
        args = [operand if isinstance(operand, Node) else self.constant(operand) for operand in operands]
        shapes = list(dict.fromkeys(arg.shape for arg in args if arg.shape))
        if len(shapes) > 1:
            raise self.make_error(
                f"{describe(shapes[0])} does not match {describe(shapes[1])}",
                "Only scalars broadcast: index one side, or give both the same shape.",
            )
        shape = shapes[0] if shapes else ()
        if op == "where" and args[1].shape == args[2].shape == shape:
            if args[0].op == "constant" or args[1] is args[2]:
                return args[1] if args[0].attr else args[2]
        elif _INVERSE_OPS.get(op) == args[0].op:
            return args[0].args[0]
        function = ELEMENTWISE[op]
        with np.errstate(all="ignore"):
            if values := self._get_values(args):
                return self._fold_constant(function.compute(NUMPY, *values))
            return self.intern_node(op, args, shape=shape, support=function.support(*(arg.support for arg in args)))

    def apply_to_vector(self, op: str, vector: Node) -> Node:
        size = self.get_vector_size(op, vector)
        function = VECTOR[op]
        shape = () if function.reduces else vector.shape
        if (value := self.get_value(vector)) is not None:
            with np.errstate(all="ignore"):
                result = function.compute(NUMPY, value.reshape(size, *[1] * BATCH_RANK))
            return self._fold_constant(result.reshape(() if function.reduces else size))
        return self.intern_node(op, [vector], shape=shape, support=function.support(vector.support, size))

    def get_vector_size(self, op: str, vector: Node) -> int:
        if len(vector.shape) != 1:
            raise self.make_error(
                f"`{op}` takes a vector, not {describe(vector.shape)}", describe_vector_remedy(vector)
            )
        return self.verify_fixed_axis(op, vector.shape[0])

    def verify_fixed_axis(self, op: str, size: int | str) -> int:
        if isinstance(size, str):
            raise self.make_error(
                f"`{op}` cannot run over the levels of `{size}`: a query may bring a new one",
                f"Pick a row's own level with [{size}], or use a vector of fixed size.",
            )
        return size

    def stack(self, items: Sequence[Node]) -> Node:
        for item in items:
            if item.shape != items[0].shape:
                raise self.make_error(
                    f"a vector mixes {describe(items[0].shape)} and {describe(item.shape)}",
                    "Give all of its items the same shape.",
                )
        support = functools.reduce(operator.or_, (item.support for item in items))
        stack = self.intern_node("stack", items, shape=(len(items), *items[0].shape), support=support)
        if get_fixed_size(stack.shape) <= _MAX_FOLDED_SIZE and (values := self._get_values(items)):
            self._constant_stacks[stack] = np.array(values)
        return stack

    def index(self, array: Node, index: Node) -> Node:
        if not array.shape:
            raise self.make_error("a scalar cannot be indexed", "Remove the index, or draw the value with a shape.")
        axis = array.shape[0]
        if isinstance(axis, str):
            if index.op != "category" or index.attr != axis:
                remedy = f"Index it with `{axis}`."
                if index.op == "category" and ":" not in axis + index.attr:
                    remedy += " For columns that share their levels, number those and index a vector of fixed size."
                raise self.make_error(f"this axis runs over the levels of `{axis}`", remedy)
        elif index.op == "category":
            raise self.make_error(
                f"`{index.attr}` is a category, but this axis has the fixed size {axis}",
                f"Draw one value for each level, as in `a[{index.attr}] ~ ...`.",
            )
        elif index.shape:
            raise self.make_error(f"an index is a scalar, not {describe(index.shape)}", "Pick one item at a time.")
        elif index.op == "constant":
            if not (index.support.integer and 0 <= index.attr < axis):
                raise self.make_error(f"index {index.attr:g} is out of range", f"Indices run from 0 to {axis - 1}.")
            if array.op == "stack":
                return array.args[int(index.attr)]
        elif is_continuous_draw(index):
            raise self.make_error("an index is a whole number, not a continuous draw", "Draw it from `Categorical`.")
        elif index.support.high < 0 or index.support.low > axis - 1:
            raise self.make_error("this index is always out of range", f"Indices run from 0 to {axis - 1}.")
        return self.intern_node("index", [array, index], shape=array.shape[1:], support=array.support)

    def matmul(self, left: Node, right: Node) -> Node:
        ranks_fit = len(left.shape) in (1, 2) and len(right.shape) in (1, 2)
        if not ranks_fit or left.shape[-1] != right.shape[0]:
            raise self.make_error(
                f"cannot multiply {describe(left.shape)} by {describe(right.shape)}",
                "Both sides are vectors or matrices, and the last axis of the left matches the first of the right.",
            )
        size = self.verify_fixed_axis("@", right.shape[0])
        shape = left.shape[:-1] + right.shape[1:]
        if get_fixed_size(shape) <= _MAX_FOLDED_SIZE and (values := self._get_values([left, right])):
            with np.errstate(all="ignore"):
                return self._fold_constant(values[0] @ values[1])
        support = VECTOR["sum"].support(ELEMENTWISE["*"].support(left.support, right.support), size)
        return self.intern_node("matmul", [left, right], shape=shape, support=support)

    def link(self, family: Family, index: int, argument: Node) -> Node:
        """The value that the graph holds for a parameter, from the argument as a program gives it."""
        parameter = family.parameters[index]
        if parameter.rank and parameter.link == "log" and argument.op == "softmax":
            return argument.args[0]  # class probabilities are normalised again
        if parameter.link:
            return self.apply(parameter.link, argument)  # NaN outside the domain
        return self.confine(argument, parameter.domain)

    def confine(self, node: Node, domain: Support) -> Node:
        """The same value, but NaN outside the domain."""
        return node if node.support.is_within(domain) else self.apply("within", node, domain.low, domain.high)

    def draw(self, op: str, family: Family, parameters: Sequence[Node], shape: Shape, name: str) -> Node:
        """`op` is "latent" or "draw". The parameters are linked, and broadcast to `shape` from its end."""
        sizes = [node.shape[-1] for node, p in zip(parameters, family.parameters, strict=True) if p.rank]
        size = int(sizes[0]) if sizes else 0
        support = family.support(tuple(node.support for node in parameters), size)
        return self.create_node(op, parameters, family, shape, support, name)


def describe_vector_remedy(node: Node) -> str:
    """For a reduction of a value that is no vector. That of a row's scalar is usually meant over its column."""
    if not node.shape and any(item.op in ("input", "draw") for item in find_ancestors([node])):
        return (
            "A row cannot read the other rows. Compute a column's statistic beforehand, and give it as a constant: "
            "`const X_MEAN = 4.2`, and then `x - X_MEAN`."
        )
    return "Write a vector as [a, b, c]."


def get_fixed_size(shape: Shape) -> int:
    """The number of values, counting one level for each category."""
    return math.prod(axis for axis in shape if isinstance(axis, int))


def get_draw_family(node: Node) -> Family | None:
    """The family of a draw, or of an item of one."""
    while node.op == "index":
        node = node.args[0]
    return node.attr if node.op in ("latent", "draw") else None


def is_continuous_draw(node: Node) -> bool:
    return get_draw_family(node) is not None and not node.support.integer
