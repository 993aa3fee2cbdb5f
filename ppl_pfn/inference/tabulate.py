"""A prediction as a table, with one row for each query."""

from collections.abc import Collection
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from ppl_pfn.data.binding import as_written
from ppl_pfn.data.history import count_steps
from ppl_pfn.data.rows import Rows
from ppl_pfn.errors import OptionError
from ppl_pfn.inference.singletons import build_row_notes
from ppl_pfn.language.program import Labels, Program
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.released import QUANTILES as QUANTILES
from ppl_pfn.results import ResultTable


class Tabulable(Protocol):
    """The members of a `Prediction` that its table shows."""

    program: Program
    queries: Rows
    observed: Array | None
    labels: Labels | None
    is_sequential: bool

    @property
    def mean(self) -> Array: ...

    @property
    def sd(self) -> Array: ...

    @property
    def classes(self) -> Array | None: ...

    @property
    def probabilities(self) -> Array: ...

    def quantile(self, levels: ArrayLike) -> Array: ...


def tabulate(prediction: Tabulable, quantiles: ArrayLike) -> ResultTable:
    program, levels = prediction.program, name_quantiles(quantiles)
    results, scales = (
        _summarize_labels(prediction, levels) if prediction.labels else _summarize_numbers(prediction, levels)
    )
    given = get_input_columns(prediction.queries)
    if prediction.observed is None:
        given = {name: column for name, column in given.items() if name not in program.fit_only_inputs}
    else:
        given[program.target_name] = prediction.observed
        if not prediction.is_sequential and (notes := build_row_notes(program, prediction.queries)) is not None:
            results["note"] = notes
    columns: dict[str, Array] = {}
    if program.is_series and (history := prediction.queries.history):
        steps = count_steps(history, program.panel)[prediction.queries.positions]
        columns[find_free_name("step", {*results, *given})] = steps
    for name, column in as_written(program, given).items():
        columns[find_free_name(name, {*results, *columns})] = column
    return ResultTable(columns | results, frame_kind=prediction.queries.frame_kind, scales=scales)


def _summarize_labels(prediction: Tabulable, levels: dict[str, float]) -> tuple[dict[str, Array], dict[str, float]]:
    assert prediction.labels
    names, probabilities = prediction.labels.names, prediction.probabilities
    results = {"mode": prediction.labels.decode(probabilities.argmax(axis=1))}
    if prediction.labels.ordered:
        results |= zip(levels, prediction.quantile(list(levels.values())).T, strict=True)
    probability_columns = {f"p_{name}": column for name, column in zip(names, probabilities.T, strict=True)}
    return results | probability_columns, dict.fromkeys(probability_columns, 0.1)


def _summarize_numbers(prediction: Tabulable, levels: dict[str, float]) -> tuple[dict[str, Array], dict[str, float]]:
    values = prediction.quantile(list(levels.values()))
    results = {"mean": prediction.mean, "sd": prediction.sd, **dict(zip(levels, values.T, strict=True))}

    # Text must show a fraction of the predictive's width, however large its values are.
    widths = np.ptp(values, axis=1) / 3 if len(levels) > 1 else prediction.sd
    widths = np.sort(widths[np.isfinite(widths) & (widths > 0)])
    scales = dict.fromkeys(results, 10 * float(widths[len(widths) // 10])) if len(widths) else {}
    if prediction.classes is not None:
        names = [f"p{value}" for value in prediction.classes]
        results |= zip(names, prediction.probabilities.T, strict=True)
        scales = dict.fromkeys(results, 0.1)
    return results, scales


def name_quantiles(quantiles: ArrayLike) -> dict[str, float]:
    """Each level under the name of its column: 0.025 is `q2.5`."""
    try:
        levels = np.asarray(quantiles, dtype=float).ravel().tolist()
        if all(0 < level < 1 for level in levels):
            return {f"q{100 * level:.12g}": level for level in levels}
    except TypeError, ValueError:
        pass
    raise OptionError(f"the levels of quantiles must be numbers strictly between 0 and 1, not {quantiles!r}")


def get_input_columns(rows: Rows) -> dict[str, Array]:
    """One column for each input, or for each item of a vector, as `x[0]`."""
    return {
        f"{name}{list(item) or ''}": values[item]
        for name, values in rows.inputs.items()
        for item in np.ndindex(values.shape[:-1])
    }


def find_free_name(name: str, taken: Collection[str]) -> str:
    """The results keep their names, so an input called `sd` becomes `input_sd`."""
    while name in taken:
        name = f"input_{name}"
    return name
