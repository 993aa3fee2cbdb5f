"""The latents of a program as one table of scalars, before or after the data."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from ppl_pfn.analysis.arguments import verify_fit, verify_model
from ppl_pfn.analysis.queries import bind_new_rows
from ppl_pfn.analysis.reliability import Analysis, report_failures
from ppl_pfn.data.binding import Bound
from ppl_pfn.data.rows import Rows
from ppl_pfn.density.likelihood import derive_likelihood
from ppl_pfn.diagnostics.monte_carlo_error import compute_draw_ess
from ppl_pfn.diagnostics.report import suppress_unreliable_warnings
from ppl_pfn.errors import ProgramError
from ppl_pfn.inference.fit import Fit
from ppl_pfn.inference.model import Model
from ppl_pfn.inference.options import Options, RandomStream, verify_count
from ppl_pfn.inference.prior_draws import draw_prior_positions
from ppl_pfn.inference.tabulate import QUANTILES, name_quantiles
from ppl_pfn.inference.validation import verify_latent_draws
from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.language.graph import find_ancestors
from ppl_pfn.language.levels import LEVEL_REDUCTIONS
from ppl_pfn.language.program import Program
from ppl_pfn.language.source import format_names
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.predictive.joint_draws import add_unseen_levels, compute_latent_values, embed_with_prior_draws
from ppl_pfn.results import SIGNIFICANT_DIGITS, ResultTable
from ppl_pfn.utils.wording import format_list

ANY = "*"
DRAWS, MIN_DEFAULT_DRAWS = 4000, 300
DEFAULT_VALUE_COUNT = 20_000_000  # draws times latent values


@dataclass(frozen=True, eq=False)
class Latents(Analysis):
    """The properties are (scalar,), in the order of `names`."""

    names: tuple[str, ...]  # `sigma`, `w[0]`, `a[county=Aitkin]`, and for a GP `f[line=2]`
    latent_names: tuple[str, ...]  # the latent that each belongs to
    draws: Array  # (draw, scalar)
    ess: Array  # (scalar,): the effective sample size of the mean
    is_prior: bool
    frame_kind: str | None = None  # as in Rows

    def __getitem__(self, name: str) -> Array:
        if name not in self.names:
            raise KeyError(f"there is no scalar {name!r}; `names` has {format_list(self.names)}")
        return self.draws[:, self.names.index(name)]

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __repr__(self) -> str:
        return f"<Latents: {len(self.draws)} {'prior' if self.is_prior else 'posterior'} draws of {len(self.names)}>"

    @property
    def mean(self) -> Array:
        with np.errstate(all="ignore"):
            return self.draws.mean(axis=0)

    @property
    def sd(self) -> Array:
        with np.errstate(all="ignore"):
            return self.draws.std(axis=0)

    @property
    def mcse(self) -> Array:
        """The Monte Carlo standard error of `mean`."""
        return self.sd / np.sqrt(self.ess)

    def quantile(self, levels: ArrayLike) -> Array:
        """(scalar, level). Each is one of the draws, so that of a discrete latent is a value that it can take."""
        name_quantiles(levels)  # refuses percentages
        return np.quantile(self.draws, np.asarray(levels, dtype=float), axis=0, method="inverted_cdf").T

    def table(self, quantiles: ArrayLike = QUANTILES) -> ResultTable:
        """A prior gets no `mean` and `sd`: many have none, and those of their draws would mislead."""
        levels = name_quantiles(quantiles)
        moments = {} if self.is_prior else {"mean": self.mean, "sd": self.sd}
        columns = moments | dict(zip(levels, self.quantile(list(levels.values())).T, strict=True))
        scales: dict[str, float | Array] = {}
        if not self.is_prior:
            # The last digit shown is the first that the Monte Carlo error changes.
            # The sd is not robust enough for quantiles.
            with np.errstate(invalid="ignore"):
                widths = np.ptp(self.quantile([0.16, 0.84]), axis=1) / 2
            quantile_errors = np.where(widths > 0, widths, self.sd) / np.sqrt(self.ess)
            errors = dict.fromkeys(levels, quantile_errors) | dict.fromkeys(("mean", "sd", "mcse"), self.mcse)
            scales = {name: error * 10 ** (SIGNIFICANT_DIGITS - 1) for name, error in errors.items()}
            columns |= {"mcse": self.mcse, "ess": self.ess.round()}
        named = {"latent": np.array(self.names, dtype=str), **columns}
        return ResultTable(named, frame_kind=self.frame_kind, scales=scales)

    def draws_table(self) -> ResultTable:
        """One row for each draw."""
        return ResultTable(dict(zip(self.names, self.draws.T, strict=True)), frame_kind=self.frame_kind)


def posterior(fit: Fit, query: object = None, *, draws: int | None = None) -> Latents:
    """Posterior draws of what `latent_prior` returns: by default 4,000, or fewer where they would fill the memory.

    A GP is given by its value at each row of `query`, else at each observed row. A `query` also adds its new levels.
    """
    verify_fit("posterior", fit)
    verify_has_latents(fit.program)
    bound = Bound(fit.observed, ()) if query is None else bind_new_rows(fit, query, "to give the latents at")
    rows, notices = bound.rows, list(bound.notices)
    rng = fit.options.create_rng(RandomStream.LATENTS if query is None else RandomStream.LATENTS_AT_QUERIES)
    if draws is None:
        dimension = ParameterLayout.without_inducing_points(fit.likelihood, fit.observed).dimension
        draws = int(np.clip(DEFAULT_VALUE_COUNT // max(dimension, 1), MIN_DEFAULT_DRAWS, DRAWS))
    with suppress_unreliable_warnings():
        drawn = fit.draw_posterior(draws, rng)
    layout = add_unseen_levels(drawn.posterior.layout, rows)
    verify_latent_draws(draws, layout.dimension + len(rows) * len(fit.likelihood.processes))
    positions = embed_with_prior_draws(layout, drawn.posterior.layout, drawn.positions, rng)
    values = compute_latent_values(layout, positions, rows, rng, are_queries=query is not None)
    levels = {name: labels.tolist() for name, labels in layout.levels.items()}
    if query is not None and levels == fit.levels and not any(node.op == "gp" for node in fit.program.latents.values()):
        notices.append(f"{rows.origin} changes nothing: it has no new level, and no latent is a GP.")
    names, latent_names, table = flatten_latents(fit.program, values, levels, rows)
    ess, causes = compute_draw_ess(table, drawn.batch_indices), report_failures("the posterior", [drawn.failure_reason])
    return Latents(
        names, latent_names, table, ess, False, fit.observed.frame_kind, causes=causes, notices=tuple(notices)
    )


def prior(model: Model, *, draws: int = DRAWS, seed: int = 0) -> Latents:
    """Prior draws of what `latent_prior` returns. `*` stands for any level of a category, and any point of a GP."""
    verify_model("prior", model)
    verify_count("the number of draws", draws)
    program, rng = model.program, Options(seed=seed).create_rng(RandomStream.PRIOR)
    verify_has_latents(program)
    # All levels of a category share a prior, as do all points of a GP, so one made-up row is enough.
    anywhere = {
        name: np.array([ANY]) if node.op == "category" else np.ones((*map(int, node.shape), 1))
        for name, node in program.inputs.items()
    }
    row = Rows(anywhere, np.full(1, np.nan), np.zeros(1))
    # An extreme over levels needs the data, which say how many there are.
    omitted = [
        n for n, node in program.latents.items() if any(a.op in LEVEL_REDUCTIONS for a in find_ancestors([node]))
    ]
    program = replace(program, latents={name: node for name, node in program.latents.items() if name not in omitted})
    layout = ParameterLayout.from_rows(derive_likelihood(program) if omitted else model.likelihood, row, 1)
    labelled = [node.attr for node in program.nodes if node.op == "level_index"]
    layout = layout.extend({name: np.array([label for c, label in labelled if c == name]) for name, _ in labelled}, {})
    layout = replace(layout, observed_level_counts=dict.fromkeys(layout.levels, 0))
    notices = [f"{program.source.name}: omitted {format_names(omitted)}, which needs the data's levels."] * bool(
        omitted
    )
    verify_has_latents(program)
    verify_latent_draws(draws, layout.dimension)
    values = compute_latent_values(layout, draw_prior_positions(layout, draws, seed, rng), row, rng)
    levels = {name: [ANY, *labels[1:].tolist()] for name, labels in layout.levels.items()}
    names, latent_names, table = flatten_latents(program, values, levels, None)
    valid = ~np.isnan(table).any(axis=1)
    if not valid.any():
        raise ProgramError(f"{program.source.name}: a parameter is invalid in every one of {draws:,} prior draws.")
    notice = f"{program.source.name}: {1 - valid.mean():.1%} of the draws make a parameter invalid, and are discarded."
    return Latents(
        names,
        latent_names,
        table[valid],
        np.full(len(names), float(valid.sum())),
        True,
        notices=(*notices, *[notice] * (not valid.all())),
    )


def verify_has_latents(program: Program) -> None:
    if not program.latents:
        raise ProgramError(f"{program.source.name}: `latent_prior` returns nothing, so there are no latents to show.")


def flatten_latents(
    program: Program, values: Mapping[str, Array], levels: Mapping[str, Sequence[str]], rows: Rows | None
) -> tuple[tuple[str, ...], tuple[str, ...], Array]:
    names, latent_names, columns = list[str](), list[str](), []
    for name, node in program.latents.items():
        if name not in values:
            continue
        if node.op == "gp":
            axes = [[ANY] if rows is None else [f"{rows.unit}={number}" for number in rows.numbers]]
        else:
            axes = [
                [f"{axis}={label}" for label in levels[axis]] if isinstance(axis, str) else list(map(str, range(axis)))
                for axis in node.shape
            ]
        names += [f"{name}[{', '.join(item)}]" if item else name for item in itertools.product(*axes)]
        latent_names += [name] * (len(names) - len(latent_names))
        columns.append(values[name].reshape(len(values[name]), -1))
        if node.op == "level_argmax":  # the mean of each indicator is the probability that its level is the largest
            names += [f"{name}[{node.attr}={label}]" for label in levels[node.attr]]
            latent_names += [name] * (len(names) - len(latent_names))
            columns.append(1.0 * (columns[-1] == np.arange(len(levels[node.attr]))))
    return tuple(names), tuple(latent_names), np.concatenate(columns, axis=1)
