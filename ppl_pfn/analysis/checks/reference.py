"""The answer beside that of NUTS, on the same data and queries."""

import time
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ppl_pfn.analysis.checks.result import FALSE_POSITIVE_RATE, CheckResult
from ppl_pfn.errors import MissingExtraError, NoReferenceError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.prediction import Prediction
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.binning import bin_probabilities, compute_kl_divergence

TOLERANCE = 0.02  # nats
_MIN_ATOM_MASS = 0.002  # less is one draw of an empirical predictive, as of a gap in a series
_LEVELS = special.ndtr(np.linspace(-2.5, 2.5, 31))  # not the network's own edges, so that its bins' insides count


@dataclass(frozen=True, eq=False)
class Agreement(CheckResult):
    """The statistic is the largest KL divergence."""

    reference: Prediction | None = None  # its diagnostics are those of NUTS
    divergences: Array | None = None  # (query,) KL(NUTS, answer), in nats
    seconds: float = np.nan  # that NUTS took, with its import and its compilation


def check_agreement(fit: Fit, prediction: Prediction, seconds: float) -> Agreement:
    """`seconds` is what the prediction took."""
    start, options = time.perf_counter(), replace(fit.options, engine="nuts", weights=None)
    try:
        reference = Fit(fit.program, fit.likelihood, fit.observed, options).predict_rows(prediction.queries)
    except (NoReferenceError, MissingExtraError) as error:
        return Agreement(str(error).splitlines()[0])
    taken, found = time.perf_counter() - start, reference.diagnostics
    divergences = compute_binned_divergences(reference, prediction)
    facts = (
        f"{fit.options.engine} took {seconds:.2f} s and NUTS {taken:.1f} s "
        f"(R-hat {found.r_hat:.3f}, ESS {found.ess:.0f}, {found.divergences} divergences)"
    )
    if not found.reliable:
        return Agreement(f"{'; '.join(found.causes)}; {facts}", np.nan, np.nan, reference, divergences, taken)
    # NUTS's own divergence is at worst its mean times a chi-squared with one degree, and roots of divergences add.
    noise = -special.ndtri(FALSE_POSITIVE_RATE / 2 / len(prediction)) * np.sqrt(found.error)
    detail = f"largest KL of {len(prediction)} queries, median {np.median(divergences):.2g}; {facts}"
    threshold = float(np.sqrt(TOLERANCE) + noise) ** 2
    return Agreement(detail, float(divergences.max()), threshold, reference, divergences, taken)


def compute_binned_divergences(reference: Prediction, other: Prediction) -> Array:
    """(query,), over the classes, or over bins cut at the reference's quantiles."""
    if reference.classes is not None:
        edges = np.tile(reference.classes, (len(reference), 1))
    else:
        edges = reference.quantile(_LEVELS)
        if not reference.program.target.support.integer:  # an edge just below a point mass gives it a bin of its own
            below = edges - 1e-10 * np.abs(edges) - 1e-300
            is_atom = reference.cdf(edges) - reference.cdf(below) > _MIN_ATOM_MASS
            edges = np.sort(np.hstack([edges, np.where(is_atom, below, edges)]))
    return np.maximum(compute_kl_divergence(*(bin_probabilities(p.cdf(edges).T) for p in (reference, other))), 0)
