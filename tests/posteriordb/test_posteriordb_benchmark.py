"""The benchmark's own logic, on a made-up checkout."""

import json
import sys
import zipfile

import numpy as np
import pytest
from scipy import stats

import ppl_pfn
from benchmarks.posteriordb.__main__ import main
from benchmarks.posteriordb.case import PROGRAM_DIRECTORY
from benchmarks.posteriordb.catalog import CASES, UNSUPPORTED


def write_zipped_json(path, document):
    path.parent.mkdir(parents=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(path.stem, json.dumps(document))


def test_every_program_has_a_case_and_compiles_without_a_warning():
    paths = sorted(PROGRAM_DIRECTORY.glob("*.ppl"))
    assert {path.stem for path in paths} == {case.program for case in CASES.values()}
    assert not [warning for path in paths for warning in ppl_pfn.load(path).warnings]


def test_the_catalog_lists_120_models_once_each():
    names = [*CASES, *UNSUPPORTED, *(variant for case in CASES.values() for variant in case.variants)]
    assert len(names) == len(set(names)) == 120


@pytest.mark.parametrize(("shift", "expected"), [(0, "yes"), (0.5, "no")])
def test_a_model_passes_only_near_its_reference_draws(shift, expected, tmp_path, monkeypatch, capsys):
    database, exact = tmp_path / "posterior_database", stats.beta(4, 18)
    (database / "models/stan").mkdir(parents=True)
    (database / "models/stan/Rate_1_model.stan").touch()
    write_zipped_json(database / "data/data/Rate_1_data.json.zip", {"k": 3, "n": 20})
    draws = exact.ppf((np.arange(1000) + 0.5) / 1000) + shift * exact.std()
    chains = [{"theta": chain.tolist()} for chain in np.split(draws, 2)]
    write_zipped_json(database / "reference_posteriors/draws/draws/Rate_1_data-Rate_1_model.json.zip", chains)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["posteriordb", str(tmp_path), "Rate_1_model", "--skip-numpyro"])
    main()
    _, _, _, mean_error, sd_error, passes, *_ = capsys.readouterr().out.splitlines()[-1].split(" | ")
    assert passes == expected
    assert (float(mean_error), float(sd_error)) == pytest.approx((shift, 0), abs=0.05)
