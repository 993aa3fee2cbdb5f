"""Training records: the network's inputs for one program at one set of rows, with labels for its two decoders.

A *simulated* record shares one set of prior draws among many data sets from the program, and its labels come from the
latents that made each. A *rollout* follows the network's own passes over one data set, with a record for each pass. Its
labels come from the samplers where they are quick, so it also serves data that the program did not make.
"""

import itertools
import math
from dataclasses import replace

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import derive_likelihood
from ppl_pfn.interpreter.evaluator import Evaluator
from ppl_pfn.language.graph import find_descendants
from ppl_pfn.language.program import Program
from ppl_pfn.network.backend import Backend
from ppl_pfn.network.encoding import (
    EncodedDraws,
    Inputs,
    ProgramEncoder,
    encode_row_scores,
    encode_weights,
    sample_targets,
)
from ppl_pfn.network.graph_tokens import MAX_SLOTS
from ppl_pfn.network.layers import Layers
from ppl_pfn.network.passes import PRIOR_DRAW_COUNT, generate_passes, sample_prior
from ppl_pfn.network.target_coding import TargetCoding, find_target_coding
from ppl_pfn.network.weights_file import Weights
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.conditional import PredictiveEvaluator
from ppl_pfn.samplers.weights import compute_kish_ess
from ppl_pfn.targets.posterior import Posterior, Resolution
from ppl_pfn.training.labels import Labels, sample_posterior_labels, sample_true_labels
from ppl_pfn.training.padding import QUERY_TOKEN_COUNT, pad_record
from ppl_pfn.training.tasks import Task, UnusableTaskError

DATA_SET_COUNT, CONTEXT_COUNT, SIMULATED_LABEL_COUNT = 16, 3, 6
MAX_PASSES, SUFFICIENT_ESS = 8, 110.0
MAX_SIMULATED_COMPONENTS = 4
MAX_LABEL_COST, LABEL_TIMEOUT = 8000.0, 0.05  # array elements for one draw; CPU seconds
# These have a first axis over the record's data sets.
DATA_SET_ARRAYS = (
    "targets",
    "context",
    "censoring",
    "at_bound",
    "gaps",
    "label_lows",
    "label_highs",
    "label_weights",
    "label_slots",
)


