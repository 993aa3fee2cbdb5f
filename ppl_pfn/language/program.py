"""A checked program."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.language.source import Source
from ppl_pfn.numerics.arrays import Array


@dataclass(frozen=True)
class Censoring:
    """Marks the observed rows whose target is only a bound on the underlying value."""

    indicator: Node  # not zero in such a row
    right: bool  # whether the underlying value is above the bound; if not, it is at most the bound


@dataclass(frozen=True)
class Labels:
    """The names of the classes 0, 1, ..."""

    names: tuple[str, ...]
    ordered: bool

    def decode(self, classes: Array) -> Array:
        """The label of each class, and no text for NaN."""
        return np.array([*self.names, ""])[np.nan_to_num(classes, nan=-1).astype(int)]


@dataclass(frozen=True, eq=False)
class Program:
    source: Source
    overrides: Mapping[str, float]  # the constants that were set from outside
    latents: Mapping[str, Node]  # what `latent_prior` returns
    inputs: Mapping[str, Node]  # what `sample_single_example` returns, but for the last; modelled or not
    target_name: str
    target: Node
    warnings: tuple[str, ...] = ()
    censoring: Censoring | None = None
    labels: Mapping[str, Labels] = field(default_factory=dict)  # of the drawn columns that hold text
    dates: frozenset[str] = frozenset()  # the inputs that are dates
    crossings: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # the columns of `school:year`
    covariates: frozenset[str] = frozenset()  # the inputs that are drawn, but only to simulate
    weight: Node | None = None  # how many times a row's log likelihood counts
    prior_factor: Node | None = None  # the sum of the factors of `latent_prior`
    row_factor: Node | None = None  # likewise, of the row
    selected: Node | None = None  # the value of the row that `compile_program` was asked to keep
    lagged: Mapping[str, Node] = field(default_factory=dict)  # the row's value of each name that `previous` reads
    lag_calls: tuple[Node, ...] = ()  # kept even if unused, so that `selected` does not change which rows are read

    @cached_property
    def nodes(self) -> list[Node]:
        indicators = [self.censoring.indicator] if self.censoring else []
        return find_ancestors(
            [
                *self.latents.values(),
                *self.inputs.values(),
                self.target,
                *indicators,
                *self.lagged.values(),
                *self.lag_calls,
                *filter(None, [self.weight, self.selected, self.prior_factor, self.row_factor]),
            ]
        )

    @property
    def is_series(self) -> bool:
        """Whether a row reads earlier rows, so that their order matters."""
        return bool(self.lagged)

    @cached_property
    def panel(self) -> str | None:
        """The first category that `previous` counts rows by."""
        return next((n.attr.by for n in self.nodes if n.op in ("lagged", "has_previous") and n.attr.by), None)

    @cached_property
    def lag_leaves(self) -> list[Node]:
        return [node for node in self.nodes if node.op == "lagged"]

    @property
    def factor(self) -> Node | None:
        """Either function's. A program that has one does not say how to simulate its rows."""
        return self.prior_factor or self.row_factor

    @cached_property
    def drawn_inputs(self) -> tuple[str, ...]:
        """The inputs that the row draws, or computes from its draws. Their values may be missing."""
        return tuple(name for name, node in self.inputs.items() if any(n.op == "draw" for n in find_ancestors([node])))

    @cached_property
    def drawn_columns(self) -> dict[str, Node]:
        """The drawn inputs and the target."""
        return {name: self.inputs[name] for name in self.drawn_inputs} | {self.target_name: self.target}

    @cached_property
    def evidence_inputs(self) -> tuple[str, ...]:
        """The drawn inputs that inform latents or hidden draws."""
        return tuple(name for name in self.drawn_inputs if name not in self.covariates)

    @cached_property
    def fit_only_inputs(self) -> frozenset[str]:
        """The inputs that do nothing but mark censored rows or give the weight. A query does not need them."""
        roots = list(filter(None, [self.censoring.indicator if self.censoring else None, self.weight]))
        if not roots:
            return frozenset()
        derived = [node for node in self.inputs.values() if node.op not in ("input", "category")]
        used = [self.target, *derived, *self.lagged.values(), *filter(None, [self.selected, self.row_factor])]
        panels = {leaf.attr.by for leaf in self.lag_leaves} | {self.panel}
        return self.find_columns(roots) - self.find_columns(used) - panels

    @cached_property
    def categories(self) -> dict[str, tuple[str, ...]]:
        """All that has levels, each with the columns that give a row's level."""
        names = [name for name, node in self.inputs.items() if node.op == "category"]
        return {name: (name,) for name in names if name not in self.fit_only_inputs} | dict(self.crossings)

    def get_levels(self, category: str, inputs: Mapping[str, Array]) -> Array:
        """(row,): the label of each row."""
        columns = [inputs[name] for name in self.categories[category]]
        if len(columns) == 1 or not len(columns[0]):
            return columns[0]
        # Escaped, so that ("a:b", "c") and ("a", "b:c") stay apart.
        escaped = ([label.replace("\\", "\\\\").replace(":", "\\:") for label in column.tolist()] for column in columns)
        return np.array([":".join(parts) for parts in zip(*escaped, strict=True)])

    def with_nodes(self, mapped: Mapping[Node, Node]) -> Program:
        censoring = self.censoring
        return replace(
            self,
            latents={name: mapped[node] for name, node in self.latents.items()},
            inputs={name: mapped[node] for name, node in self.inputs.items()},
            target=mapped[self.target],
            censoring=censoring and replace(censoring, indicator=mapped[censoring.indicator]),
            weight=self.weight and mapped[self.weight],
            prior_factor=self.prior_factor and mapped[self.prior_factor],
            row_factor=self.row_factor and mapped[self.row_factor],
            selected=self.selected and mapped[self.selected],
            lagged={name: mapped[node] for name, node in self.lagged.items()},
            lag_calls=tuple(mapped[node] for node in self.lag_calls),
        )

    def find_columns(self, roots: list[Node]) -> frozenset[str]:
        """The `input` columns that `roots` are computed from."""
        read = [node for node in find_ancestors(roots) if node.op in ("input", "category", "is_level")]
        names = [node.attr[0] if node.op == "is_level" else node.attr for node in read]
        return frozenset(column for name in names for column in self.crossings.get(name, (name,)))
