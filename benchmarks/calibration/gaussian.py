"""Problems whose Gaussian latents are integrated out in closed form, given the others."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy import stats

from benchmarks.calibration.case import Table, Values
from benchmarks.calibration.integration import CHUNK_SIZE, Problem
from benchmarks.calibration.priors import Prior


def make_linear_problem(
    priors: Sequence[Prior],
    coefficient_sds: dict[str, float | str],
    compute_features: Callable[[Values, Table], Sequence[np.ndarray]],
    query: Table,
) -> Problem:
    """y ~ Normal(features @ coefficients, sigma). A coefficient has the mean 0, and a number or a latent as its sd."""

    def stack_features(values: Values, table: Table) -> np.ndarray:
        """(point or 1, row, coefficient)"""
        return np.array(np.stack(np.broadcast_arrays(*compute_features(values, table)), axis=-1), ndmin=3)

    def compress_rows(values: Values, data: Table) -> np.ndarray:
        """(point, few rows, coefficient and target), with the inner products of the data. Points share the work."""
        names = [name for name in values if name not in ("sigma", *coefficient_sds.values())]
        keys = np.hstack([0 * values["sigma"], *(values[name] for name in names)])
        _, first_indices, inverse = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        features = stack_features({name: values[name][first_indices] for name in names}, data)
        return np.linalg.qr(np.dstack([features, np.broadcast_to(data["y"], features.shape[:2])]), mode="r")[inverse]

    def get_sds(values: Values) -> np.ndarray:
        ones = np.ones(values[priors[0].name].shape)
        return np.hstack([values[sd] if isinstance(sd, str) else sd * ones for sd in coefficient_sds.values()])

    def condition(values: Values, data: Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For coefficients in units of their sds: root @ mean, the root of their precision, and the log evidence."""
        noise, sds = np.maximum(values["sigma"], 1e-100), get_sds(values)
        rows = compress_rows(values, data) * (np.hstack([sds, np.ones(noise.shape)]) / noise)[:, None]
        (count, size), row_count = sds.shape, len(data["y"])
        # QR, as the normal equations would square a condition number that vague priors make vast.
        prior_rows = np.broadcast_to(np.eye(size, size + 1), (count, size, size + 1))
        root = np.linalg.qr(np.hstack([rows, prior_rows]), mode="r")
        log_diagonal = np.log(np.abs(root.diagonal(axis1=1, axis2=2)))
        log_evidence = -log_diagonal[:, :-1].sum(axis=1) - root[:, -1, -1] ** 2 / 2
        return root[:, :-1, -1:], root[:, :-1, :-1], log_evidence - row_count * np.log(noise[:, 0] * np.sqrt(2 * np.pi))

    def complete(values: Values, data: Table, rng: np.random.Generator):
        distinct, inverse = np.unique(np.hstack(list(values.values())), axis=0, return_inverse=True)
        values = dict(zip(values, distinct.T[..., None], strict=True))
        chunks = [
            condition({name: column[start : start + CHUNK_SIZE] for name, column in values.items()}, data)
            for start in range(0, len(distinct), CHUNK_SIZE)
        ]
        projected, root, _ = map(np.concatenate, zip(*chunks, strict=True))
        factor = np.linalg.inv(root)
        loadings = stack_features(values, query) * get_sds(values)[:, None] @ factor
        sd = np.hypot(np.linalg.norm(loadings, axis=-1), values["sigma"])
        draws = factor[inverse] @ (projected[inverse] + rng.standard_normal(projected[inverse].shape))
        coefficients = dict(zip(coefficient_sds, (draws[..., 0] * get_sds(values)[inverse]).T, strict=True))
        return coefficients, stats.norm((loadings @ projected)[inverse, :, 0], sd[inverse])

    return Problem(priors, lambda values, data: condition(values, data)[2], complete)


def make_process_problem(
    priors: Sequence[Prior], compute_correlation: Callable[[np.ndarray, float], np.ndarray], query: Table
) -> Problem:
    """y = f(x) + noise, with the latents `lengthscale`, `scale` and `sigma`."""
    spectra: dict[float, tuple[np.ndarray, ...]] = {}

    def decompose(lengthscale: float, data: Table) -> tuple[np.ndarray, ...]:
        """The kernel's eigenvalues; and in its eigenbasis the targets, and the correlations with the queries."""
        if lengthscale not in spectra:
            eigenvalues, basis = np.linalg.eigh(
                compute_correlation(np.abs(data["x"][:, None] - data["x"]), lengthscale)
            )
            cross = compute_correlation(np.abs(query["x"][:, None] - data["x"]), lengthscale)
            spectra[lengthscale] = eigenvalues.clip(0), data["y"] @ basis, cross @ basis
        return spectra[lengthscale]

    def gather(values: Values, data: Table, part: int) -> np.ndarray:
        lengthscales, inverse = np.unique(values["lengthscale"].ravel(), return_inverse=True)
        return np.array([decompose(lengthscale, data)[part] for lengthscale in lengthscales])[inverse]

    def compute_variances(values: Values, data: Table) -> np.ndarray:
        return values["scale"] ** 2 * gather(values, data, 0) + values["sigma"] ** 2

    def compute_log_likelihood(values: Values, data: Table) -> np.ndarray:
        variances = compute_variances(values, data)
        return -0.5 * (gather(values, data, 1) ** 2 / variances + np.log(2 * np.pi * variances)).sum(axis=1)

    def complete(values: Values, data: Table, rng: np.random.Generator):
        variances, cross = compute_variances(values, data), values["scale"][..., None] ** 2 * gather(values, data, 2)
        mean = np.matvec(cross, gather(values, data, 1) / variances)
        variance = values["scale"] ** 2 - np.matvec(cross**2, 1 / variances) + values["sigma"] ** 2
        return {}, stats.norm(mean, np.sqrt(variance))

    return Problem(priors, compute_log_likelihood, complete)
