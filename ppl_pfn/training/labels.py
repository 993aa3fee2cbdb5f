"""What the network should predict for one data set: targets at the queries, and the latents."""

import time
from dataclasses import dataclass, replace

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.diagnostics.convergence import diagnose_sampling
from ppl_pfn.inference.config import EFFORT_CONFIGS
from ppl_pfn.network.encoding import sample_targets
from ppl_pfn.network.graph_tokens import MAX_SLOTS
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.conditional import PredictiveEvaluator
from ppl_pfn.samplers.selection import sample_posterior
from ppl_pfn.samplers.weights import resample_systematic
from ppl_pfn.targets.posterior import Posterior, Resolution
from ppl_pfn.training.tasks import Task, UnusableTaskError

LABEL_COUNT, POSTERIOR_DRAW_COUNT, TARGETS_PER_DRAW = 32, 128, 2
MIN_LABEL_ESS = 60.0


@dataclass(frozen=True, eq=False)
class Labels:
    targets: Array  # (..., label, query)
    draws: Array  # (..., label, parameter)


def sample_posterior_labels(
    posterior: Posterior, queries: Rows, rng: np.random.Generator, timeout: float
) -> Labels | None:
    """From the samplers at effort 1. None where they fail their diagnostics, or exceed `timeout` CPU seconds."""
    deadline = time.process_time() + timeout

    def verify_deadline(_: float) -> None:
        if time.process_time() > deadline:
            raise TimeoutError

    try:
        result = sample_posterior(posterior.likelihood, posterior.rows, 1, rng, verify_deadline)
    except TimeoutError:
        return None
    particles = max(result.particle_sets.values(), key=lambda candidate: candidate.ess)
    if particles.ess < MIN_LABEL_ESS or diagnose_sampling(result, EFFORT_CONFIGS[1].thresholds, rng):
        return None
    draws = particles.positions[rng.permutation(resample_systematic(particles.weights, POSTERIOR_DRAW_COUNT, rng))]
    targets = sample_targets(PredictiveEvaluator(result.posterior, draws, rng).evaluate(queries), TARGETS_PER_DRAW, rng)
    targets = np.sort(targets.reshape(-1, len(queries)), axis=0)
    stride = len(targets) // LABEL_COUNT
    ranks = stride * np.arange(LABEL_COUNT)[:, None] + rng.integers(stride, size=(LABEL_COUNT, len(queries)))
    return Labels(np.take_along_axis(targets, ranks, axis=0), draws[:LABEL_COUNT])


def sample_true_labels(task: Task, posterior: Posterior, queries: Rows, rng: np.random.Generator) -> Labels:
    """From the latents that made the data. Over tasks, the log loss on them is least at the posterior."""
    if task.truth is None:
        raise UnusableTaskError("the program did not make the data")
    layout, draw = task.truth.layout, np.zeros(posterior.dimension)
    for (node, indices), true_indices in zip(posterior.layout.indices.items(), layout.indices.values(), strict=True):
        for axis, name in enumerate(node.shape):
            if isinstance(name, str) and name in layout.levels:
                kept = np.isin(layout.levels[name], posterior.layout.levels[name])
                true_indices = np.compress(kept, true_indices, axis=axis)
        if true_indices.shape == indices.shape:
            draw[indices] = task.truth.position[true_indices]
        elif indices.size <= MAX_SLOTS:
            raise UnusableTaskError("a GP's weights have slots, and the simulation had other inducing points")
    simulated = Posterior(layout.likelihood, replace(queries, target=np.zeros(len(queries))), Resolution(), layout)
    targets = sample_targets(
        PredictiveEvaluator(simulated, task.truth.position[None], rng).evaluate(queries), LABEL_COUNT, rng
    )[:, 0]
    return Labels(targets, np.tile(posterior.structure.symmetry.sort_exchangeable(draw), (LABEL_COUNT, 1)))
