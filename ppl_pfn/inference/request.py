"""What to predict, as one value that the command line builds and that a worker process can receive."""

from dataclasses import dataclass, replace

from ppl_pfn.data.cells import Table
from ppl_pfn.data.extra_columns import read_label_column, read_number_column
from ppl_pfn.data.rows import Rows
from ppl_pfn.data.table import read_table
from ppl_pfn.diagnostics.report import suppress_unreliable_warnings
from ppl_pfn.errors import OptionError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.prediction import Prediction
from ppl_pfn.language.program import Program
from ppl_pfn.numerics.arrays import Array


@dataclass(frozen=True, eq=False)
class PredictionRequest:
    expected: bool = False
    target: str | None = None
    aggregate: bool = False
    row_weights: str | None = None  # this and `group` name columns of the queries
    group: str | None = None
    weight_values: Array | None = None  # (query,); this and `group_labels` are set by `bind_columns`
    group_labels: Array | None = None

    def __post_init__(self) -> None:
        if not self.aggregate and (self.row_weights is not None or self.group is not None):
            raise OptionError("the row weights and the group are those of a sum, so they need --aggregate.")

    def allows_leave_one_out(self, program: Program) -> bool:
        return not self.expected and not self.aggregate and self.target in (None, program.target_name)

    def read_source(self, program: Program, source: object, origin: str) -> Table | None:
        """The table that `bind_columns` takes; None if no column is needed, or there is no `source`."""
        names = {*filter(None, [self.row_weights, self.group])}
        if not names or source is None:
            return None
        return read_table(source, {*program.inputs, *names}, origin=origin)

    def bind_columns(self, table: Table | None, queries: Rows) -> PredictionRequest:
        """With the values that `table` has for `queries`. Without a table, the columns must be inputs."""
        if table is None:
            return self
        return replace(
            self,
            weight_values=None if self.row_weights is None else read_number_column(table, self.row_weights, queries),
            group_labels=None if self.group is None else read_label_column(table, self.group, queries),
        )

    def predict(self, fit: Fit, queries: Rows, notices: tuple[str, ...] = ()) -> Prediction:
        if not self.aggregate:
            return fit.predict_rows(queries, notices, expected=self.expected, target=self.target).labelled()
        with suppress_unreliable_warnings():  # the sum has diagnostics of its own
            prediction = fit.predict_rows(queries, notices, expected=self.expected, target=self.target, empirical=True)
        weights = self.row_weights if self.weight_values is None else self.weight_values
        by = self.group if self.group_labels is None else self.group_labels
        return prediction.labelled().aggregate_rows(weights, by, column_name=self.group)
