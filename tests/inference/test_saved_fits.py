from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import ppl_pfn
from ppl_pfn.inference import draws, pipeline
from ppl_pfn.inference.storage.container import read_container, write_container

PROGRAMS = Path(__file__).parents[2] / "programs"
UNUSUAL_NAMES = """
const K = 2

def draw_effect():
    value ~ Normal(0, 1)
    return value

def latent_prior():
    `a/b` = draw_effect() + draw_effect()
    p[site, 3] ~ Dirichlet(1)
    return `a/b`, p

def sample_single_example(`a/b`, p):
    input site: category, x[K]
    y ~ Normal(`a/b` * x[0] + p[site, 0] * x[1], 1)
    return site, x, y
"""
DATA = {"site": ["é", "<b>", "é"], "x[0]": [1, 2, 3], "x[1]": [0, 1, 1], "x[2]": [5, 5, 5], "y": [1, 2.5, None]}


@pytest.fixture
def forbid_sampling(monkeypatch):
    def forbid():
        for module in (pipeline, draws):
            monkeypatch.setattr(module, "sample_posterior", lambda *_, **__: pytest.fail("a sampler ran"))

    return forbid


@pytest.fixture(scope="module")
def saved_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("fits") / "model.fit"
    ppl_pfn.parse(UNUSUAL_NAMES, constants={"K": 3}).fit(DATA, seed=5).save(path)
    return path


@pytest.mark.parametrize("name", ["hierarchical", "gaussian_process", "survival"])
def test_loaded_fit_gives_the_same_answers_without_sampling(name, tmp_path, forbid_sampling):
    fit = ppl_pfn.load(PROGRAMS / name / "model.ppl").fit(PROGRAMS / name / "data.csv")
    fit.save(tmp_path / "model.fit")
    forbid_sampling()
    loaded, query = ppl_pfn.load_fit(tmp_path / "model.fit"), PROGRAMS / name / "query.csv"
    assert loaded.predict(query).quantile([0.1, 0.9]) == pytest.approx(fit.predict(query).quantile([0.1, 0.9]))
    assert ppl_pfn.posterior(loaded).mean == pytest.approx(ppl_pfn.posterior(fit).mean)


def test_refit_of_a_left_out_row_is_stored(tmp_path, forbid_sampling):
    data = {"site": ["a"] * 5, "x[0]": [0, 0.1, -0.1, 0.2, 40], "x[1]": [0] * 5, "y": [0.3, -0.2, 0.1, 0.4, 30]}
    fit = ppl_pfn.parse(UNUSUAL_NAMES.replace("x[1], 1)", "x[1], exp(`a/b`))")).fit(data)
    fit.save(tmp_path / "model.fit")
    forbid_sampling()
    prediction = ppl_pfn.load_fit(tmp_path / "model.fit").leave_one_out()
    assert prediction.diagnostics.refits
    assert prediction.quantile(0.5) == pytest.approx(fit.leave_one_out().quantile(0.5))


def test_rows_constants_and_options_are_kept_and_saving_again_changes_nothing(saved_path, tmp_path, forbid_sampling):
    forbid_sampling()
    fit = ppl_pfn.load_fit(saved_path)
    assert (fit.options.seed, dict(fit.program.overrides)) == (5, {"K": 3})
    assert fit.rows.inputs["site"].tolist() == DATA["site"]
    assert fit.rows.inputs["x"].tolist() == [DATA[f"x[{index}]"] for index in range(3)]
    assert len(fit.predict()) == 1
    fit.save(tmp_path / "again.fit")
    assert (tmp_path / "again.fit").read_bytes() == saved_path.read_bytes()


def test_custom_weights_are_included(tmp_path):
    from ppl_pfn.network.runtime import DEFAULT_WEIGHTS_PATH

    weights = DEFAULT_WEIGHTS_PATH.copy(tmp_path / "tuned.safetensors")
    fit = ppl_pfn.load(PROGRAMS / "coin/model.ppl").fit(PROGRAMS / "coin/data.csv", effort=0, weights=weights)
    fit.save(tmp_path / "model.fit")
    weights.unlink()
    query = PROGRAMS / "coin/data.csv"
    assert ppl_pfn.load_fit(tmp_path / "model.fit").predict(query).mean == pytest.approx(fit.predict(query).mean)


def test_damage_is_refused(saved_path, tmp_path):
    content, rng = saved_path.read_bytes(), np.random.default_rng(0)
    header_size = int.from_bytes(content[:8], "little")
    variants = [b"", content[:-1], content[:100], content + b"\0", b"x,y\n", safetensors.numpy.save({"a": np.ones(1)})]
    for offset in [*rng.integers(header_size, size=60), *rng.integers(len(content), size=10)]:
        variants.append(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :])
    for variant in variants:
        (tmp_path / "damaged.fit").write_bytes(variant)
        with pytest.raises(ppl_pfn.FitFileError):
            ppl_pfn.load_fit(tmp_path / "damaged.fit")
    with pytest.raises(ppl_pfn.FitFileError, match="No such file"):
        ppl_pfn.load_fit(tmp_path / "missing.fit")


@pytest.mark.parametrize(("change", "message"), [({"version": 2}, "format version 2"), ({"rows": {}}, "not follow")])
def test_other_documents_are_refused(saved_path, tmp_path, change, message):
    document, arrays = read_container(saved_path)
    write_container(tmp_path / "other.fit", document | change, arrays)
    with pytest.raises(ppl_pfn.FitFileError, match=message):
        ppl_pfn.load_fit(tmp_path / "other.fit")


def test_changed_coordinates_are_fitted_again(saved_path, tmp_path):
    document, arrays = read_container(saved_path)
    changed = {name: -array if name.endswith("coordinates/value") else array for name, array in arrays.items()}
    write_container(tmp_path / "other.fit", document, changed)
    fit = ppl_pfn.load_fit(tmp_path / "other.fit")
    assert "fitted the stored rows again" in fit.notices[-1]
    assert fit.predict().mean == pytest.approx(ppl_pfn.load_fit(saved_path).predict().mean)
