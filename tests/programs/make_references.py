"""Writes references.json, the true predictive CDFs of the examples: python tests/programs/make_references.py [NAME]...

NUTS gives most. It cannot run a simulator, and may stay on one side of a choice between functions, so those two
programs are written again here and integrated on a grid.
"""

import json
import sys
from functools import partial

import numpy as np
from example_programs import NAMES, PROGRAMS, REFERENCES, compute_fingerprint, fit_and_predict
from scipy import special, stats

LEVELS = special.ndtr(np.linspace(-2.5, 2.5, 15))


def solve_by_nuts(name):
    _, prediction = fit_and_predict(name, engine="nuts")
    found = prediction.diagnostics
    if not found.reliable:
        raise SystemExit(f"{name}: {found}")
    edges = np.unique(prediction.quantile(LEVELS), axis=1)
    facts = {
        "method": "nuts",
        "r_hat": round(found.r_hat, 3),
        "ess": round(found.ess),
        "divergences": found.divergences,
    }
    return facts, edges, prediction.cdf(edges)


def compute_midpoints(low, high, count):
    return low + (high - low) * (np.arange(count) + 0.5) / count


def build_grid(first, second):
    return (axis.reshape(-1, 1) for axis in np.meshgrid(first, second))


def read_columns(name, file):
    return np.loadtxt(PROGRAMS / name / file, delimiter=",", skiprows=1, unpack=True)


def line_or_sine(points):
    """The predictive is a mixture of normals, one for each point of the two grids, whose prior weights are equal."""
    (x, y), queries = read_columns("line_or_sine", "data.csv"), read_columns("line_or_sine", "query.csv")
    scores = special.ndtri(compute_midpoints(0, 1, points))
    intercept, slope = build_grid(0.5 * scores, scores)
    frequency, phase = build_grid(compute_midpoints(0.5, 2, points), compute_midpoints(-np.pi, np.pi, points))

    def expected(at):
        return np.concatenate([intercept + slope * at, np.sin(frequency * at + phase)])

    weights = special.softmax(stats.norm.logpdf(y, expected(x), 0.15).sum(axis=1))
    kept = weights > 1e-10

    def cdf(values, at):
        return weights[kept] @ special.ndtr((values - expected(at)[kept]) / 0.15)

    return [partial(cdf, at=at) for at in queries], (-7, 7)


def simulator(points):
    """Given its angle, a shot's distance is log-normal. An angle that would send it backwards counts as distance 0."""
    (aims, distances), queries = read_columns("simulator", "data.csv"), read_columns("simulator", "query.csv")
    power, wobble = build_grid(compute_midpoints(10, 30, points), compute_midpoints(1, 6, points // 10))
    errors = compute_midpoints(-5, 5, points // 2)
    error_weights = special.softmax(-(errors**2) / 2)

    def log_median(aim, kept=slice(None)):
        reach = np.maximum(np.sin(2 * np.radians(aim + wobble[kept] * errors)), 1e-300)
        return np.log(power[kept] ** 2 * reach / 9.81)

    densities = [
        stats.norm.pdf(np.log(distance), log_median(aim), 0.08) @ error_weights
        for aim, distance in zip(aims, distances, strict=True)
    ]
    weights = special.softmax(np.log(np.add(densities, 1e-300)).sum(axis=0))
    kept = weights > 1e-8

    def cdf(values, aim):
        centres = log_median(aim, kept)
        return np.array(
            [weights[kept] @ special.ndtr((value - centres) / 0.08) @ error_weights for value in np.log(values)]
        )

    return [partial(cdf, aim=aim) for aim in queries], (1, 70)


def solve_by_quadrature(integrate):
    """`integrate` takes a grid's size, and gives the CDF of each query and a span that holds their quantiles."""
    (cdfs, span), (coarse, _) = integrate(240), integrate(120)
    values = np.linspace(*span, 141)
    edges = np.array([np.interp(LEVELS, cdf(values), values) for cdf in cdfs])
    fine, rough = (
        np.array([cdf(query_edges) for cdf, query_edges in zip(some, edges, strict=True)]) for some in (cdfs, coarse)
    )
    return (
        {"method": "quadrature", "cdf_change_on_half_the_grid": round(float(np.abs(fine - rough).max()), 6)},
        edges,
        fine,
    )


if __name__ == "__main__":
    references = json.loads(REFERENCES.read_text()) if REFERENCES.exists() else {}
    for name in sys.argv[1:] or NAMES:
        integrate = {"line_or_sine": line_or_sine, "simulator": simulator}.get(name)
        facts, edges, cdf = solve_by_quadrature(integrate) if integrate else solve_by_nuts(name)
        print(name, facts, flush=True)
        arrays = {"edges": edges.round(6).tolist(), "cdf": cdf.round(6).tolist()}
        references[name] = {**facts, "fingerprint": compute_fingerprint(name), **arrays}
        lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(references.items())]
        REFERENCES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
