"""The exact answer to a case as a few statistics, and how far another answer is from it."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from scipy import special, stats

from benchmarks.calibration.case import DRAW_COUNT, Case, Solution, Values
from benchmarks.calibration.integration import compute_log_prob

VERSION = 1  # of the cached references; raise it when a solver or a statistic changes
RESOLUTIONS = (1.0, 1.4, 2.0, 2.8)  # each is tried in turn, until two in a row agree
MAX_DISCREPANCY = 0.4  # between those two, as a fraction of the tolerances

BIN_LEVELS = np.array([0.005, 0.025, 0.07, 0.15, 0.25, 0.37, 0.5, 0.63, 0.75, 0.85, 0.93, 0.975, 0.995])
DENSITY_BINS = [3, 4, 6, 8, 9]  # the edges at which the density is compared
LATENT_LEVELS = np.array([0.05, 0.2, 0.5, 0.8, 0.95])
MAX_KURTOSIS = 10.0  # above it, a latent's mean and sd rest on rare draws, and only its CDF is compared

MAX_KL = 0.02  # nats, for each query
MAX_LOG_DENSITY_ERROR = 0.25
MAX_MOMENT_ERROR = 0.25  # of a mean or an sd, in sds
MAX_LATENT_CDF_ERROR, MAX_DISCRETE_CDF_ERROR = 0.25, 0.12  # in units of sqrt(p (1 - p))
MAX_LEFT_OUT_ERROR = 0.3  # nats, plus 2% of the log density


@dataclass(frozen=True)
class Reference:
    edges: np.ndarray  # (query, edge)
    cdf: np.ndarray  # (query, edge)
    log_density: np.ndarray  # (query, edge in DENSITY_BINS)
    moments: np.ndarray  # (mean and sd, query); NaN where they are not compared
    latent_names: np.ndarray
    latent_edges: np.ndarray  # (latent, edge)
    latent_cdf: np.ndarray  # (latent, edge)
    latent_moments: np.ndarray  # (mean and sd, latent); NaN where they are not compared
    is_latent_discrete: np.ndarray
    left_out_log_density: np.ndarray
    discrepancy: float = np.inf

    @property
    def is_converged(self) -> bool:
        return bool(self.discrepancy <= MAX_DISCREPANCY)

    def compute_kl(self, cdf: np.ndarray) -> np.ndarray:
        """(query,)"""
        expected, actual = (np.diff(values, prepend=0, append=1).clip(1e-12) for values in (self.cdf, cdf))
        return special.rel_entr(expected, actual).sum(axis=1)

    # Each error below is a fraction of its tolerance, so an answer is wrong above 1.

    def measure_prediction(self, cdf: np.ndarray, log_density: np.ndarray, moments: np.ndarray) -> dict[str, float]:
        moment_errors = np.where(
            np.isinf(self.moments), 2.0 * np.isfinite(moments), _compare_moments(self.moments, moments)
        )
        is_common = np.diff(self.cdf, prepend=0)[:, DENSITY_BINS] > 0.02
        return {
            "kl": _find_worst(self.compute_kl(cdf)) / MAX_KL,
            "log_prob": _find_worst(np.abs(log_density - self.log_density)[is_common]) / MAX_LOG_DENSITY_ERROR,
            "mean": _find_worst(moment_errors[0]),
            "sd": _find_worst(moment_errors[1]),
        }

    def measure_latents(self, get_draws: Callable[[str], np.ndarray]) -> dict[str, float]:
        errors = {}
        for index, name in enumerate(self.latent_names.tolist()):
            draws, expected = get_draws(name), self.latent_cdf[index]
            tolerance = MAX_DISCRETE_CDF_ERROR if self.is_latent_discrete[index] else MAX_LATENT_CDF_ERROR
            differences = np.abs((draws[:, None] <= self.latent_edges[index]).mean(axis=0) - expected)
            errors[f"cdf of {name}"] = _find_worst(
                differences / (tolerance * np.sqrt(expected * (1 - expected)) + 0.005)
            )
            moment_errors = _compare_moments(self.latent_moments[:, index], np.array([draws.mean(), draws.std()]))
            errors[f"mean of {name}"], errors[f"sd of {name}"] = map(_find_worst, moment_errors)
        return errors

    def measure_left_out(self, log_density: np.ndarray) -> dict[str, float]:
        tolerance = MAX_LEFT_OUT_ERROR + 0.02 * np.abs(self.left_out_log_density)
        return {"left-out log_prob": _find_worst(np.abs(log_density - self.left_out_log_density) / tolerance)}


def _find_worst(errors: np.ndarray) -> float:
    return float(np.max(np.where(np.isnan(errors), np.inf, errors), initial=0))


def _compare_moments(expected: np.ndarray, actual: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(expected), 0.0, np.abs(actual - expected) / (MAX_MOMENT_ERROR * expected[1]))


def _summarize_latents(latents: Values) -> tuple[np.ndarray, ...]:
    draws = np.array(list(latents.values()), dtype=float)
    # A vague prior reaches beyond the range of floats, and every method clips it somewhere there.
    edges = np.quantile(draws, LATENT_LEVELS, axis=1, method="inverted_cdf").T
    edges = np.where((draws >= 0).all(axis=1, keepdims=True), edges.clip(1e-250, 1e250), edges)
    is_stable = stats.kurtosis(draws, axis=1, fisher=False) < MAX_KURTOSIS
    moments = np.where(is_stable, [draws.mean(axis=1), draws.std(axis=1)], np.nan)
    is_discrete = np.array([values.dtype.kind == "i" for values in latents.values()])
    return np.array(list(latents)), edges, (draws[:, None] <= edges[..., None]).mean(axis=-1), moments, is_discrete


def _summarize(case: Case, solution: Solution, edges: np.ndarray, left_out_log_density: np.ndarray) -> Reference:
    predictive, values = solution.predictive, edges.T[:, None]
    log_densities = compute_log_prob(predictive, values[DENSITY_BINS])
    moments = np.full((2, len(edges)), np.nan)
    if case.has_light_tails:
        means, variances = predictive.mean(), predictive.var()
        moments[0], moments[1] = means.mean(axis=0), np.sqrt(variances.mean(axis=0) + means.var(axis=0))
    moments[[name in case.infinite_moments for name in ("mean", "sd")]] = np.inf
    return Reference(
        edges,
        predictive.cdf(values).mean(axis=1).T,
        (special.logsumexp(log_densities, axis=1) - np.log(log_densities.shape[1])).T,
        moments,
        *_summarize_latents(solution.latents),
        left_out_log_density,
    )


def compute_reference(case: Case) -> Reference:
    rng, previous, edges = np.random.default_rng(0), None, None
    for resolution in RESOLUTIONS:
        solution = case.solve(case.data, resolution, rng)
        if edges is None:
            draws = solution.predictive.rvs(size=(DRAW_COUNT, len(next(iter(case.query.values())))), random_state=rng)
            edges = np.quantile(draws, BIN_LEVELS, axis=0, method="inverted_cdf").T.astype(float)
        subsets = ({name: np.delete(column, row) for name, column in case.data.items()} for row in case.left_out_rows)
        left_out = [solution.log_evidence - case.solve(subset, resolution, rng).log_evidence for subset in subsets]
        reference = _summarize(case, solution, edges, np.array(left_out))
        if previous:
            coarse, latents = previous
            errors = reference.measure_prediction(coarse.cdf, coarse.log_density, coarse.moments)
            errors["kl"] **= 0.5  # linear in the error, as the others are
            errors |= reference.measure_latents(latents.__getitem__) | reference.measure_left_out(
                coarse.left_out_log_density
            )
            reference = replace(reference, discrepancy=max(errors.values()))
            if reference.is_converged:
                break
        previous = reference, solution.latents
    return reference


def load_reference(case: Case, cache_directory: Path) -> Reference:
    """Computes it if the cache lacks it."""
    tables = [{name: column.tolist() for name, column in table.items()} for table in (case.data, case.query)]
    key = repr((VERSION, case.program, tables, case.has_light_tails, case.infinite_moments, case.left_out_rows))
    path = cache_directory / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.npz"
    if not path.exists():
        with np.errstate(all="ignore"):
            reference = compute_reference(case)
        cache_directory.mkdir(parents=True, exist_ok=True)
        np.savez(partial_path := path.with_suffix(".partial.npz"), **asdict(reference))
        partial_path.replace(path)
    with np.load(path) as arrays:
        return Reference(**arrays)