def make_rollout(task: Task, weights: Weights, rng: np.random.Generator) -> list[Inputs]:
    likelihood = derive_likelihood(task.program)
    coding = find_target_coding(likelihood)
    queries = task.queries.take(slice(max(1, QUERY_TOKEN_COUNT // coding.tokens_per_row)))
    posterior = Posterior(likelihood, task.observed, Resolution())
    is_cheap = posterior.dimension <= MAX_SLOTS and posterior.cost < MAX_LABEL_COST
    labels = sample_posterior_labels(posterior, queries, rng, LABEL_TIMEOUT) if is_cheap or not task.truth else None
    labels = labels or sample_true_labels(task, posterior, queries, rng)
    encoder = ProgramEncoder(posterior, coding)
    passes = generate_passes(Layers(Backend(), weights.parameters), weights.architecture, encoder, rng)
    records = []
    # Without a slot for every latent, later passes gain little.
    for current in itertools.islice(passes, MAX_PASSES if encoder.has_slot_for_all else 2):
        inputs = {name: array[None] if name in DATA_SET_ARRAYS else array for name, array in current.inputs.items()}
        batched = Labels(labels.targets[None], labels.draws[None])
        records.append(_complete_record(inputs, current.encoded, queries, batched))
        if compute_kish_ess(current.log_weights) > SUFFICIENT_ESS * rng.uniform(0.3, 1):
            break
    return records


def make_simulated_record(program: Program, rows: Rows, queries: Rows, rng: np.random.Generator) -> Inputs:
    """Each data set gets several random subsets of `rows` as its context. No target of `rows` is read."""
    likelihood = derive_likelihood(program)
    coding, posterior = (
        find_target_coding(likelihood),
        Posterior(likelihood, replace(rows, target=np.zeros(len(rows))), Resolution()),
    )
    if posterior.quadrature_rule.count > MAX_SIMULATED_COMPONENTS:
        raise UnusableTaskError("too many components")
    queries = queries.take(slice(max(1, QUERY_TOKEN_COUNT // coding.tokens_per_row)))
    truths = posterior.structure.symmetry.sort_exchangeable(
        rng.standard_normal((2 * DATA_SET_COUNT, posterior.dimension))
    )
    evaluator = PredictiveEvaluator(posterior, truths, rng)
    targets = sample_targets(evaluator.evaluate(rows), 1, rng)[0]
    kept = np.flatnonzero(_is_plausible(targets, coding))[:DATA_SET_COUNT]
    if len(kept) < DATA_SET_COUNT // 4:
        raise UnusableTaskError("too few plausible data sets")
    label_targets = sample_targets(evaluator.evaluate(queries), SIMULATED_LABEL_COUNT, rng).swapaxes(0, 1)

    draws, task_count = sample_prior(posterior, PRIOR_DRAW_COUNT, rng), DATA_SET_COUNT * CONTEXT_COUNT
    sizes = np.ceil(len(rows) * np.exp(rng.uniform(math.log(0.04 if len(rows) <= 40 else 0.3), 0, (task_count, 1))))
    in_context = rng.permuted(np.tile(np.arange(len(rows)), (task_count, 1)), axis=1) < sizes
    data_sets = kept[np.arange(task_count) % len(kept)]
    log_likelihood = np.empty((task_count, len(draws)))
    late = find_descendants(likelihood.nodes, [likelihood.observed])
    early = {node: value for node, value in posterior.evaluate(draws)[1].items() if node not in late}
    for index in kept:
        values = Evaluator().run(likelihood.nodes, early | {likelihood.observed: targets[index][None, None]})
        terms = values[likelihood.log_row][0]
        terms = np.broadcast_to(np.where(np.isfinite(terms), terms, -1e30).clip(min=-1e290), (len(draws), len(rows)))
        log_likelihood[data_sets == index] = in_context[data_sets == index] @ terms.T
    encoder = ProgramEncoder(posterior, coding)
    encoded = EncodedDraws(encoder, draws, None, rng)
    inputs = encoded.inputs | encoder.encode_targets(np.where(in_context, targets[data_sets], np.nan))
    inputs |= encode_row_scores(inputs["slot_values"], None)
    labels = Labels(label_targets[data_sets], truths[data_sets, None])
    return _complete_record(inputs | encode_weights(log_likelihood), encoded, queries, labels)


def _is_plausible(targets: Array, coding: TargetCoding) -> Array:
    """(data set,): whether `targets` (data set, row) could pass for real data."""
    if coding.kind != "continuous":
        return np.asarray((np.abs(targets) < 1e6).all(axis=1))
    linked = coding.encode_targets(targets)
    gaps = np.diff(np.sort(linked, axis=1), axis=1, prepend=-np.inf)
    has_noise = coding.has_atoms | (np.median(gaps, axis=1) > 1e-9 * np.abs(linked).max(axis=1))
    is_identity = math.isinf(coding.link.support.low) and math.isinf(coding.link.support.high)
    return (np.abs(linked) < (1e10 if is_identity else 27)).all(axis=1) & has_noise


def _complete_record(inputs: Inputs, encoded: EncodedDraws, queries: Rows, labels: Labels) -> Inputs:
    """Adds the queries and the labels, whose arrays have a first axis over data sets, and pads the record."""
    coding, record = encoded.encoder.coding, inputs | encoded.encode_queries(queries)
    targets = coding.encode_targets(labels.targets)
    is_labelled = np.isfinite(targets) & (np.abs(targets) < 1e15) & (not encoded.has_interior_atoms)
    lows, highs = coding.compute_intervals(np.where(is_labelled, targets, 0.0), record["query_trials"])
    record |= {
        "label_lows": lows,
        "label_highs": highs,
        "label_weights": (is_labelled / (targets.shape[1] * len(queries))).astype(np.float32),
        "label_slots": encoded.whiten_slots(labels.draws),
    }
    if record["valid"].mean() < 0.05 or not all(np.isfinite(array).all() for array in record.values()):
        raise UnusableTaskError("the draws are not finite")
    return pad_record(record)
