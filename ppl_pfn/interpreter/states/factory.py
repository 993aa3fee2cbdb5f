"""The filter of each method."""

from ppl_pfn.data.rows import Rows
from ppl_pfn.density.states.model import StateModel
from ppl_pfn.interpreter.states.approximate import ApproximateFilter
from ppl_pfn.interpreter.states.base import LeafReader, StateFilter
from ppl_pfn.interpreter.states.forward import ForwardFilter
from ppl_pfn.interpreter.states.kalman import KalmanFilter

_FILTERS: dict[str, type[StateFilter]] = {
    "forward": ForwardFilter,
    "kalman": KalmanFilter,
    "approximate": ApproximateFilter,
}


def create_filter(model: StateModel, rows: Rows, get_leaf_values: LeafReader) -> StateFilter:
    return _FILTERS[model.method](model, rows, get_leaf_values)
