"""Turns the arrays of those data sets that are not one table already into columns and constants."""

import numpy as np

from benchmarks.posteriordb.checkout import Fields
from ppl_pfn.numerics.arrays import Array

type Prepared = dict[str, object]


def number_rows(values: Array) -> Array:
    return np.arange(1, len(values) + 1)


def melt(matrix: Array, row_name: str, column_name: str, value_name: str) -> Prepared:
    """One row for each item."""
    rows, columns = np.indices(matrix.shape).reshape(2, -1)
    return {row_name: rows, column_name: columns, value_name: matrix.ravel()}


def prepare_batches(fields: Fields) -> Prepared:
    return {"group": [1, 2], "trials": [fields["n1"], fields["n2"]], "successes": [fields["k1"], fields["k2"]]}


def prepare_series(fields: Fields) -> Prepared:
    return {"t": number_rows(fields["y"])}


def prepare_drives(fields: Fields) -> Prepared:
    return {"t": number_rows(fields["u"]), "slowness": fields["u"], "distance": fields["v"]}


def prepare_dogs(fields: Fields) -> Prepared:
    return melt(fields["y"], "dog", "trial", "shocked")


def prepare_pelts(fields: Fields) -> Prepared:
    hares, lynxes = np.vstack([fields["y_init"], fields["y"]]).T
    return {"year": np.append(0, fields["ts"]), "hare_pelts": hares, "lynx_pelts": lynxes}


def prepare_diamonds(fields: Fields) -> Prepared:
    predictors = fields["X"][:, 1:]
    return {"x": predictors - predictors.mean(axis=0), "log_price": fields["Y"]}


def prepare_sines(fields: Fields) -> Prepared:
    assert np.allclose(fields["Xgp_1"][:, :20], fields["Xgp_sigma_1"])
    return {"FREQUENCY": fields["slambda_1"][0, 0], "sines": fields["Xgp_1"], "acceleration": fields["Y"]}


def prepare_splines(fields: Fields) -> Prepared:
    assert np.allclose(fields["Zs_1_1"], fields["Zs_sigma_1_1"]) and np.allclose(fields["Xs"], fields["Xs_sigma"])
    return {"time": fields["Xs"][:, 0], "basis": fields["Zs_1_1"], "acceleration": fields["Y"]}


def prepare_state_votes(fields: Fields) -> Prepared:
    years, states = fields["year_ind"], fields["state_ind"]
    categories = {"election": years, "region": fields["region_ind"], "state": states}
    return categories | {"year": years, "region_number": fields["state_region_ind"][states - 1], "share": fields["y"]}


def prepare_areas(fields: Fields) -> Prepared:
    graph = {"AREAS": fields["N"], "FROM": fields["node1"] - 1, "TO": fields["node2"] - 1}
    return graph | {"ICAR_VARIANCE": fields["scaling_factor"], "area": np.arange(fields["N"]), "exposure": fields["E"]}


def prepare_responses(fields: Fields) -> Prepared:
    return {"person": fields["jj"], "item": fields["ii"]}


def prepare_ability_covariates(fields: Fields) -> Prepared:
    """The first covariate is the intercept. The others are centred, and divided by two standard deviations."""
    covariates = fields["W"].astype(float)
    covariates[:, 1:] = (covariates[:, 1:] - covariates[:, 1:].mean(axis=0)) / (2 * covariates[:, 1:].std(axis=0))
    return prepare_responses(fields) | {"w": covariates[fields["jj"] - 1]}


def prepare_partial_credit(fields: Fields) -> Prepared:
    items = fields["ii"] - 1
    max_scores = np.array([fields["y"][items == item].max() for item in range(fields["I"])])
    steps = {"first_step": (max_scores.cumsum() - max_scores)[items], "max_score": max_scores[items]}
    return prepare_ability_covariates(fields) | steps


def prepare_exam(fields: Fields) -> Prepared:
    return melt(np.repeat(fields["response"], np.diff(fields["culm"], prepend=0), axis=0), "person", "item", "y")


def prepare_bones(fields: Fields) -> Prepared:
    children, indicators = np.nonzero(fields["grade"] > 0)
    thresholds = np.where(np.arange(4) < fields["ncat"][:, None] - 1, fields["gamma"], 1000 + np.arange(4))
    known = {"sharpness": fields["delta"][indicators], "thresholds": thresholds[indicators]}
    return known | {"child": children, "grade": fields["grade"][children, indicators] - 1}


def prepare_deaths(fields: Fields) -> Prepared:
    """The deaths before the start of a country's epidemic are left empty."""
    countries, days = np.nonzero(np.arange(fields["N2"]) < fields["N"][:, None])
    fatality, max_lag = fields["f"].sum(axis=0), fields["N"].max() - 1
    return {
        "SERIAL_INTERVAL": fields["SI"],
        "DEATH_DELAY": fields["f"][:, 0] / fatality[0],
        "MAX_LAG": max_lag,
        "country": countries,
        "day": days + 1,
        "population": fields["pop"][countries],
        "fatality": fatality[countries],
        "measures": fields["X"][countries, days],
        "deaths": np.where(days + 1 < fields["EpidemicStart"][countries], np.nan, fields["deaths"][days, countries]),
    }


def prepare_species(fields: Fields) -> Prepared:
    counts = np.pad(fields["X"], [(0, fields["S"] - fields["n"]), (0, 0)])
    return melt(counts, "species", "site", "detections")


def prepare_words(fields: Fields) -> Prepared:
    priors = (
        {"TOPICS": 5, "TOPIC_PRIOR": fields["alpha"][0], "WORD_PRIOR": fields["beta"][0]} if "alpha" in fields else {}
    )
    return priors | {"WORDS": fields["V"], "word": fields["w"] - 1}


def prepare_losses(fields: Fields) -> Prepared:
    cohorts = fields["cohort_id"]
    return {
        "cohort": cohorts,
        "years": fields["t_value"][fields["t_idx"] - 1],
        "premium": fields["premium"][cohorts - 1],
    }


def prepare_grid(fields: Fields) -> Prepared:
    return melt(fields["y"], "output", "column", "y") | {"x": np.tile(fields["x1"], fields["n2"])}
