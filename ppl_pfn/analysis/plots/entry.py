"""Chooses the plot for a result, and writes it."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from ppl_pfn.analysis.arguments import verify_fit
from ppl_pfn.analysis.checks.report import Report
from ppl_pfn.analysis.comparison import Comparison
from ppl_pfn.analysis.explanation import Explanation
from ppl_pfn.analysis.latents import Latents
from ppl_pfn.analysis.predictive_check import PredictiveCheck
from ppl_pfn.analysis.sensitivity import Sensitivity
from ppl_pfn.analysis.simulation import Simulations
from ppl_pfn.analysis.suggestion import Suggestion
from ppl_pfn.diagnostics.report import suppress_unreliable_warnings
from ppl_pfn.errors import OptionError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.prediction import Prediction
from ppl_pfn.utils.atomic import open_atomically
from ppl_pfn.utils.extras import needs_extra

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# With no date in it, the same result gives the same file.
_METADATA: dict[str, dict[str, None]] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
DOTS_PER_INCH = 130


def plot(
    result: object,
    path: str | PathLike[str] | None = None,
    *,
    fit: Fit | None = None,
    x: str | None = None,
    group: str | None = None,
) -> Figure:
    """Draws a prediction, or what an analysis returned, and writes it to a .png, .svg or .pdf file if one is named.

    With the `fit` that a prediction or a suggestion came from, the data are drawn too. `x` names the input on the x
    axis, and `group` the one whose values get a colour each.
    """
    kind = verify_plot(path)
    if x is not None and not isinstance(result, Prediction | Suggestion | Simulations):
        raise OptionError(f"the plot of a {type(result).__name__} has no input on its x axis, so it takes no `x`.")
    if group is not None and not isinstance(result, Prediction | Suggestion):
        raise OptionError(f"the plot of a {type(result).__name__} takes no `group`.")
    if fit is not None:
        _verify_source(result, fit)
    from ppl_pfn.analysis.plots import checks, criticism, predictions, priors, summaries

    with suppress_unreliable_warnings():
        match result:
            case Prediction():
                figure = predictions.draw_prediction(result.coded(), fit, x, group)
            case Suggestion():
                figure = predictions.draw_suggestion(result, fit, x, group)
            case Simulations():
                figure = priors.draw_simulations(result, x)
            case Latents():
                figure = summaries.draw_forest(result)
            case Comparison():
                figure = summaries.draw_comparison(result)
            case Explanation():
                figure = summaries.draw_explanation(result)
            case PredictiveCheck():
                figure = criticism.draw_predictive_check(result)
            case Sensitivity():
                figure = criticism.draw_sensitivity(result)
            case Report():
                figure = checks.report_figure(result)
            case _:
                raise OptionError(
                    f"there is no picture of a {type(result).__name__}. Give a prediction or an analysis."
                )
    if not (result.diagnostics.reliable if isinstance(result, Prediction) else result.reliable):
        figure.suptitle("Not reliable: an answer failed its check", color="firebrick")
    if path is not None:
        with open_atomically(path) as file:
            figure.savefig(file, format=kind, dpi=DOTS_PER_INCH, metadata=_METADATA[kind])
    return figure


def verify_plot(path: str | PathLike[str] | None) -> str:
    """The format of the file. A command calls this before its long work."""
    if not isinstance(path, str | PathLike | None):
        raise OptionError(f"the second argument of `plot` is a path, not {type(path).__name__}. Name a fit: `fit=fit`.")
    kind = "png" if path is None else Path(path).suffix.lower().lstrip(".")
    if kind not in _METADATA:
        raise OptionError(f"cannot draw {path}: the name must end in .png, .svg or .pdf.")
    with needs_extra("plot", "a plot"):
        import matplotlib.figure  # noqa: F401
    return kind


def _verify_source(result: object, fit: Fit) -> None:
    verify_fit("plot(fit=...)", fit)
    prediction = result.prediction if isinstance(result, Suggestion) else result
    if isinstance(prediction, Prediction) and prediction.program.source.text != fit.program.source.text:
        raise OptionError("the fit is of another program than the prediction. Give the fit that it came from.")
