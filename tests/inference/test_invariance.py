"""What must not change an answer."""

import numpy as np
import pytest

LEVELS = [0.05, 0.1, 0.5, 0.9, 0.95]
QUERY = {"x": np.array([-3, 0.2, 1, 4])}


def assert_same(quantiles, expected):
    assert np.all(np.abs(quantiles - expected) <= 0.03 * (expected[:, 3:4] - expected[:, 1:2]))


@pytest.mark.parametrize("effort", [0, "auto"])
def test_other_queries(groups, groups_data, effort):
    labels = ["g3", "new", "g0", "newer", "g13"]
    together = groups.fit(groups_data, effort=effort).predict({"g": labels})
    fit = groups.fit(groups_data, effort=effort)
    for index, label in reversed(list(enumerate(labels))):
        alone = fit.predict({"g": [label]})
        assert alone.quantile(LEVELS)[0] == pytest.approx(together.quantile(LEVELS)[index], abs=1e-3)
        assert alone.mean[0] == pytest.approx(together.mean[index], abs=1e-4)


def test_a_query_s_own_target(line, line_data):
    fit = line.fit(line_data)
    assert np.array_equal(fit.predict(QUERY | {"y": [1e6] * 4}).mean, fit.predict(QUERY).mean)


def test_row_order(groups, groups_data):
    order, query = np.random.default_rng(0).permutation(len(groups_data["y"])), {"g": ["g1", "g9", "new"]}
    shuffled = {name: np.array(column)[order] for name, column in groups_data.items()}
    assert np.array_equal(*(groups.fit(data).predict(query).quantile(LEVELS) for data in (shuffled, groups_data)))


@pytest.mark.parametrize("unit", [1e9, 1e-6])
@pytest.mark.parametrize("noise", ["Normal(", "StudentT(4, "])
@pytest.mark.parametrize("effort", [0, "auto"])
def test_units(model, line_data, unit, noise, effort):
    def quantiles(scale):
        program = model(
            f"a[g] ~ Normal(0, {5 * scale}); b ~ Normal(0, 5); s ~ HalfCauchy({scale}); return a, b, s",
            f"input x; input g: category; y ~ {noise}a[g] + b * x, s); return x, g, y",
        )
        data = {"x": line_data["x"] * scale, "y": line_data["y"] * scale, "g": np.arange(15) % 2}
        prediction = program.fit(data, effort=effort).predict({"x": QUERY["x"] * scale, "g": [0, 1, 0, 1]})
        return prediction.quantile(LEVELS) / scale

    assert_same(quantiles(unit), quantiles(1.0))


def test_the_seed_decides_everything(groups, groups_data):
    def results(seed):
        fit = groups.fit(groups_data, seed=seed)
        prediction = fit.predict({"g": ["g2", "new"]})
        return np.concatenate([prediction.mean, prediction.sample(5).ravel(), fit.latents(5)["tau"]])

    assert np.array_equal(results(3), results(3))
    assert not np.any(results(3) == results(4))
