"""Prior and likelihood sensitivity by power scaling (Kallioinen, Paananen, Bürkner and Vehtari, 2023).

Raising a density to the power alpha changes a posterior expectation, at alpha = 1, at the rate of its covariance with
the log density. So the derivatives need neither a new fit nor importance weights.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ppl_pfn.analysis.arguments import verify_fit
from ppl_pfn.analysis.latents import DRAWS, flatten_latents, verify_has_latents
from ppl_pfn.analysis.reliability import Analysis, report_failures
from ppl_pfn.diagnostics.report import suppress_unreliable_warnings
from ppl_pfn.errors import DataError, OptionError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.options import RandomStream, verify_count
from ppl_pfn.inference.validation import verify_latent_draws
from ppl_pfn.language.distributions.location_scale import Normal
from ppl_pfn.language.graph import Node, find_descendants
from ppl_pfn.numerics.arrays import Array, get_chunk_slices
from ppl_pfn.predictive.joint_draws import compute_latent_values
from ppl_pfn.predictive.log_prior import compute_log_priors
from ppl_pfn.results import ResultTable
from ppl_pfn.utils.wording import format_list

SENSITIVITY_THRESHOLD = 0.05  # the paper's
MIN_DRAWS = 100
CONFLICT, WEAK_LIKELIHOOD = "prior-data conflict", "strong prior, weak likelihood"


@dataclass(frozen=True, eq=False)
class Sensitivity(Analysis):
    """The arrays are (scalar,), in the order of `names`. Each is a rate per doubling of the power."""

    names: tuple[str, ...]  # as in Latents
    prior: Array  # of the cumulative Jensen-Shannon distance between the posteriors
    likelihood: Array
    mean_shift: Array  # of the posterior mean, in posterior sds, as the priors are scaled
    main_priors: tuple[str, ...]  # for each scalar, the scaled prior to which it is most sensitive
    scaled_priors: tuple[str, ...]
    frame_kind: str | None = None

    def __repr__(self) -> str:
        return f"<Sensitivity of {len(self.names)} scalars: {(self.diagnoses != '').sum()} depend on the priors>"

    @property
    def diagnoses(self) -> Array:
        """An empty string where the scalar is not sensitive to the priors."""
        kinds = np.where(self.likelihood >= SENSITIVITY_THRESHOLD, CONFLICT, WEAK_LIKELIHOOD)
        return np.where(self.prior >= SENSITIVITY_THRESHOLD, kinds, "")

    def table(self) -> ResultTable:
        rates = {"prior": self.prior, "likelihood": self.likelihood, "mean_shift": self.mean_shift}
        main_priors = np.where(self.diagnoses != "", self.main_priors, "")
        return ResultTable(
            {
                "latent": np.array(self.names, dtype=str),
                **rates,
                "diagnosis": self.diagnoses,
                "main_prior": main_priors,
            },
            frame_kind=self.frame_kind,
            scales=dict.fromkeys(rates, 1.0),
        )

    def summarize(self) -> list[str]:
        """The conclusion, in a sentence for each diagnosis."""
        names = np.array(self.names)
        meanings = {
            CONFLICT: "The priors and the data both move {}, so they may be in conflict.",
            WEAK_LIKELIHOOD: "The posterior of {} depends on the priors, and little on the weight of the data.",
        }
        found = {meaning: names[self.diagnoses == kind].tolist() for kind, meaning in meanings.items()}
        sentences = [meaning.format(format_list(names)) for meaning, names in found.items() if names]
        return sentences or [f"No latent has a prior sensitivity of {SENSITIVITY_THRESHOLD} or more."]


def check_sensitivity(fit: Fit, priors: Iterable[str] | None = None, *, draws: int = DRAWS) -> Sensitivity:
    """How far each scalar's posterior moves as the priors, or the likelihood, are raised to a power.

    `priors` names the latents whose priors are scaled. The default is those with fixed parameters: scaling the
    population distribution of group effects would change the hierarchy, and not only a belief about it.
    """
    verify_fit("check_sensitivity", fit)
    verify_has_latents(fit.program)
    verify_count("the number of draws", draws, minimum=MIN_DRAWS)
    if not len(fit.observed):
        raise DataError(f"{fit.observed.origin} has no observed rows, so the posterior is the prior.")
    rng = fit.options.create_rng(RandomStream.LATENTS)
    with suppress_unreliable_warnings():
        drawn = fit.draw_posterior(draws, rng)
    layout = drawn.posterior.layout
    verify_latent_draws(draws, layout.dimension + len(fit.observed) * len(fit.likelihood.processes))
    values = compute_latent_values(layout, drawn.positions, fit.observed, rng)
    names, _, table = flatten_latents(fit.program, values, fit.levels, fit.observed)
    log_priors = compute_log_priors(layout, drawn.positions)
    scaled: dict[str, Array] = {}
    for node in _select_priors(fit, [*log_priors], priors):
        scaled[node.name] = scaled.get(node.name, 0.0) + log_priors[node].reshape(draws, -1).sum(axis=1)
    if fit.program.prior_factor and priors is None:
        scaled["factor(...)"] = drawn.posterior.compute_log_factor(drawn.positions)
    chunks = (drawn.positions[chunk] for chunk in get_chunk_slices(draws, len(fit.observed)))
    log_likelihood = np.concatenate([drawn.posterior.compute_row_log_likelihood(chunk).sum(axis=1) for chunk in chunks])
    log_densities = np.stack([sum(scaled.values(), np.zeros(draws)), log_likelihood, *scaled.values()])
    notices = [] if scaled else ["no prior has fixed parameters, so none was scaled. A GP's own prior is never scaled."]
    if not (is_finite := np.isfinite(log_densities).all(axis=0)).all():
        if is_finite.sum() < MIN_DRAWS:
            raise DataError(
                f"the log prior or the log likelihood is finite at only {is_finite.sum()} of {draws} draws."
            )
        notices.append(f"left out {(~is_finite).sum():,} of {draws:,} draws, whose log density is not finite.")
    table, log_densities = table[is_finite], log_densities[:, is_finite]
    scores = log_densities - log_densities.mean(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        mean_shift = (
            np.log(2) * np.nan_to_num(scores[0] @ (table - table.mean(axis=0)) / table.std(axis=0)) / len(table)
        )
    prior, likelihood = compute_distance_rates(table, scores[:2])
    main_priors, is_sensitive = np.full(len(names), "", dtype=object), prior >= SENSITIVITY_THRESHOLD
    if is_sensitive.any():
        rates = compute_distance_rates(table[:, is_sensitive], scores[2:])
        main_priors[is_sensitive] = np.array([*scaled])[rates.argmax(axis=0)]
    return Sensitivity(
        names,
        prior,
        likelihood,
        mean_shift,
        tuple(main_priors),
        tuple(scaled),
        fit.observed.frame_kind,
        causes=report_failures("the sensitivity", [drawn.failure_reason]),
        notices=tuple(notices),
    )


def compute_distance_rates(draws: Array, scores: Array) -> Array:
    """(density, scalar), from `draws` (draw, scalar) and centred log densities `scores` (density, draw).

    To second order, the squared distance between a CDF P and P + e is the integral of e² / (4 P ln 2) over that of 2 P.
    The rate is the larger of those for the CDF and for the survival function.
    """
    count = len(draws)
    cdf, rates = np.arange(1, count) / count, np.zeros((len(scores), draws.shape[1]))
    for chunk in get_chunk_slices(draws.shape[1], count * len(scores)):
        columns = np.ascontiguousarray(draws[:, chunk].T)
        order = np.argsort(columns, axis=1)
        with np.errstate(all="ignore"):
            widths = np.diff(np.take_along_axis(columns, order, axis=1))
            squares = (scores[:, order[:, :-1]].cumsum(axis=-1) / count) ** 2 * widths
            ratios = [(squares @ (1 / tail)) / (widths @ tail) for tail in (cdf, 1 - cdf)]
        rates[:, chunk] = np.sqrt(np.log(2) / 8 * np.nan_to_num(np.max(ratios, axis=0)))
    return rates


def _select_priors(fit: Fit, latents: Sequence[Node], names: Iterable[str] | None) -> list[Node]:
    if names is None:
        nodes = fit.likelihood.program.nodes
        random = find_descendants(nodes, fit.likelihood.latents) | {*fit.likelihood.latents}
        return [n for n in latents if random.isdisjoint(n.args) and not _is_non_centred_effect(n, nodes, random)]
    selected, known = [names] if isinstance(names, str) else list(names), [*dict.fromkeys(n.name for n in latents)]
    if not selected or (unknown := [name for name in selected if name not in known]):
        problem = f"{unknown[0]!r} is not a drawn latent" if selected else "no prior is named"
        raise OptionError(f"{problem}. The priors that can be scaled are those of {format_list(known, 20)}.")
    return [node for node in latents if node.name in selected]


def _is_non_centred_effect(latent: Node, nodes: Sequence[Node], random: set[Node]) -> bool:
    """Whether it is the `z` of `scale * z[group]`, whose Normal is the population distribution."""
    if not isinstance(latent.attr, Normal) or not any(isinstance(axis, str) for axis in latent.shape):
        return False
    views, uses = {latent}, []
    for node in nodes:
        if not views.isdisjoint(node.args):
            views.add(node) if node.op == "index" else uses.append(node)
    return bool(uses) and all(node.op in ("*", "matmul") and random.issuperset(node.args) for node in uses)
