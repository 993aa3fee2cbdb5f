"""Forward passes. The first reads draws from the prior, and each later one reads draws that the last has proposed."""

import itertools
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.network.encoding import EncodedDraws, Inputs, ProgramEncoder, encode_row_scores, encode_weights
from ppl_pfn.network.layers import Layers
from ppl_pfn.network.proposal import Proposal
from ppl_pfn.network.proposal_decoder import decode_proposal
from ppl_pfn.network.query_decoder import LinkMixture, decode_queries
from ppl_pfn.network.transformer import Architecture, LayerOutput, run_layers
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.numerics.qmc import sample_antithetic_normal
from ppl_pfn.targets.posterior import Posterior

PRIOR_DRAW_COUNT, PROPOSAL_DRAW_COUNT = 512, 256  # as in training; other counts work too
FIRST_SCORED_PASS = 4  # one set of scores describes one mode, so the passes before it choose among the modes
PROPOSAL_LAYER_COUNT = 2  # later layers improve the predictive, but hardly the proposal


@dataclass(frozen=True, eq=False)
class ForwardPass:
    """The network on one set of draws. Each step is computed when it is first needed.

    Callers ignore floating-point errors, since draws far out in a prior overflow.
    """

    layers: Layers
    architecture: Architecture
    encoder: ProgramEncoder
    draws: Array  # (draw, parameter)
    source: Proposal | None  # of the draws; None is the prior
    seed: int
    index: int  # 0 for the first pass

    @cached_property
    def _row_log_likelihoods(self) -> Array | None:
        """(draw, row), where the layers read them."""
        posterior = self.encoder.posterior
        is_read = self.source and len(self.encoder.rows) == len(posterior.rows)
        return posterior.compute_row_log_likelihood(self.draws) if is_read else None

    @cached_property
    def log_likelihood(self) -> Array:
        posterior = self.encoder.posterior
        if self._row_log_likelihoods is None:
            return posterior.compute_log_likelihood(self.draws)
        totals = np.fmax(self._row_log_likelihoods, -1e30).sum(axis=1)
        return posterior.structure.symmetry.mask_unsorted(self.draws, totals)

    @cached_property
    def _log_ratios(self) -> Array | None:
        return self.source.compute_log_ratios(self.draws) if self.source else None

    @cached_property
    def log_weights(self) -> Array:
        return self.log_likelihood + (0 if self._log_ratios is None else self._log_ratios)

    @cached_property
    def encoded(self) -> EncodedDraws:
        return EncodedDraws(self.encoder, self.draws, self._log_ratios, np.random.default_rng(self.seed))

    @cached_property
    def inputs(self) -> Inputs:
        inputs = self.encoded.inputs | self.encoder.encode_targets(self.encoder.rows.target)
        uses_scores = self.encoder.needs_scores and self.index >= FIRST_SCORED_PASS
        return (
            inputs
            | encode_weights(self.log_weights)
            | encode_row_scores(inputs["slot_values"], self._row_log_likelihoods, uses_scores)
        )

    @cached_property
    def _layer_outputs(self) -> Iterator[LayerOutput]:
        return run_layers(self.layers, self.architecture, _add_batch_axis(self.inputs))

    @cached_property
    def _early_output(self) -> LayerOutput:
        return deque(itertools.islice(self._layer_outputs, PROPOSAL_LAYER_COUNT), maxlen=1)[0]

    @cached_property
    def output(self) -> LayerOutput:
        """Of the last layer."""
        return deque(itertools.chain([self._early_output], self._layer_outputs), maxlen=1)[0]

    @cached_property
    def proposal(self) -> Proposal | None:
        """None where no latent has a slot, or the layers have overflowed."""
        if not len(self.encoder.slot_indices):
            return None
        mixture = decode_proposal(self._early_output)
        return Proposal(mixture, self.encoded, self.layers) if all(np.isfinite(a).all() for a in mixture) else None

    def predict_mixture(self, queries: Rows) -> tuple[LinkMixture, Array]:
        """The mixture (query token, component), and the tokens' trial counts."""
        inputs = self.encoded.encode_queries(queries)
        mixture = decode_queries(self.output, _add_batch_axis(inputs))
        return LinkMixture(*(array[0] for array in mixture)), inputs["query_trials"]


def generate_passes(
    layers: Layers,
    architecture: Architecture,
    encoder: ProgramEncoder,
    rng: np.random.Generator,
    draw_counts: tuple[int, int] = (PRIOR_DRAW_COUNT, PROPOSAL_DRAW_COUNT),
) -> Iterator[ForwardPass]:
    """The caller decides when to stop."""
    draws, proposal = sample_prior(encoder.posterior, draw_counts[0], rng), None
    for index in itertools.count():
        yield (current := ForwardPass(layers, architecture, encoder, draws, proposal, int(rng.integers(2**63)), index))
        if (proposal := current.proposal) is None:
            return
        draws = proposal.sample_draws(draw_counts[1], rng)


def sample_prior(posterior: Posterior, count: int, rng: np.random.Generator) -> Array:
    return posterior.structure.symmetry.sort_exchangeable(sample_antithetic_normal(rng, count, posterior.dimension))


def _add_batch_axis(inputs: Inputs) -> Inputs:
    return {name: array[None] for name, array in inputs.items()}
