"""The particles of a fit file: one sampler result, keyed by the names of the latents."""

from collections import Counter

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import Likelihood
from ppl_pfn.inference.storage.container import Document
from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.samplers.base import IMPORTANCE_NAME, PRIOR_NAME, REPLICATE_NAMES, SamplingResult
from ppl_pfn.samplers.weights import WeightedParticles
from ppl_pfn.targets.gaussian_block import find_gaussian_block
from ppl_pfn.targets.marginalized import MarginalizedTarget
from ppl_pfn.targets.posterior import Posterior, Resolution

# The format's name for each set of particles, which must not change with the samplers' own.
SET_NAMES = {
    PRIOR_NAME: "prior",
    IMPORTANCE_NAME: "importance",
    REPLICATE_NAMES[0]: "replicate 1",
    REPLICATE_NAMES[1]: "replicate 2",
}
PROBE_COUNT = 8
VALUE_TOLERANCE, LOG_LIKELIHOOD_TOLERANCE = 1e-5, 0.1


class ChangedCoordinatesError(Exception):
    """This release would read the stored coordinates as other latents than the release that wrote them."""


def encode_sampling(sampling: SamplingResult, prefix: str, arrays: dict[str, Array]) -> Document:
    """Adds the particles to `arrays`, under names that start with `prefix`."""
    posterior, layout, sets = sampling.posterior, sampling.posterior.layout, []
    latents = _name_latents(posterior.likelihood)
    for name, particles in sampling.particle_sets.items():
        set_prefix = f"{prefix}/{SET_NAMES[name]}"
        arrays[f"{set_prefix}/log_weights"] = particles.log_weights
        for latent, node in latents.items():
            arrays[f"{set_prefix}/coordinates/{latent}"] = particles.positions[:, layout.indices[node]]
        sets.append(
            {
                "name": SET_NAMES[name],
                "ess": encode_float(particles.ess),
                "log_evidence": encode_float(particles.log_evidence),
                "is_complete": bool(particles.is_complete),
            }
        )
    for index, process in enumerate(posterior.likelihood.processes):
        arrays[f"{prefix}/inducing_points/{index}"] = layout.inducing_points[process.axis]
    arrays |= {f"{prefix}/probes/{name}": values for name, values in _evaluate_probes(sampling).items()}
    return {
        "effort": sampling.effort,
        "method": sampling.strategy,
        "latents": [*latents],
        "levels": {name: labels.tolist() for name, labels in layout.levels.items()},
        "quadrature_factor": int(posterior.resolution.quadrature_factor),
        "max_inducing_points": int(posterior.resolution.max_inducing_points),
        "sets": sets,
        "has_gaussian_block": sampling.marginalized is not None,
        "has_minor_modes": bool(sampling.has_minor_modes),
        "is_resumable": sampling.is_resumable,
        "discretization_error": encode_float(sampling.discretization_error),
        "used_network_starts": bool(sampling.used_extra_starts),
        "network_found_best_mode": bool(sampling.extra_starts_found_best_mode),
    }


def decode_sampling(
    likelihood: Likelihood, rows: Rows, record: Document, prefix: str, arrays: dict[str, Array]
) -> SamplingResult:
    latents, levels = _name_latents(likelihood), ParameterLayout.without_inducing_points(likelihood, rows).levels
    if {*record["latents"]} != {*latents} or record["levels"] != {
        name: labels.tolist() for name, labels in levels.items()
    }:
        raise ChangedCoordinatesError
    points = {gp.axis: arrays[f"{prefix}/inducing_points/{index}"] for index, gp in enumerate(likelihood.processes)}
    layout, particle_sets = ParameterLayout(likelihood, levels, points), {}
    for stored in record["sets"]:
        log_weights = arrays[f"{prefix}/{stored['name']}/log_weights"]
        positions = np.empty((len(log_weights), layout.dimension))
        for latent, node in latents.items():
            coordinates = arrays[f"{prefix}/{stored['name']}/coordinates/{latent}"]
            if coordinates.shape != (len(log_weights), *layout.get_shape(node)):
                raise ChangedCoordinatesError
            positions[:, layout.indices[node]] = coordinates
        name = {value: key for key, value in SET_NAMES.items()}[stored["name"]]
        particle_sets[name] = WeightedParticles(
            positions, log_weights, float(stored["ess"]), float(stored["log_evidence"]), stored["is_complete"]
        )
    resolution = Resolution(record["quadrature_factor"], record["max_inducing_points"])
    posterior = Posterior(likelihood, rows, resolution, layout)
    block = find_gaussian_block(posterior, ()) if record["has_gaussian_block"] else None
    sampling = SamplingResult(
        posterior,
        record["effort"],
        particle_sets,
        marginalized=MarginalizedTarget(posterior, block) if block else None,
        has_minor_modes=record["has_minor_modes"],
        strategy=record["method"],
        is_resumable=record.get("is_resumable", False),
        discretization_error=float(record["discretization_error"]),
        used_extra_starts=record["used_network_starts"],
        extra_starts_found_best_mode=record["network_found_best_mode"],
    )
    for name, values in _evaluate_probes(sampling).items():
        tolerance = LOG_LIKELIHOOD_TOLERANCE if name == "log_likelihood" else 0.0
        expected = arrays[f"{prefix}/probes/{name}"]
        tolerance += VALUE_TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        if values.shape != expected.shape or not np.allclose(values, expected, 0, tolerance, equal_nan=True):
            raise ChangedCoordinatesError
    return sampling


def encode_float(value: float) -> float | str:
    """JSON has no infinity and no NaN."""
    return float(value) if np.isfinite(value) else str(float(value))


def _name_latents(likelihood: Likelihood) -> dict[str, Node]:
    """By the variable that each was drawn for. A loop or a helper draws several for one, which get `#2`, `#3`, ..."""
    gp_names = {process.weights: f"GP {index}" for index, process in enumerate(likelihood.processes)}
    counts, latents = Counter[str](), {}
    for node in likelihood.latents:
        name = gp_names.get(node, node.name)
        counts[name] += 1
        while (key := name + f"#{counts[name]}" * (counts[name] > 1)) in latents:
            counts[name] += 1
        latents[key] = node
    return latents


def _evaluate_probes(sampling: SamplingResult) -> dict[str, Array]:
    """The latents' values and the log likelihood at the first set's heaviest particles."""
    posterior, particles = sampling.posterior, next(iter(sampling.particle_sets.values()))
    positions = particles.positions[np.argsort(-particles.log_weights, kind="stable")[:PROBE_COUNT]]
    layout, latents = posterior.layout, _name_latents(posterior.likelihood)
    with np.errstate(all="ignore"):
        values = Evaluator(layout.unpack(positions)).run(find_ancestors(latents.values()), {})
        probes = {"log_likelihood": posterior.compute_row_log_likelihood(positions).sum(axis=1)}
    for name, node in latents.items():
        by_particle = np.broadcast_to(values[node][..., 0, :, 0], (*layout.get_shape(node), len(positions)))
        probes[f"values/{name}"] = np.moveaxis(by_particle, -1, 0)
    return probes
