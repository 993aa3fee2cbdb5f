"""The first steps of `sample_posterior` on several data sets, with one mode search for all those of the same shape."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np

from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import Likelihood
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.samplers.config import SAMPLER_CONFIGS
from ppl_pfn.samplers.exploration import SearchProblem, explore_posteriors
from ppl_pfn.samplers.selection import PreparedSampling, starts_with_mode_search
from ppl_pfn.samplers.strategies import SamplingContext
from ppl_pfn.targets.batched import get_shape_signature
from ppl_pfn.targets.label_switching import find_label_symmetry
from ppl_pfn.targets.posterior import Posterior, Resolution


def prepare_samplings(
    datasets: Sequence[tuple[Likelihood, Rows, np.random.Generator]],
    effort: int,
    get_extra_starts: Callable[[Posterior], Array] | None,
) -> list[PreparedSampling]:
    """Each data set draws from its own generator, in the order that it would alone. Its likelihood `is_batchable`."""
    config, prepared = SAMPLER_CONFIGS[effort], []
    batches = defaultdict[Hashable, list[SamplingContext]](list)
    with np.errstate(all="ignore"):
        for likelihood, rows, rng in datasets:
            posterior = Posterior(likelihood, rows, Resolution(config.min_quadrature_factor))
            labels = find_label_symmetry(posterior)
            target = posterior.restrict(labels) if labels.groups else posterior
            get_starts = partial(get_extra_starts, posterior) if get_extra_starts else None
            context = SamplingContext(target, config, rng, lambda _: None, False, {}, False, {}, get_starts)
            prepared.append(PreparedSampling(posterior, labels, context))
            if (signature := get_shape_signature(target)) and starts_with_mode_search(context):
                batches[signature].append(context)
        for contexts in batches.values():
            problems = [
                SearchProblem(
                    context.posterior, context.rng, context.pilot, context.pilot.positions[:0], context.get_extra_starts
                )
                for context in contexts
            ]
            for context, exploration in zip(contexts, explore_posteriors(problems, config), strict=True):
                context.prepared_exploration = exploration
    return prepared
