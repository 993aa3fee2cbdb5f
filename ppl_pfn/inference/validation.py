"""Refuses, before any long work, data that are too large or that the program cannot produce."""

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import Likelihood
from ppl_pfn.errors import DataError, LimitError
from ppl_pfn.inference.error_messages import describe_impossible_row
from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.interpreter.quadrature import build_quadrature_rule
from ppl_pfn.interpreter.row_weights import compute_row_weights
from ppl_pfn.language.program import Program
from ppl_pfn.samplers.selection import SamplingResult
from ppl_pfn.targets.posterior import MAX_DENSE_DIMENSION, MAX_DENSE_JACOBIAN_SIZE, Posterior, Resolution
from ppl_pfn.utils.wording import format_count

MAX_LATENTS = 100_000
MAX_CELLS = 40_000_000  # rows, times the components of a row
MAX_LEVEL_GP_CELLS = 100_000_000  # about 2 GB
MAX_DRAWN = 100_000_000  # values that one call returns
DENSE_LIMIT_NOTE = (
    " This limit applies only to a program with a GP, a simulator, or a likelihood that jumps in a latent."
)


def verify_size(likelihood: Likelihood, rows: Rows) -> None:
    layout = ParameterLayout.from_rows(likelihood, rows, Resolution().max_inducing_points)
    sizes = {node: int(np.prod(layout.get_shape(node), dtype=float)) for node in likelihood.latents}
    total, count = sum(sizes.values()), build_quadrature_rule(likelihood, 1).count
    dense = layout.dense_dimension if total <= MAX_LATENTS else 0
    is_too_dense = dense > MAX_DENSE_DIMENSION or len(rows) * dense > MAX_DENSE_JACOBIAN_SIZE
    if is_too_dense and len(rows) * count <= MAX_CELLS and Posterior(likelihood, rows, Resolution(), layout).is_large:
        dense = 0  # it is sampled without dense matrices
    level_gp_size = sum(len(layout.inducing_points[gp.axis]) for gp in likelihood.processes if gp.indices)
    for subject, size, limit, note in (
        ("latent values", total, MAX_LATENTS, ""),
        ("latent values beside the effects of its largest category", dense, MAX_DENSE_DIMENSION, DENSE_LIMIT_NOTE),
        ("for rows times such latent values", len(rows) * dense, MAX_DENSE_JACOBIAN_SIZE, DENSE_LIMIT_NOTE),
        ("for rows times the squared size of its GPs by level", len(rows) * level_gp_size**2, MAX_LEVEL_GP_CELLS, ""),
        ("for rows times settings of the hidden draws", len(rows) * count, MAX_CELLS, ""),
    ):
        if size > limit:
            name = likelihood.program.source.name
            raise LimitError(f"on {rows.origin}, {name} has {size:,} {subject}, and the limit is {limit:,}.{note}")


def verify_weights(program: Program, rows: Rows) -> None:
    if program.weight and (invalid := np.flatnonzero(~np.isfinite(compute_row_weights(program, rows)))).size:
        location = f"{program.source.name}:{program.weight.position.line}"
        raise DataError(f"{rows.locate(invalid[0])}: the weight ({location}) is not a finite number of at least 0.")


def verify_possible(sampling: SamplingResult, rng: np.random.Generator) -> None:
    """Names a row that is impossible for every particle, and for points far out in the prior's tails."""
    if any(particles.ess for particles in sampling.particle_sets.values()):
        return
    posterior: Posterior = sampling.posterior
    rows, program = posterior.rows, posterior.likelihood.program
    subsamples = [
        particles.positions[:: len(particles.positions) // 32 + 1] for particles in sampling.particle_sets.values()
    ]
    positions = np.concatenate(
        [*subsamples, rng.standard_normal((128, posterior.dimension)) * np.linspace(0.5, 4, 128)[:, None]]
    )
    possible = np.isfinite(posterior.compute_row_log_likelihood(positions))
    if (impossible_rows := np.flatnonzero(~possible.any(axis=0))).size:
        row = impossible_rows[np.argmin(rows.numbers[impossible_rows])]
        single_row = Posterior(posterior.likelihood, rows.take(np.array([row])), posterior.resolution, posterior.layout)
        subject, reason = describe_impossible_row(single_row, positions)
        others = (
            f" Nor can it produce {format_count(len(impossible_rows) - 1, 'other row')}."
            if len(impossible_rows) > 1
            else ""
        )
        raise DataError(f"{rows.locate(row)}: {program.source.name} cannot produce {subject}.{others}\n{reason}")


def verify_latent_draws(count: int, size: int) -> None:
    if count * size > MAX_DRAWN:
        raise LimitError(f"{count:,} draws of these latents are over the limit of {MAX_DRAWN:,} values.")
