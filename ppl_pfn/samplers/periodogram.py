"""Starts where a latent sets a period. Its modes are many, and too narrow for prior draws to hit."""

import numpy as np
from scipy import special

from ppl_pfn.interpreter.autodiff import FINITE_DIFFERENCE_STEP
from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.language.graph import Node, find_ancestors, find_descendants
from ppl_pfn.numerics.arrays import Array, get_chunk_slices
from ppl_pfn.targets.posterior import Posterior

KNOTS = np.linspace(-4.5, 4.5, 181)  # of a whitened coordinate
PHASE_STEP = 0.35  # radians, as an sd over the rows, between adjacent frequencies
MAX_FREQUENCY_COUNT = 30_000  # over a whole prior; periods near 0 would need any number
MAX_VALUE_COUNT = 4e7  # frequencies times rows
MAX_SCAN_COUNT = 6
MAX_POWER_GAP = 25.0  # a peak this far below the highest is not a start
PHASE_COUNT = 8


def find_periodogram_starts(posterior: Posterior, mode: Array, count: int, rng: np.random.Generator) -> Array:
    """For each coordinate inside a sine, `mode` moved to the `count` highest peaks of its residuals' periodogram."""
    scans: dict[int, tuple[Node, list[int]]] = {}
    for sinusoid in posterior.structure.periodic_nodes:
        latents = posterior.structure.find_latents([sinusoid])
        indices = [index for node in latents for index in posterior.layout.indices[node].flat]
        scans = dict.fromkeys(indices, (sinusoid, indices)) | scans
    starts = [
        np.where(np.arange(len(mode)) == index, peak, mode)
        if sinusoid.op == "gp_basis"
        else _align_phase(posterior, mode, index, peak, indices, rng)
        for index, (sinusoid, indices) in list(scans.items())[:MAX_SCAN_COUNT]
        for peak in _find_peaks(posterior, mode, sinusoid, index)[:count]
    ]
    return np.reshape(starts, (len(starts), posterior.dimension))


def _find_peaks(posterior: Posterior, mode: Array, sinusoid: Node, index: int) -> Array:
    """The values of coordinate `index` at the peaks, the highest first. Phase and amplitude have no effect."""
    row_count, nodes = len(posterior.rows), find_ancestors(sinusoid.args, posterior.fixed)

    def compute_angles(points: Array) -> Array:
        """(point, row), for the item of a vector of sinusoids that the coordinate moves first."""
        positions = np.where(np.arange(posterior.dimension) == index, points[:, None], mode)
        evaluator = Evaluator(posterior.quadrature_rule.noise | posterior.layout.unpack(positions))
        values = evaluator.run(nodes, posterior.fixed)
        angles = values[sinusoid.args[0]]
        if sinusoid.op == "gp_basis":  # its first argument holds the settings, of which the last is the period
            angles = 2 * np.pi * values[sinusoid.args[2]] / angles[-1]
        angles = angles.reshape(-1, *angles.shape[-2:])
        return np.broadcast_to(angles[np.argmax((angles[:, 0] != angles[:, -1]).any(axis=1))], (len(points), row_count))

    with np.errstate(all="ignore"):
        step_counts = np.nan_to_num(np.diff(compute_angles(KNOTS), axis=0).std(axis=1) / PHASE_STEP)
        cumulative = np.cumsum([0, *np.minimum(step_counts, MAX_FREQUENCY_COUNT * np.diff(special.ndtr(KNOTS)))])
        if cumulative[-1] < 4:  # a phase, or a period longer than the data
            return np.zeros(0)
        count = int(min(cumulative[-1], max(MAX_VALUE_COUNT / row_count, 64)))
        points = np.interp(np.linspace(0, cumulative[-1], count + 2)[1:-1], cumulative, KNOTS)
        scores, power = _compute_row_scores(posterior, mode, sinusoid), np.zeros(count)
        for chunk in get_chunk_slices(count, row_count):
            angles = np.nan_to_num(compute_angles(points[chunk]).astype(np.float32))
            power[chunk] = (np.cos(angles) @ scores) ** 2 + (np.sin(angles) @ scores) ** 2
    padded = np.pad(power, 1)
    peaks = np.flatnonzero((power > padded[:-2]) & (power >= padded[2:]))
    # On evenly spaced rows every peak has aliases of the same power, so the prior mass at each counts too.
    log_masses = (power + np.log(np.gradient(special.ndtr(points)) + 1e-300))[peaks]
    order = np.argsort(-log_masses)
    return points[peaks[order[log_masses[order] > log_masses.max(initial=-np.inf) - MAX_POWER_GAP]]]


def _compute_row_scores(posterior: Posterior, mode: Array, sinusoid: Node) -> Array:
    """(row,): the derivative of each row's log likelihood by the sinusoid's value, scaled so that power is in nats."""
    evaluator, values = posterior.evaluate(mode[None])
    if sinusoid.op == "gp_basis":  # the GP's value moves with its residual
        process = next(process for process in posterior.likelihood.processes if sinusoid.shape == (process.axis,))
        sinusoid = next(node for node in posterior.likelihood.nodes if node in process.residuals)
    root, dependent = posterior.likelihood.log_row, find_descendants(posterior.varying, [sinusoid])
    known = {node: value for node, value in values.items() if node not in dependent}
    perturbed = evaluator.run(posterior.varying, known | {sinusoid: values[sinusoid] + FINITE_DIFFERENCE_STEP})
    changes = np.nan_to_num(perturbed[root] - values[root], posinf=0, neginf=0).ravel()
    scores = np.broadcast_to(changes, len(posterior.rows))
    return (scores / (np.linalg.norm(scores) + 1e-300)).astype(np.float32)


def _align_phase(
    posterior: Posterior, mode: Array, index: int, value: float, indices: list[int], rng: np.random.Generator
) -> Array:
    """The best position with coordinate `index` at `value`, over random phases and sign flips of one coordinate."""
    signs = 1 - 2 * np.eye(min(posterior.dimension, 16) + 1, posterior.dimension, -1)
    positions = np.repeat(mode * signs, PHASE_COUNT if len(indices) > 1 else 1, axis=0)
    redrawn = np.arange(len(positions)) % PHASE_COUNT > 0  # the others keep the periods of other sinusoids
    positions[np.ix_(redrawn, indices)] = rng.standard_normal((np.count_nonzero(redrawn), len(indices)))
    positions[:, index] = value
    positions = posterior.symmetry.sort_exchangeable(positions)
    return positions[np.argmax(posterior.compute_log_likelihood(positions))]
