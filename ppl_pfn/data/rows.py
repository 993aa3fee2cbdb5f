"""Rows that are bound to a program's inputs and target."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ppl_pfn.numerics.arrays import Array


@dataclass(frozen=True)
class Notation:
    """How a source writes numbers and dates. The data's notation resolves the ambiguous cells of a query."""

    separator: str | None = None
    decimal_mark: str | None = None
    is_decimal_mark_assumed: bool = False  # whether a default rule chose it, with no cell to prove it
    date_order: str | None = None
    percentage_variables: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Rows:
    """Pickles of fits hold these fields by name, so a new field needs a default."""

    # Every input of the program, (*shape, row): finite float64, or for a category its labels as strings.
    inputs: Mapping[str, Array]
    target: Array  # (row,) float64; NaN where it is not given
    numbers: Array  # (row,) what a message calls each row: its line in a file, else its position from 0
    origin: str = "data"
    unit: str = "row"  # what `numbers` count: "line" or "row"
    frame_kind: str | None = None  # the library of the data frame that these came from, if any
    notation: Notation | None = None  # None if no source was read, and in pickles of version 0.1.0
    # For a program with `previous`: the whole series in order, and (row,) the index of each row in it.
    history: Rows | None = None
    positions: Array | None = None

    def __len__(self) -> int:
        return len(self.target)

    def take(self, which: Array | slice) -> Rows:
        inputs = {name: values[..., which] for name, values in self.inputs.items()}
        positions = None if self.positions is None else self.positions[which]
        return replace(self, inputs=inputs, target=self.target[which], numbers=self.numbers[which], positions=positions)

    def without_target(self) -> Rows:
        return replace(self, target=np.full(len(self), np.nan))

    def locate(self, row: int | np.integer) -> str:
        return f"{self.origin}, {self.unit} {self.numbers[row]}"


def concatenate_rows(*parts: Rows) -> Rows:
    inputs = {name: np.concatenate([part.inputs[name] for part in parts], axis=-1) for name in parts[0].inputs}
    target, numbers = np.concatenate([p.target for p in parts]), np.concatenate([p.numbers for p in parts])
    joined = replace(parts[0], inputs=inputs, target=target, numbers=numbers, history=None, positions=None)
    if any(part.history is None for part in parts):
        return joined
    # The history of queries extends that of the data, so the longest holds all the rows.
    history = max((part.history for part in parts if part.history is not None), key=len)
    positions = np.concatenate([part.positions for part in parts if part.positions is not None])
    return replace(joined, history=history, positions=positions)
