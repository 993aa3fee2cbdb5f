"""A checked program that can be fitted to data."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from ppl_pfn.data.binding import bind_data
from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import derive_likelihood
from ppl_pfn.errors import OptionError, ProgramError
from ppl_pfn.inference.batch import GroupedFit
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.notebook import render_model
from ppl_pfn.inference.options import Options
from ppl_pfn.language.compiler import compile_program
from ppl_pfn.utils.text import read_text


class Model:
    def __init__(self, text: str, name: str = "<program>", constants: Mapping[str, float] | None = None) -> None:
        self.program = compile_program(text, name, constants)
        self.likelihood = derive_likelihood(self.program)

    def __repr__(self) -> str:
        program = self.program
        return f"<Model {program.source.name}: {program.target_name} given {', '.join(program.inputs) or 'no inputs'}>"

    def _repr_html_(self) -> str:
        return render_model(repr(self), self.program)

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.program.source.text, self.program.source.name, dict(self.program.overrides))

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.program.warnings

    def fit(
        self,
        data: object = None,
        *,
        engine: str = "pfn",
        effort: int | str = "auto",
        seed: int = 0,
        weights: str | PathLike[str] | None = None,
        progress: bool = True,
        timeout: float | None = None,
    ) -> Fit:
        """`data` is a path, a data frame or a dict of columns. With none, predictions are the prior's."""
        options = Options(engine, effort, seed, weights, progress, timeout)
        with options.run_stage("fitting"):
            bound = bind_data(self.program, data)
            return self.fit_rows(bound.rows, options, bound.notices)

    def fit_by(
        self,
        data: object,
        column: str,
        *,
        engine: str = "pfn",
        effort: int | str = "auto",
        seed: int = 0,
        weights: str | PathLike[str] | None = None,
        progress: bool = True,
        timeout: float | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
    ) -> GroupedFit:
        """Each group of `column` as its own data set: in `workers` processes, or on the Dask cluster at `scheduler`."""
        options = Options(engine, effort, seed, weights, progress, timeout)
        with options.run_stage("reading the groups"):
            return GroupedFit(self, data, column, options, workers, scheduler)

    def fit_rows(self, rows: Rows, options: Options, notices: Sequence[str] = ()) -> Fit:
        return Fit(self.program, self.likelihood, rows, options, notices)


def parse(text: str, *, constants: Mapping[str, float] | None = None) -> Model:
    """A model from the text of a program. `constants` overrides those that it declares."""
    if not isinstance(text, str) or ("\n" not in text and text.endswith(".ppl")):
        raise OptionError(f"`parse` takes the text of a program, not {text!r}. For a file, use `load`.")
    return Model(text, constants=constants)


def load(path: str | PathLike[str], *, constants: Mapping[str, float] | None = None) -> Model:
    """A model from a `.ppl` file."""
    if not isinstance(path, str | PathLike):
        raise OptionError(f"`load` takes the path of a .ppl file, not {path!r}.")
    return Model(read_text(path, ProgramError), str(path), constants)
