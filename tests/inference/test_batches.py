"""A group's result is identical to that of a separate fit."""

import numpy as np
import pytest

from ppl_pfn.inference import fitter
from ppl_pfn.targets import batched

SIZES = [12, 7, 1, 12, 12, 12]
LINE = "a ~ Normal(0, 3); b ~ Normal(0, 3); s ~ Gamma(2, 2); return a, b, s"
PROGRAMS = {
    "counts": (LINE, "input x; y ~ NegativeBinomial2(exp(a + b * x), s); return x, y"),
    "mixture": (LINE, "input x; k ~ Bernoulli(0.3); y ~ Normal(a + k * b * x, s); return x, y"),
    "product": ("w[3] ~ Normal(0, 2); return w", "input x; y ~ Laplace(w @ [1, x, x ** 2], 1); return x, y"),
    "known noise": (LINE, "input x; y ~ StudentT(4, a + exp(b * x), 1 + x * x); return x, y"),
    "labels": ("m[2] ~ Normal(0, 5); return m", "input x; k ~ Bernoulli(0.5); y ~ Normal(m[k], 0.5); return x, y"),
    "data product": ("w[2] ~ Normal(0, 2); return w", "input x; y ~ Poisson(exp(w @ [1, x])); return x, y"),
    "levels": ("r[g] ~ Gamma(3, 1); return r", "input g: category; y ~ Poisson(r[g]); return g, y"),
    "sharp": ("a ~ Normal(0, 1e6); return a", "input x; y ~ Normal(a * x, 0.5); return x, y"),
}


def sample_data_set(size, seed):
    rng = np.random.default_rng(seed)
    return {"x": rng.normal(size=size), "g": np.arange(size) % 2, "y": rng.poisson(3, size)}


def join_data_sets(sets):
    columns = {name: np.concatenate([data[name] for data in sets]) for name in sets[0]}
    return columns | {"set": np.repeat(np.arange(len(sets)), [len(data["y"]) for data in sets])}


@pytest.mark.parametrize("name", PROGRAMS)
def test_groups_answer_as_they_do_alone(model, monkeypatch, name):
    monkeypatch.setattr(fitter, "_split_batches", lambda tasks, _: [tasks])  # one batch, however few the groups are
    program, query = model(*PROGRAMS[name]), {"x": [0.5, -1.0], "g": [0, 1]}
    sets = [sample_data_set(size, seed) for seed, size in enumerate(SIZES)]
    groups = program.fit_by(join_data_sets(sets), "set", effort=1, workers=1).predict(query).groups
    for data, group in zip(sets, groups.values(), strict=True):
        alone = program.fit(data, effort=1).predict(query)
        np.testing.assert_equal(group.table.columns, alone.table().columns)
        assert group.diagnostics == alone.diagnostics


def test_groups_of_one_size_share_their_evaluations(model, monkeypatch):
    monkeypatch.setattr(fitter, "_split_batches", lambda tasks, _: [tasks])
    dataset_counts, select_data = [], batched._StackedPosterior.select_data

    def record_selection(self, dataset_indices):
        dataset_counts.append(len(set(dataset_indices.tolist())))
        select_data(self, dataset_indices)

    monkeypatch.setattr(batched._StackedPosterior, "select_data", record_selection)
    sets = [sample_data_set(size, seed) for seed, size in enumerate(SIZES)]
    model(*PROGRAMS["counts"]).fit_by(join_data_sets(sets), "set", effort=1, workers=1).predict({"x": [0.5]})
    assert max(dataset_counts) == SIZES.count(12)
