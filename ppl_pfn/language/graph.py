"""The typed graph that every engine reads.

| op | args | attr |
| --- | --- | --- |
| `constant` | | the number |
| `input`, `category` | | the column's name, or a key of `Program.categories` |
| `is_level` | | (category, label) |
| `level_index` | | (category, label); the value is that level's index |
| `is_observed_level` | | the category; the value has an item for each level |
| `level_max`, `level_argmax` | a vector over levels | the category |
| `latent`, `draw` | the linked parameters | the Family; a `latent` is drawn once, a `draw` once a row |
| `gp` | the kernel's settings, scale | the kernel's name, or a `ProductKernel`; with a shape, each item is a GP |
| `gp` | the GPs that are added | `"sum"` |
| `lagged` | | the Lag; the value is that of `Program.lagged[name]` in an earlier row, or 0 if there is none |
| `has_previous` | | the Lag; the value is whether there is such a row |
| `gp_call` | gp, point, and an index if the GP has a shape | |
| `ode` | initial state, time, parameters | the `OdeSystem`, which holds the derivative's own graph |
| `stack` | the items | |
| `index` | array, index | takes from the first axis |
| `take` | array, a vector of indices | likewise |
| `indices` | | a tuple of constant indices |
| `is_centered_level` | | the category; whether each item of the axis of a `ZeroSumNormal` is an observed level |
| `dense_level_indices` | | the category; the index of each level on that axis |
| `matmul` | left, right | |
| a key of `ELEMENTWISE` or `VECTOR` | the operands | |

A branch is a `where`: the draws of both sides are made, and one is kept. `ppl_pfn.density` lists the ops that it adds.
"""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Any

from ppl_pfn.language.source import Position
from ppl_pfn.language.support import Support

Shape = tuple[int | str, ...]  # an axis is a size, or the name of a category and so runs over its levels


@dataclass(frozen=True)
class Lag:
    """The arguments of `previous`."""

    name: str
    steps: int
    by: str | None  # the category within whose level the rows are counted


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Node:
    order: int  # larger than that of every argument
    op: str
    args: tuple[Node, ...]
    attr: Any
    shape: Shape
    support: Support
    position: Position  # where the program first asks for this value
    name: str = ""  # the variable that a random node was drawn for

    @property
    def is_drawn(self) -> bool:
        """Whether it is a source of randomness."""
        return self.op in ("latent", "gp", "draw")

    def __repr__(self) -> str:
        return f"<{self.order} {self.op} {self.name or self.attr or ''} {self.shape}>"


def find_ancestors(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """The roots and all that they are computed from, arguments first. A known node is listed, but not looked into."""
    found = set(roots)
    pending = list(found)
    while pending:
        node = pending.pop()
        if node not in known:
            fresh = set(node.args) - found
            found |= fresh
            pending += fresh
    return sorted(found, key=lambda node: node.order)


def find_descendants(nodes: Iterable[Node], sources: Iterable[Node]) -> set[Node]:
    """The sources, and those of the ordered `nodes` that are computed from one."""
    found = set(sources)
    for node in nodes:
        if not found.isdisjoint(node.args):
            found.add(node)
    return found


def find_alternatives(node: Node, known: Container[Node] = ()) -> list[Node]:
    """The values that branches choose among to give the node. A known node is not looked into."""
    pending, seen, found = [node], {node}, []
    while pending:
        node = pending.pop()
        if node.op == "where" and node not in known:
            pending += [side for side in dict.fromkeys(node.args[1:]) if side not in seen]
            seen.update(node.args[1:])
        else:
            found.append(node)
    return found


def is_affine_op(node: Node, positions: list[int]) -> bool:
    """Whether a deterministic `node` is affine in its arguments at `positions`."""
    match node.op:
        case "+" | "-" | "negate" | "stack" | "sum" | "cumsum":
            return True
        case "*" | "matmul":
            return len(positions) == 1
        case "/" | "index" | "take":
            return positions == [0]
        case "where":
            return 0 not in positions
    return False
