"""Reads a checkout of https://github.com/stan-dev/posteriordb."""

import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ppl_pfn.numerics.arrays import Array

type Fields = dict[str, Array]


def _read_zipped_json(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(archive.namelist()[0]))


@dataclass(frozen=True)
class Checkout:
    root: Path

    @property
    def database(self) -> Path:
        return self.root / "posterior_database"

    def list_models(self) -> list[str]:
        return sorted((path.stem for path in self.database.glob("models/stan/*.stan")), key=str.lower)

    def read_data(self, name: str) -> Fields:
        document = _read_zipped_json(self.database / "data/data" / f"{name}.json.zip")
        return {key: np.array(value) for key, value in document.items()}

    def read_reference_draws(self, data_name: str, model_name: str) -> Fields | None:
        """(draw,) for each scalar parameter, in the order of its declaration; None if the posterior has no draws."""
        path = self.database / "reference_posteriors/draws/draws" / f"{data_name}-{model_name}.json.zip"
        if not path.exists():
            return None
        chains = _read_zipped_json(path)
        return {name: np.concatenate([chain[name] for chain in chains]) for name in chains[0]}
