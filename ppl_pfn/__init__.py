"""Bayesian posterior predictives for small probabilistic programs."""

import importlib
import os

from ppl_pfn.errors import (
    DataError,
    FitFileError,
    LimitError,
    MissingExtraError,
    NoReferenceError,
    OptionError,
    PplPfnError,
    ProgramError,
    UnreliableWarning,
    WeightsError,
)

# ONNX Runtime reads this as it loads. Every process that runs our code, a worker too, imports this module first.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# `python -m ppl_pfn` runs this module while the working directory is first on sys.path, so it imports only modules
# that Python has loaded by then. `typing` is not one; type checkers treat this constant like `typing.TYPE_CHECKING`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ppl_pfn.adapters.datatree import to_datatree

    # The estimators stay out of `__all__`, so that a star import does not need scikit-learn.
    from ppl_pfn.adapters.estimators import ProgramClassifier as ProgramClassifier
    from ppl_pfn.adapters.estimators import ProgramRegressor as ProgramRegressor
    from ppl_pfn.analysis.checks.report import Report, check
    from ppl_pfn.analysis.comparison import Comparison, compare
    from ppl_pfn.analysis.explanation import Explanation, explain
    from ppl_pfn.analysis.grouped_latents import GroupedLatents, posterior_by
    from ppl_pfn.analysis.html_report.page import HtmlReport, write_report
    from ppl_pfn.analysis.latents import Latents, posterior, prior
    from ppl_pfn.analysis.plots.entry import plot
    from ppl_pfn.analysis.predictive_check import PredictiveCheck, check_predictive
    from ppl_pfn.analysis.sensitivity import Sensitivity, check_sensitivity
    from ppl_pfn.analysis.simulation import Simulations, simulate
    from ppl_pfn.analysis.suggestion import Suggestion, suggest
    from ppl_pfn.data.source import DataFile
    from ppl_pfn.diagnostics.report import Diagnostics
    from ppl_pfn.inference.batch import GroupedFit
    from ppl_pfn.inference.fit import Fit
    from ppl_pfn.inference.grouped import GroupedPrediction
    from ppl_pfn.inference.model import Model, load, parse
    from ppl_pfn.inference.prediction import Prediction
    from ppl_pfn.inference.storage.loading import load_fit
    from ppl_pfn.results import ResultTable
    from ppl_pfn.scaffold import new, starters

__all__ = [
    "Comparison",
    "DataError",
    "DataFile",
    "Diagnostics",
    "Explanation",
    "Fit",
    "FitFileError",
    "GroupedFit",
    "GroupedLatents",
    "GroupedPrediction",
    "HtmlReport",
    "Latents",
    "LimitError",
    "MissingExtraError",
    "Model",
    "NoReferenceError",
    "OptionError",
    "PplPfnError",
    "Prediction",
    "PredictiveCheck",
    "ProgramError",
    "Report",
    "ResultTable",
    "Sensitivity",
    "Simulations",
    "Suggestion",
    "UnreliableWarning",
    "WeightsError",
    "check",
    "check_predictive",
    "check_sensitivity",
    "compare",
    "explain",
    "load",
    "load_fit",
    "new",
    "parse",
    "plot",
    "posterior",
    "posterior_by",
    "prior",
    "simulate",
    "starters",
    "suggest",
    "to_datatree",
    "write_report",
]

# Imported on first use, so that `ppl-pfn --help` does not wait for NumPy.
_EXPORT_MODULES = {
    "Comparison": "analysis.comparison",
    "DataFile": "data.source",
    "Diagnostics": "diagnostics.report",
    "Explanation": "analysis.explanation",
    "Fit": "inference.fit",
    "GroupedFit": "inference.batch",
    "GroupedLatents": "analysis.grouped_latents",
    "GroupedPrediction": "inference.grouped",
    "HtmlReport": "analysis.html_report.page",
    "Latents": "analysis.latents",
    "Model": "inference.model",
    "Prediction": "inference.prediction",
    "PredictiveCheck": "analysis.predictive_check",
    "ProgramClassifier": "adapters.estimators",
    "ProgramRegressor": "adapters.estimators",
    "Report": "analysis.checks.report",
    "ResultTable": "results",
    "Sensitivity": "analysis.sensitivity",
    "Simulations": "analysis.simulation",
    "Suggestion": "analysis.suggestion",
    "check": "analysis.checks.report",
    "check_predictive": "analysis.predictive_check",
    "check_sensitivity": "analysis.sensitivity",
    "compare": "analysis.comparison",
    "explain": "analysis.explanation",
    "load": "inference.model",
    "load_fit": "inference.storage.loading",
    "new": "scaffold",
    "parse": "inference.model",
    "plot": "analysis.plots.entry",
    "posterior": "analysis.latents",
    "posterior_by": "analysis.grouped_latents",
    "prior": "analysis.latents",
    "simulate": "analysis.simulation",
    "starters": "scaffold",
    "suggest": "analysis.suggestion",
    "to_datatree": "adapters.datatree",
    "write_report": "analysis.html_report.page",
}


def __getattr__(name: str) -> Any:
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_EXPORT_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_EXPORT_MODULES})
