"""Writes each GP as a linear function of standard normal latents, so that the rest of the code sees no GP.

f(x) = scale * (basis(x) . weights + residual). The weights are one latent for each inducing point. The residual is the
part of f(x) that the inducing points leave open: it is zero for the observed rows, and drawn afresh for a query.
The GPs of `f[g]` share their inducing points, and each has weights of its own.
"""

from dataclasses import dataclass, field, replace

from ppl_pfn.language.builder import Builder
from ppl_pfn.language.distributions import FAMILIES
from ppl_pfn.language.graph import Node, Shape
from ppl_pfn.language.processes import count_lengthscales, get_parts
from ppl_pfn.language.program import Program
from ppl_pfn.language.rewrite import rewrite


@dataclass(eq=False)
class Process:
    axis: str  # the name of the axis over its inducing points
    inducing_points: Node
    weights: Node
    name: str  # under which `latent_prior` returns it, if it does
    has_input_lengthscales: bool  # whether each of its inputs has a lengthscale, and so units, of its own
    value: Node | None = None  # of its first call
    points: list[Node] = field(default_factory=list)  # one for each call, as are the lists below
    indices: list[Node] = field(default_factory=list)  # the `g` of `f[g](x)`; empty for a single GP
    bases: list[Node] = field(default_factory=list)
    fresh: list[Node] = field(default_factory=list)  # the standard normal latents of the residuals
    residuals: list[Node] = field(default_factory=list)
    _factor: list[list[Node]] = field(default_factory=list)  # rows of the residuals' Cholesky factor

    def call(self, builder: Builder, gp: Node, point: Node, index: Node | None = None) -> Node:
        """f(point). Its residual is correlated with those of the row's earlier calls."""
        settings, scale = gp.args
        apply = builder.apply
        basis = builder.intern_node("gp_basis", [settings, self.inducing_points, point], gp.attr, (self.axis,))
        weights = self.weights
        if index:
            self.indices.append(index)
            weights, scale = builder.index(weights, index), builder.index(scale, index) if scale.shape else scale
        self.points.append(point)
        self.bases.append(basis)
        self.fresh.append(_draw_standard_normal(builder, (), gp.name))
        row: list[Node] = []
        self._factor.append(row)
        for call, (other, other_basis, other_row) in enumerate(zip(self.points, self.bases, self._factor, strict=True)):
            rest = builder.intern_node("kernel", [settings, point, other], gp.attr)
            rest = apply("-", rest, builder.intern_node("matmul", [basis, other_basis]))
            if index and index is not self.indices[call]:
                rest = apply("*", rest, apply("==", index, self.indices[call]))
            for left, right in zip(row, other_row, strict=False):
                rest = apply("-", rest, apply("*", left, right))
            row.append(
                apply("sqrt", apply("max", rest, 1e-12)) if other_row is row else apply("/", rest, other_row[-1])
            )
        self.residuals.append(builder.matmul(builder.stack(row), builder.stack(self.fresh)))
        value = apply("*", scale, apply("+", builder.intern_node("matmul", [basis, weights]), self.residuals[-1]))
        self.value = self.value or value
        return value


def _draw_standard_normal(builder: Builder, shape: Shape, name: str) -> Node:
    return builder.draw("latent", FAMILIES["Normal"], [builder.constant(0), builder.constant(1)], shape, name)


def _get_returned_name(program: Program, gp: Node) -> str:
    """The parts of a sum `f` are `f[0]`, `f[1]` and so on, unless they are returned themselves."""
    returned = {name: node for name, node in program.latents.items() if node.op == "gp"}
    names = [name for name, node in returned.items() if node is gp]
    names += [f"{name}[{i}]" for name, node in returned.items() for i, part in enumerate(get_parts(node)) if part is gp]
    return names[0] if names else ""


def expand_processes(program: Program, builder: Builder) -> tuple[Program, list[Process]]:
    processes: dict[Node, Process] = {}

    def expand(_: Node, node: Node) -> Node:
        if node.op != "gp_call":
            return node
        gp, *arguments = node.args
        if gp not in processes:
            axis = f"`anchor {len(processes)}"  # no name in a program holds a backtick
            name = _get_returned_name(program, gp)
            weights = _draw_standard_normal(builder, (*gp.shape, axis), gp.name)
            processes[gp] = Process(
                axis, builder.intern_node("anchors", attr=axis), weights, name, max(count_lengthscales(gp)) > 1
            )
        return processes[gp].call(builder, gp, *arguments)

    expanded = program.with_nodes(rewrite(builder, program.nodes, expand))
    latents = {name: node for name, node in expanded.latents.items() if node.op != "gp"}
    return replace(expanded, latents=latents), list(processes.values())
