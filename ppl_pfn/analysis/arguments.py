"""Checks of what callers pass to an analysis."""

from ppl_pfn.errors import OptionError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.model import Model


def verify_fit(function: str, value: object) -> None:
    if not isinstance(value, Fit):
        raise OptionError(f"`{function}` takes a Fit, as `model.fit(data)` gives, not {type(value).__name__}")


def verify_independent_rows(fit: Fit, problem: str, remedy: str) -> None:
    if fit.program.is_series:
        raise fit.program.source.make_error(fit.program.lag_leaves[0].position, problem, remedy)


def verify_model(function: str, value: object) -> None:
    if not isinstance(value, Model):
        raise OptionError(f"`{function}` takes a Model, as `load(path)` gives, not {type(value).__name__}")
