"""A posteriordb model as a program and a table."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import ppl_pfn
from benchmarks.posteriordb.checkout import Fields
from ppl_pfn.inference.model import Model

PROGRAM_DIRECTORY = Path(__file__).parent / "programs"


@dataclass(frozen=True)
class Case:
    program: str
    data_name: str
    # Gives the columns that are not fields of the data under the same name, and in capitals the program's constants.
    prepare: Callable[[Fields], Mapping[str, object]] = lambda _: {}
    variants: tuple[str, ...] = ()  # models of the same form, which differ in predictors, priors or parameterisation
    feature: str = ""

    def build(self, fields: Fields) -> tuple[Model, Fields]:
        prepared = {name: np.asarray(value) for name, value in self.prepare(fields).items()}
        text = (PROGRAM_DIRECTORY / f"{self.program}.ppl").read_text(encoding="utf-8")
        for name, value in prepared.items():
            text = re.sub(rf"(?m)^const {name} = .*", f"const {name} = {value.tolist()}", text)
        model, available, columns = ppl_pfn.parse(text), fields | prepared, {}
        for name in [*model.program.inputs, model.program.target_name]:
            values = available[name]
            columns |= {f"{name}_{i}": item for i, item in enumerate(values.T)} if values.ndim > 1 else {name: values}
        return model, columns
