"""Notices for data that conflict with the program. The answer is still the program's posterior, but a poor guide."""

import numpy as np
from scipy import special

from ppl_pfn.interpreter.censoring import find_censored_rows
from ppl_pfn.language.distributions.discrete import Classes
from ppl_pfn.language.zero_sum import DENSE_AXIS_PREFIX
from ppl_pfn.numerics.arrays import Array, get_chunk_slices
from ppl_pfn.predictive.conditional import PredictiveEvaluator
from ppl_pfn.predictive.thinning import build_mixture
from ppl_pfn.targets.posterior import Posterior

FALSE_POSITIVE_RATE = 1e-3  # an upper bound for each kind of notice, on data that the program generated
MAX_LISTED = 5


def find_prior_conflicts(posterior: Posterior, positions: Array) -> list[str]:
    """Names the latents whose posterior lies where their prior had almost no mass."""
    layout, source = posterior.layout, posterior.likelihood.program.source
    means = positions.mean(axis=0)
    threshold = -special.ndtri(FALSE_POSITIVE_RATE / 2 / max(posterior.dimension, 1))
    notices = []
    for node, indices in layout.indices.items():
        scores = means[indices]
        if scores.size and np.abs(scores).max() > threshold:
            item = np.unravel_index(np.argmax(np.abs(scores)), scores.shape)
            labels = [
                f"{axis.removeprefix(DENSE_AXIS_PREFIX)}={layout.axis_labels[axis][index]}"
                if isinstance(axis, str)
                else str(index)
                for axis, index in zip(node.shape, item, strict=True)
                if axis not in layout.inducing_points
            ]
            name = node.name + (f"[{', '.join(labels)}]" if labels else "")
            notices.append(
                f"{source.name}:{node.position.line}: the data conflict with the prior of `{name}`: its posterior lies "
                f"as far out in the prior as {abs(scores[item]):.1f} standard deviations. Check its units, or widen it."
            )
    return notices


def find_likelihood_conflicts(posterior: Posterior, positions: Array, rng: np.random.Generator) -> list[str]:
    """Names the rows whose targets lie far in the tails of their posterior predictive."""
    rows, likelihood = posterior.rows, posterior.likelihood
    evaluator, p_values = PredictiveEvaluator(posterior, positions, rng), np.ones(len(rows))
    is_unordered = any(isinstance(term.family, Classes) for term in likelihood.distribution.terms)
    for chunk in get_chunk_slices(len(rows), len(positions) * posterior.quadrature_rule.count // 4):
        subset = rows.take(chunk)
        mixture = build_mixture(evaluator.evaluate(subset), np.full(len(positions), 1 / len(positions)))
        cdf = mixture.cdf(subset.target[None])[0]
        mass = np.exp(mixture.compute_log_parts(subset.target[None])[0, 0]) if likelihood.distribution.log_mass else 0.0
        p_values[chunk] = mass if is_unordered else np.minimum(cdf, 1 - cdf + mass)
        if censoring := likelihood.program.censoring:  # a bound conflicts only if no mass lies beyond it
            tail = 1 - cdf if censoring.right else cdf
            p_values[chunk] = np.where(find_censored_rows(posterior.layout, subset), tail, p_values[chunk])
    outliers = np.flatnonzero(p_values < FALSE_POSITIVE_RATE / 2 / max(len(rows), 1))
    if not outliers.size:
        return []
    listed = ", ".join(map(str, np.sort(rows.numbers[outliers[np.argsort(p_values[outliers])][:MAX_LISTED]])))
    rest = f" and {len(outliers) - MAX_LISTED} more" if len(outliers) > MAX_LISTED else ""
    return [
        f"{rows.origin}, {rows.unit}{'s' * (len(outliers) > 1)} {listed}{rest}: the data conflict with the likelihood: "
        f"`{likelihood.program.target_name}` lies far outside what the fitted program gives there. "
        "Check the values, or use a distribution with heavier tails."
    ]
