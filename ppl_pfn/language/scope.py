"""What is known while a program is lowered to its graph."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from ppl_pfn.errors import ProgramError
from ppl_pfn.language import syntax
from ppl_pfn.language.builder import Builder, describe, get_fixed_size
from ppl_pfn.language.distributions import Family
from ppl_pfn.language.graph import Node, Shape
from ppl_pfn.language.limits import MAX_AXES, MAX_DEPTH, MAX_STEPS, MAX_VALUES, make_limit_error
from ppl_pfn.language.program import Censoring, Labels
from ppl_pfn.language.source import Position, suggest_spelling
from ppl_pfn.language.support import Support

PRIOR, ROW = "latent_prior", "sample_single_example"
BUILT_IN_CONSTANTS = {"pi": math.pi, "inf": math.inf}


@dataclass(frozen=True)
class Unusable:
    """A name that branches left without one clear value. That is an error only if the name is then used."""

    problem: str
    remedy: str


@dataclass
class Context:
    """The state of one compilation."""

    builder: Builder
    helpers: Mapping[str, syntax.Function]
    categories: tuple[str, ...]
    # Expressions hold calls and calls hold statements; passing this in keeps the imports one-way.
    inline: Callable[[Context, syntax.Call, dict[str, Node]], Node]
    lower_number: Callable[[Scope, syntax.Expression], Node]  # likewise, for the arguments of distributions
    phase: Literal["constant", "latent", "draw"] = "constant"  # the last two are the ops of their random nodes
    constants: dict[str, Node] = field(default_factory=dict)
    prior_names: set[str] = field(default_factory=set)  # all that `latent_prior` sets, returned or not
    random_nodes: list[Node] = field(default_factory=list)
    gp_points: dict[Node, Shape] = field(default_factory=dict)
    crossings: dict[str, tuple[str, ...]] = field(default_factory=dict)
    labels: dict[Node, Labels] = field(default_factory=dict)
    censored: dict[Node, Censoring] = field(default_factory=dict)
    weight: Node | None = None
    row_scopes: list[dict[str, Node | Unusable]] = field(default_factory=list)  # the row's names at each `return`
    lag_leaves: list[Node] = field(default_factory=list)  # one for each call of `previous`
    lag_supports: dict[str, Support] = field(default_factory=dict)  # assumed for the names that `previous` reads
    warnings: dict[Position, str] = field(default_factory=dict)
    calls: list[str] = field(default_factory=list)  # the helpers being inlined
    depth: int = 0
    steps: int = 0

    def get_builder(self, position: Position) -> Builder:
        self.builder.position = position
        return self.builder

    def draw(self, position: Position, family: Family, linked: Sequence[Node], shape: Shape, name: str) -> Node:
        self.random_nodes.append(self.get_builder(position).draw(self.phase, family, linked, shape, name))
        return self.random_nodes[-1]

    def make_error(self, position: Position, problem: str, remedy: str) -> ProgramError:
        return self.builder.source.make_error(position, problem, remedy)

    def warn(self, position: Position, problem: str, remedy: str) -> None:
        if position not in self.warnings:
            self.warnings[position] = self.builder.source.format_message(position, f"warning: {problem}", remedy)

    def count_steps(self, position: Position, steps: int = 1) -> None:
        self.steps += steps
        if self.steps + self.builder.folded_items > MAX_STEPS:
            problem = f"with loops unrolled and helpers inlined, the program passes the limit of {MAX_STEPS:,} steps"
            raise make_limit_error(self.builder.source, position, problem, "Use vector operations in place of loops.")

    def enter(self, position: Position) -> None:
        self.count_steps(position)
        self.depth += 1
        if self.depth > MAX_DEPTH:
            problem = f"expressions, blocks and calls are nested past the limit of {MAX_DEPTH} levels"
            raise make_limit_error(self.builder.source, position, problem, "Give names to the inner parts.")

    def leave(self) -> None:
        self.depth -= 1

    def verify_size(self, position: Position, shape: Shape) -> None:
        if len(shape) > MAX_AXES or get_fixed_size(shape) > MAX_VALUES:
            problem = f"{describe(shape)} is past the limit of {MAX_VALUES:,} numbers on {MAX_AXES} axes"
            raise make_limit_error(self.builder.source, position, problem, "Use a smaller shape.")


@dataclass
class PendingDraw:
    """The left side of the `~` whose right side is being lowered."""

    name: str
    shape: Shape | None
    right_side: syntax.Expression
    node: Node | None = None
    censoring: Censoring | None = None


@dataclass
class Scope:
    """The names of one run of one function, along one path."""

    context: Context
    function: str
    values: dict[str, Node | Unusable] = field(default_factory=dict)
    reassignable: frozenset[str] = frozenset()  # set before the loop that is being unrolled
    counters: frozenset[str] = frozenset()  # of the loops that are being unrolled
    pending: PendingDraw | None = None

    def lower_number(self, expression: syntax.Expression) -> Node:
        return self.context.lower_number(self, expression)

    def fork(self, position: Position) -> Scope:
        self.context.count_steps(position, len(self.values) // 16)
        return replace(self, values=dict(self.values))

    def assign(self, position: Position, name: str, value: Node) -> None:
        if name in self.values:
            if name not in self.reassignable or name in self.counters:
                remedy = "A name is set once on each path: choose another for the new value."
                raise self.context.make_error(position, f"`{name}` is already set", remedy)
        elif name in self.context.constants:
            raise self.context.make_error(position, f"`{name}` is already a constant", "Choose another name.")
        self.values[name] = value

    def look_up(self, position: Position, name: str) -> Node:
        value = self.values.get(name) or self.context.constants.get(name)
        if isinstance(value, Unusable):
            raise self.context.make_error(position, value.problem, value.remedy)
        if value is not None:
            return value
        # A latent called `pi` that the row forgot to take must not turn into 3.14.
        if name in BUILT_IN_CONSTANTS and not (self.function == ROW and name in self.context.prior_names):
            return self.context.get_builder(position).constant(BUILT_IN_CONSTANTS[name])
        raise self.context.make_error(position, f"`{name}` is not defined here", self._suggest_remedy(name))

    def _suggest_remedy(self, name: str) -> str:
        context = self.context
        if name in context.helpers:
            return f"It is a function: call it, as in `{name}(...)`."
        if self.function == ROW and name in context.prior_names:
            return f"Return it from `{PRIOR}`, and list it among the parameters of `{ROW}`."
        if self.function == PRIOR and name in context.categories:
            return f"In `{PRIOR}` a category is only an axis on the left of `~`, as in `a[{name}] ~ ...`."
        if self.function == ROW and self.pending and name == self.pending.name:
            return f"For its value in the row before, write `previous({name}, 0)`."
        if name in ("True", "False"):
            return "Write 1 for true and 0 for false."
        if nearest := suggest_spelling(name, [*self.values, *context.constants]):
            return nearest
        if self.function in context.helpers:
            return "A helper sees only its parameters and the constants: pass the value in."
        if self.function == ROW:
            return f"Set it before this line, or declare a column with `input {name}`."
        return "Set it before this line."
