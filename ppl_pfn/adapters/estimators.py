"""Programs as scikit-learn estimators."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np

from ppl_pfn.adapters.columns import bind_by_position, binds_by_name, name_classes
from ppl_pfn.analysis.constants import find_declared_constants
from ppl_pfn.data.frames import format_cell
from ppl_pfn.errors import DataError, OptionError
from ppl_pfn.inference.model import Model, load, parse
from ppl_pfn.inference.prediction import Prediction
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.utils.extras import needs_extra

with needs_extra("sklearn", "an estimator"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

# Constants that are set from the data, in a program that declares them.
FEATURES, CLASSES = "N_FEATURES", "N_CLASSES"


class _ProgramEstimator(BaseEstimator):  # type: ignore[misc]
    def __init__(
        self,
        program: Model | str | PathLike[str],
        *,
        constants: Mapping[str, float] | None = None,
        engine: str = "pfn",
        effort: int | str = "auto",
        seed: int = 0,
        weights: str | PathLike[str] | None = None,
    ) -> None:
        """`program` is a Model, the path of a program, or its text. The rest is as for `load` and `Model.fit`."""
        self.program, self.constants = program, constants
        self.engine, self.effort, self.seed, self.weights = engine, effort, seed, weights

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fit_")

    def predict_distribution(self, X: Any) -> Prediction:
        """The whole posterior predictive, with its diagnostics."""
        check_is_fitted(self)
        return self.fit_.predict(self._bind_features(self._validate_features(X, reset=False)))

    def _prepare(self, X: Any, y: Any) -> tuple[Any, Array]:
        self.__dict__.pop("fit_", None)  # a fit that fails must not leave the last one in place
        if y is None:
            raise OptionError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        if isinstance(self.program, Model):
            self.model_ = self.program
        else:
            is_text = isinstance(self.program, str) and "\n" in self.program
            self.model_ = parse(str(self.program)) if is_text else load(self.program)
        X, y = self._validate_features(X, reset=True), column_or_1d(y, warn=True)
        if y.dtype == object and "" in map(format_cell, y):
            raise DataError("y has a missing value (empty or NaN).")
        return X, check_array(y, ensure_2d=False, dtype=None, input_name="y")

    def _set_constants(self, sizes: Mapping[str, int]) -> None:
        source, overrides = self.model_.program.source, self.model_.program.overrides
        declared = find_declared_constants(self.model_.program)
        declared_sizes = {
            name: size for name, size in {FEATURES: self.n_features_in_, **sizes}.items() if name in declared
        }
        if changes := {**declared_sizes, **(self.constants or {})}:
            self.model_ = Model(source.text, source.name, {**overrides, **changes})

    def _fit(self, X: Any, target: Array) -> None:
        columns = self._bind_features(X) | {self.model_.program.target_name: target}
        if len(X) != len(target):
            raise OptionError(f"X has {len(X):,} rows, but y has {len(target):,}")
        fit = self.model_.fit(
            columns, engine=self.engine, effort=self.effort, seed=self.seed, weights=self.weights, progress=False
        )
        if len(fit.blank):  # `Model.fit` takes such a row for a query
            raise DataError(f"y is missing (empty, NA or NaN) in row {fit.blank.numbers[0]}.")
        self.fit_ = fit

    def _validate_features(self, X: Any, reset: bool) -> Any:
        """A frame with named columns stays one, so that each column keeps its type. The rest becomes a matrix."""
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        named = isinstance(frame, nw.DataFrame) and all(isinstance(name, str) for name in frame.columns)
        program = self.model_.program
        has_text = program.categories or program.dates or program.labels.keys() & program.inputs.keys()
        # An array that follows a frame has the frame's columns, and those that the program ignores may hold anything.
        follows_frame = not reset and hasattr(self, "feature_names_in_")
        checked = validate_data(
            self,
            X,
            reset=reset,
            skip_check_array=named,
            dtype=None if has_text or follows_frame else np.float64,
            ensure_all_finite=not follows_frame,
        )
        return frame if named else checked

    def _bind_features(self, X: Any) -> dict[str, Any]:
        program = self.model_.program
        if not isinstance(X, nw.DataFrame):
            names = list(getattr(self, "feature_names_in_", ()))
            if names and binds_by_name(program, names):
                return dict(zip(names, X.T, strict=True))
            return bind_by_position(program, X)
        if not binds_by_name(program, X.columns):
            return bind_by_position(program, X.to_numpy())
        return X.to_dict(as_series=False)


class ProgramRegressor(RegressorMixin, _ProgramEstimator):  # type: ignore[misc]
    """Predicts the mean of a program's target. After `fit`, `model_` is the Model and `fit_` is the Fit."""

    def fit(self, X: Any, y: Any) -> Self:
        X, y = self._prepare(X, y)
        self._set_constants({})
        self._fit(X, y)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The standard deviation is that of a new observation, noise included."""
        prediction = self.predict_distribution(X)
        return (prediction.mean, prediction.sd) if return_std else prediction.mean


class ProgramClassifier(ClassifierMixin, _ProgramEstimator):  # type: ignore[misc]
    """Predicts the class of a program's target. `classes_` has all the program's classes, even those that y lacks."""

    def fit(self, X: Any, y: Any) -> Self:
        X, y = self._prepare(X, y)
        check_classification_targets(y)
        self._set_constants({CLASSES: max(2, len(np.unique(y)))})
        program = self.model_.program
        names = name_classes(program, y)
        self._class_indices = np.argsort(names)
        self.classes_ = names[self._class_indices]
        if program.target_name not in program.labels:
            y = self._class_indices[np.searchsorted(self.classes_, y)] + program.target.support.low
        elif y.dtype.kind in "iuf":
            y = program.labels[program.target_name].decode(self._class_indices[np.searchsorted(self.classes_, y)])
        self._fit(X, y)
        return self

    def predict_proba(self, X: Any) -> Array:
        """(row, class), in the order of `classes_`."""
        prediction = self.predict_distribution(X).coded()
        values = self._class_indices + prediction.program.target.support.low
        return np.exp(prediction.log_prob(np.tile(values, (len(prediction), 1))))

    def predict(self, X: Any) -> Array:
        most_probable = self.predict_proba(X).argmax(axis=1)
        return self.classes_[most_probable]
