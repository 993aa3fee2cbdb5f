"""Runs a program forwards."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from ppl_pfn.data.history import start_series
from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import derive_likelihood, get_series
from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.interpreter.paths import PathSimulator
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.language.program import Program
from ppl_pfn.numerics.arrays import Array, get_chunk_slices

MAX_INDUCING_POINTS = 1024


@dataclass(frozen=True, eq=False)
class Simulation:
    rows: Rows
    layout: ParameterLayout
    position: Array  # (column,) the latents that made the rows


def simulate(program: Program, given: Mapping[str, Array], rows: int, rng: np.random.Generator) -> Simulation:
    """One data set. `given` holds the inputs that the program does not model, and any others that are to be fixed."""
    likelihood = derive_likelihood(program)
    program = likelihood.program
    table = Rows(dict(given), np.full(rows, np.nan), np.arange(rows))
    table = start_series(table) if likelihood.series else table
    layout = ParameterLayout.without_inducing_points(likelihood, table)
    position = rng.standard_normal(layout.dimension)
    seed = rng.integers(2**63)  # both passes below make the same row draws

    def compute(outputs: Mapping[str, Node]) -> dict[str, Array]:
        if likelihood.series and program.target_name in outputs:
            values = simulate_series(layout, position[None], outputs, table, np.random.default_rng(seed))
        else:
            values = run_forward(layout, position[None], outputs, table, np.random.default_rng(seed))
        return {name: value[..., 0, :] for name, value in values.items()}

    drawn = {name: node for name, node in program.inputs.items() if name not in given}
    if likelihood.processes:  # a GP's inducing points are among the inputs, so those come first
        upstream = set(
            find_ancestors([point for process in likelihood.processes for point in process.points + process.indices])
        )
        table = replace(table, inputs={**given, **compute({n: node for n, node in drawn.items() if node in upstream})})
        layout = ParameterLayout.from_rows(likelihood, table, MAX_INDUCING_POINTS)
        position = np.concatenate([position, rng.standard_normal(layout.dimension - len(position))])
    values = compute({**drawn, program.target_name: program.target})
    target = values.pop(program.target_name)
    table = replace(table, inputs={**given, **values}, target=target)
    return Simulation(start_series(table) if likelihood.series else table, layout, position)


def simulate_series(
    layout: ParameterLayout, positions: Array, names: Collection[str], rows: Rows, rng: np.random.Generator
) -> dict[str, Array]:
    """(*shape, particle, row) for each of the columns `names`, in a new series with the inputs that `rows` hold."""
    series = get_series(layout.likelihood)
    program, columns = series.program, {**series.program.inputs, series.program.target_name: series.program.target}
    absent = {name: np.full((*layout.get_shape(columns[name]), len(rows)), np.nan) for name in program.drawn_inputs}
    rows = start_series(replace(rows.without_target(), inputs={**absent, **rows.inputs}))
    residuals = {node: np.zeros((1, len(positions), 1)) for process in series.processes for node in process.residuals}
    simulator = PathSimulator(program, rows.take(slice(0)), rows)
    values = simulator.run(layout, positions, {columns[name] for name in names}, rng, {}, residuals)
    return {name: values[columns[name]][..., 0, :, :] for name in names}


def run_forward(
    layout: ParameterLayout,
    positions: Array,
    outputs: Mapping[str, Node],
    rows: Rows,
    rng: np.random.Generator,
    residuals: Mapping[Node, Array] | None = None,
) -> dict[str, Array]:
    """(*shape, particle, row) for each output. Inputs that the rows hold are taken from them, and the rest is drawn.

    `residuals` (1, particle, row) are those of the GPs, by default zero.
    """
    likelihood = layout.likelihood
    known = layout.get_input_values(rows) | dict.fromkeys(likelihood.residuals, np.zeros((1, 1, 1)))
    nodes = find_ancestors(outputs.values(), known)
    known |= layout.get_leaf_values(nodes, rows)
    draws = [node for node in likelihood.program.nodes if node.op == "draw"]
    results = {name: np.empty((*layout.get_shape(node), len(positions), len(rows))) for name, node in outputs.items()}
    for chunk in get_chunk_slices(
        len(positions),
        len(rows) + sum(len(inducing_points) ** 2 // 8 for inducing_points in layout.inducing_points.values()),
    ):
        noise = {
            node: rng.standard_normal((*layout.get_shape(node), 1, len(positions[chunk]), len(rows))) for node in draws
        }
        known |= {node: value[:, chunk] for node, value in (residuals or {}).items()}
        values = Evaluator(noise | layout.unpack(positions[chunk])).run(nodes, known)
        for name, node in outputs.items():
            results[name][..., chunk, :] = values[node][..., 0, :, :]
    return results
