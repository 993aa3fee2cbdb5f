"""A fit as the `xarray.DataTree` that ArviZ reads."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ppl_pfn.analysis.arguments import verify_fit
from ppl_pfn.data.binding import as_written
from ppl_pfn.errors import LimitError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.options import RandomStream
from ppl_pfn.inference.prediction import Prediction
from ppl_pfn.inference.prior_draws import draw_prior_positions
from ppl_pfn.inference.tabulate import find_free_name
from ppl_pfn.inference.validation import MAX_DRAWN
from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.language.graph import Node
from ppl_pfn.language.zero_sum import DENSE_AXIS_PREFIX
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.conditioning import compute_target_log_likelihood, sample_targets
from ppl_pfn.predictive.joint_draws import compute_latent_values
from ppl_pfn.predictive.log_prior import compute_log_priors
from ppl_pfn.predictive.paths import replicate_series, sample_series_values
from ppl_pfn.predictive.row_values import sample_joint_targets
from ppl_pfn.targets.posterior import Posterior
from ppl_pfn.utils.extras import needs_extra

if TYPE_CHECKING:
    from xarray import DataTree

CHAIN, DRAW, ROW, QUERY = "chain", "draw", "row", "query"

Variables = dict[str, tuple[tuple[str, ...], Array]]  # the dimensions and the values of each


def to_datatree(fit: Fit, query: object = None, *, draws: int = 1000) -> DataTree:
    """The groups that ArviZ expects. `predictions` are for the rows of `query`, else those whose target is empty.

    The draws make one chain, in random order, and a draw has the same latents in every group that follows the data.
    """
    verify_fit("to_datatree", fit)
    with needs_extra("arviz", "a DataTree"):
        import xarray
    program, rows, rng = fit.program, fit.observed, fit.options.create_rng(RandomStream.DATATREE)
    drawn = fit.draw_posterior(draws, rng)
    posterior, positions = drawn.posterior, drawn.positions
    if draws * len(rows) > MAX_DRAWN:
        raise LimitError(f"{draws:,} draws of {len(rows):,} rows are over the limit of {MAX_DRAWN:,} values.")
    layout, prior_positions = (
        posterior.layout,
        draw_prior_positions(posterior.layout, len(positions), fit.options.seed, rng),
    )
    groups = {
        "posterior": _build_latents(fit, layout, positions, rng),
        "prior": _build_latents(fit, layout, prior_positions, rng),
        "log_prior": _build_log_prior(layout, positions),
    }
    if posterior.prior_factor:
        log_factor = posterior.compute_log_factor(positions)[None]
        groups["log_prior"][find_free_name("factor", groups["log_prior"])] = ((CHAIN, DRAW), log_factor)
    coordinates = {CHAIN: np.arange(1), DRAW: np.arange(draws), ROW: rows.numbers}
    coordinates |= {_escape_name(name): labels for name, labels in layout.levels.items()}
    target_name = _escape_name(program.target_name)

    def build_target(values: Array, *dimensions: str) -> Variables:
        return {target_name: (dimensions, _cast_integers(values, program.target))}

    if len(rows):
        # A fit keeps its rows in a canonical order, and the tree has them in the order of the source.
        ordered = Posterior(fit.likelihood, rows, posterior.resolution, layout)
        groups |= {
            "log_likelihood": {
                target_name: ((CHAIN, DRAW, ROW), compute_target_log_likelihood(ordered, positions)[None])
            },
            "posterior_predictive": build_target(_replicate(ordered, positions, rng)[None], CHAIN, DRAW, ROW),
            "prior_predictive": build_target(_replicate(ordered, prior_positions, rng)[None], CHAIN, DRAW, ROW),
            "observed_data": build_target(rows.target.copy(), ROW),
            "constant_data": _build_columns(as_written(program, rows.inputs), ROW),
        }
    causes = [drawn.failure_reason]
    if query is not None or len(fit.blank):
        prediction = fit.predict(query).coded()
        inputs = {name: v for name, v in prediction.queries.inputs.items() if name not in program.fit_only_inputs}
        targets = _align_predictions(prediction, posterior, positions, rng)
        groups["predictions"] = build_target(targets[None], CHAIN, DRAW, QUERY)
        groups["predictions_constant_data"] = _build_columns(as_written(program, inputs), QUERY)
        coordinates[QUERY] = prediction.queries.numbers
        causes += prediction.diagnostics.causes
    # Shuffled draws pass R-hat and ESS whatever their quality. This is the one other flag that `arviz.diagnose` reads.
    groups["sample_stats"] = {"diverging": ((CHAIN, DRAW), np.full((1, draws), any(causes)))}

    attributes = {
        "inference_library": "ppl-pfn",
        "engine": fit.options.engine,
        "program": program.source.text,
        "unreliable_because": "; ".join(dict.fromkeys(filter(None, causes))),
    }
    datasets = {}
    for group, variables in groups.items():
        sizes = {
            d: n for dimensions, values in variables.values() for d, n in zip(dimensions, values.shape, strict=True)
        }
        if variables:
            group_coordinates = {
                dimension: coordinates.get(dimension, np.arange(size)) for dimension, size in sizes.items()
            }
            datasets[group] = xarray.Dataset(variables, group_coordinates, attributes)
    return xarray.DataTree.from_dict(datasets)


def _replicate(posterior: Posterior, positions: Array, rng: np.random.Generator) -> Array:
    if posterior.likelihood.series:
        return replicate_series(posterior.layout, positions, posterior.rows, rng)
    return sample_targets(posterior, positions, rng)


def _build_latents(fit: Fit, layout: ParameterLayout, positions: Array, rng: np.random.Generator) -> Variables:
    variables: Variables = {}
    for name, values in compute_latent_values(layout, positions, fit.observed, rng).items():
        node = fit.program.latents.get(name)  # the parts of a sum of GPs have names of their own
        if node is None or node.op == "gp":
            variables[_escape_name(name)] = ((CHAIN, DRAW, ROW), values[None])
        else:
            dimensions = (CHAIN, DRAW, *_name_dimensions(name, node.shape))
            variables[_escape_name(name)] = (dimensions, _cast_integers(values, node)[None])
    return variables


def _build_log_prior(layout: ParameterLayout, positions: Array) -> Variables:
    returned_names = {node: name for name, node in layout.likelihood.program.latents.items()}
    variables: Variables = {}
    for node, log_prior in compute_log_priors(layout, positions).items():
        name = find_free_name(returned_names.get(node) or node.name or "latent", variables)
        dimensions = (CHAIN, DRAW, *_name_dimensions(name, node.shape[: log_prior.ndim - 1]))
        variables[_escape_name(name)] = (dimensions, log_prior[None])
    return variables


def _align_predictions(
    prediction: Prediction, posterior: Posterior, positions: Array, rng: np.random.Generator
) -> Array:
    """Return (draw, query): the prediction's own draws, in the rank order of the targets that `positions` give."""
    layout, queries, name = posterior.layout, prediction.queries, prediction.program.target_name
    if layout.likelihood.series:
        targets = sample_series_values(layout, positions, name, False, posterior.rows, queries, rng).values
    else:
        targets = sample_joint_targets(layout, positions, queries, rng)
    ranks = np.lexsort((rng.random(targets.shape), targets), axis=0).argsort(axis=0)
    return np.take_along_axis(np.sort(prediction.sample(len(positions)), axis=0), ranks, axis=0)


def _build_columns(columns: Mapping[str, Array], dimension: str) -> Variables:
    """`columns` are (*shape, row). They are copied, so that a change to the tree cannot reach the fit."""
    return {
        _escape_name(name): ((dimension, *_name_dimensions(name, v.shape[:-1])), np.moveaxis(v, -1, 0).copy())
        for name, v in columns.items()
    }


def _cast_integers(values: Array, node: Node) -> Array:
    """ArviZ recognises counts by their dtype. They stay floats if one is undefined or overflows."""
    return values.astype(np.int64) if node.support.integer and (np.abs(values) < 2**63).all() else values


def _name_dimensions(name: str, shape: Sequence[int | str]) -> tuple[str, ...]:
    return tuple(
        _escape_name(axis.removeprefix(DENSE_AXIS_PREFIX) if isinstance(axis, str) else f"{name}_dim_{i}")
        for i, axis in enumerate(shape)
    )


def _escape_name(name: str) -> str:
    """A tree reads a slash as a path, and four names are taken by dimensions."""
    return name.replace("/", "_") + "_" * (name in (CHAIN, DRAW, ROW, QUERY))
