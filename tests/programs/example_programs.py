"""What the test of the example programs shares with the scripts that make their references and plots."""

import hashlib
from pathlib import Path

import ppl_pfn
from ppl_pfn.utils.resources import get_resource_directory

PROGRAMS = get_resource_directory("programs")
NAMES = sorted(path.parent.name for path in PROGRAMS.glob("*/model.ppl"))
REFERENCES = Path(__file__).with_name("references.json")


def fit_and_predict(name, **options):
    directory = PROGRAMS / name
    fit = ppl_pfn.load(directory / "model.ppl").fit(directory / "data.csv", progress=False, **options)
    return fit, fit.predict(directory / "query.csv" if (directory / "query.csv").exists() else None)


def compute_fingerprint(name):
    """Of what a reference depends on. Comments and spacing do not count."""
    paths = [PROGRAMS / name / file for file in ("model.ppl", "data.csv", "query.csv")]
    lines = [line for path in paths if path.exists() for line in path.read_text(encoding="utf-8").splitlines()]
    return hashlib.sha256("".join("".join(line.split("#")[0].split()) for line in lines).encode()).hexdigest()[:12]
