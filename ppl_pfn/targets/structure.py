"""What the graph shows about a posterior's shape, before any evaluation."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.language.distributions.bounded import Uniform
from ppl_pfn.language.distributions.circular import VonMises
from ppl_pfn.language.distributions.counts import Poisson
from ppl_pfn.language.distributions.discrete import Bernoulli, Binomial, Categorical
from ppl_pfn.language.distributions.location_scale import Cauchy, LocationScale, Normal, StudentT
from ppl_pfn.language.distributions.positive import Exponential, LogNormal
from ppl_pfn.language.distributions.skewed import Pareto
from ppl_pfn.language.distributions.trials import Geometric, Multinomial
from ppl_pfn.language.distributions.vector import MultivariateNormal
from ppl_pfn.language.functions import ELEMENTWISE, is_periodic
from ppl_pfn.language.graph import Node, find_ancestors, find_descendants
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.targets.symmetry import find_sort_symmetry

ROW_LEAVES = ("input", "category", "observed", "is_level", "history", "has_previous", "state_history")
DENSITY_OPS = ("log_prob", "cdf", "log_cdf", "log_sf", "knots")
EXPONENTIAL_FAMILIES = (
    Normal,
    LogNormal,
    Exponential,
    Poisson,
    Binomial,
    Bernoulli,
    Categorical,
    Geometric,
    Multinomial,
)
HEAVY_TAILED = (StudentT, Cauchy)
_MULTILINEAR_OPS = {
    "+",
    "-",
    "*",
    "negate",
    "stack",
    "sum",
    "cumsum",
    "index",
    "take",
    "where",
    "matmul",
    "within",
    "draw",
    "filter_states",  # its own graph is `_filtered_nodes`
    "filter_rows",
}
_KERNEL_OPS = ("gp_basis", "kernel")
_FOLDING_OPS = {"sin", "cos", "abs", "tanh", "mix", "max", "min"}  # these often make several modes
_LOCALIZED_OPS = {"abs", "tanh", "cosh", "atan", "sigmoid", "normal_cdf", "softplus"}  # these bend near 0 only


@dataclass(frozen=True)
class Residual:
    """`observed - location`, for each row. A row is sensitive to the latents in it only where it is near 0."""

    observed: Node
    location: Node | None = None
    is_logarithmic: bool = False  # whether `location` is on the scale of log(observed)
    scale: Node | None = None  # of the distribution that `location` belongs to

    @property
    def nodes(self) -> list[Node]:
        return [node for node in (self.observed, self.location) if node]


class ModelStructure:
    def __init__(self, varying: Sequence[Node], layout: ParameterLayout) -> None:
        """`varying` holds the likelihood's nodes that depend on a latent, in topological order."""
        self._varying, self._layout, self._likelihood = varying, layout, layout.likelihood
        self._varying_set = set(varying)
        self.symmetry = find_sort_symmetry(varying, layout.indices)

    def find_latents(self, roots: Iterable[Node]) -> list[Node]:
        """The latents that `roots` depend on."""
        return [node for node in find_ancestors(roots) if node in self._layout.indices and node in self._varying_set]

    def get_scalar_indices(self, latents: Iterable[Node], max_size: int) -> Array:
        """The coordinates of those continuous `latents` that have at most `max_size` items."""
        indices = [self._layout.indices[node].ravel() for node in latents if not node.support.integer]
        return np.concatenate([np.zeros(0, dtype=int), *(items for items in indices if len(items) <= max_size)])

    @cached_property
    def row_nodes(self) -> list[Node]:
        """The nodes that depend on both a latent and a row."""
        nodes = self._likelihood.nodes
        by_row = find_descendants(nodes, [node for node in nodes if node.op in ROW_LEAVES])
        return [node for node in self._varying if node in by_row]

    @cached_property
    def discontinuous_latents(self) -> list[Node]:
        """The latents in which the likelihood jumps, so that its derivatives are uninformative."""
        return self.find_latents(filter(_is_discontinuous, [*self._varying, *self._filtered_nodes]))

    @cached_property
    def has_ode(self) -> bool:
        """Then each evaluation is slow however few its particles are, so samplers should make few and wide ones."""
        return any(node.op == "ode" for node in self._varying)

    @cached_property
    def may_be_multimodal(self) -> bool:
        ops = {node.op for node in (*self._varying, *self._filtered_nodes)}
        has_angles = any(node.op in DENSITY_OPS and isinstance(node.attr, VonMises) for node in self._varying)
        return has_angles or bool(ops & _FOLDING_OPS) or ("sort" in ops and not self.symmetry.groups)

    @cached_property
    def is_generalized_linear(self) -> bool:
        """Whether the only known cause of a second mode is a prior far from the data."""
        return not (
            self.may_be_multimodal or self.may_have_narrow_modes or self.ridge_latents or self.discontinuous_latents
        )

    @property
    def may_have_labels(self) -> bool:
        return bool(self._likelihood.enumerated or self._nonlinear_nodes)

    @cached_property
    def nonlinear_latents(self) -> list[Node]:
        """The latents that shape a curve, where the likelihood can have plateaus and several modes."""
        curves = [node for node in self._filtered_nodes if node.op not in (*_MULTILINEAR_OPS, *_KERNEL_OPS, "/")]
        return self.find_latents([*curves, *self._nonlinear_nodes, *filter(_is_even_or_periodic, self._varying)])

    @cached_property
    def ridge_latents(self) -> list[Node]:
        """The latents along which a posterior can have a plateau or a widening ridge, though no curve depends on them.

        They are factors of products, and the weights and shapes of distributions. A generalised linear model has none.
        """
        densities = [node for node in self._varying if node.op in DENSITY_OPS]
        totals = find_descendants(self._varying, densities)
        products = [node for node in self._varying if node.op in ("*", "/", "**", "matmul") and node not in totals]
        factors = self.find_latents(node for node in products if self._varying_set.issuperset(node.args))
        if self._likelihood.enumerated or self._likelihood.quadrature_latents:
            shapes = self.find_latents(densities)
        else:
            shapes = self.find_latents(node for node in densities if not isinstance(node.attr, EXPONENTIAL_FAMILIES))
        return [*factors, *(node for node in shapes if not isinstance(node.attr, Normal) or not node.shape)]

    @cached_property
    def kernel_latents(self) -> list[Node]:
        """The lengthscales and periods of GPs."""
        return self.find_latents(node.args[0] for node in self._varying if node.op == "gp_basis")

    @cached_property
    def periodic_nodes(self) -> list[Node]:
        """Sines and cosines of a latent and a row, and the bases of periodic GPs whose settings are latent."""
        kernels = [node for node in self.row_nodes if node.op == "gp_basis" and is_periodic(node.attr)]
        return [node for node in self.row_nodes if node.op in ("sin", "cos")] + kernels

    @cached_property
    def residuals(self) -> list[Residual]:
        """Of peaks, kinks and steps in a curve, of mixture components, and of heavy-tailed noise."""
        found = []
        for node in self._nonlinear_nodes:
            if (_is_power(node) or node.op in _LOCALIZED_OPS) and node.args[0].support.low < 0:
                found.append(Residual(node.args[0]))
            elif node.op in ("max", "min", "<", "<=", ">", ">="):
                found.append(Residual(node.args[0], node.args[1]))
        for node in self.row_nodes:
            if node.op == "log_prob" and (self._likelihood.enumerated or isinstance(node.attr, HEAVY_TAILED)):
                if isinstance(node.attr, LocationScale | LogNormal | MultivariateNormal):
                    scale = None if node.attr.rank else node.args[-1]
                    found.append(Residual(node.args[0], node.args[-2], isinstance(node.attr, LogNormal), scale))
                elif isinstance(node.attr, Poisson):
                    found.append(Residual(node.args[0], node.args[1]))
        return [residual for residual in found if self._varying_set.intersection(residual.nodes)]

    @cached_property
    def location_latents(self) -> list[Node]:
        return self.find_latents(node for residual in self.residuals for node in residual.nodes)

    @property
    def may_have_narrow_modes(self) -> bool:
        """Whether the likelihood can be flat over most of the prior, and have a mode that no prior draw detects."""
        return bool(self.nonlinear_latents or self.residuals)

    @cached_property
    def _filtered_nodes(self) -> list[Node]:
        """The functions of a latent and a row inside the filter of hidden states."""
        series = self._likelihood.series
        return series.states.regression_nodes if series and series.states else []

    @cached_property
    def _nonlinear_nodes(self) -> list[Node]:
        """Nonlinear functions of a latent and a row, other than a link that only feeds a distribution."""
        densities = [node for node in self.row_nodes if node.op in DENSITY_OPS]
        totals = find_descendants(self.row_nodes, densities)
        inner = [node for node in self.row_nodes if node not in totals and node.op not in _KERNEL_OPS]
        combiners = [node for node in inner if len(self._varying_set.intersection(node.args)) > 1]
        locations = [node.args[-2] for node in densities if isinstance(node.attr, LocationScale | LogNormal)]
        upstream = set(find_ancestors([*locations, *(arg for node in combiners for arg in node.args)]))
        return [
            node
            for node in inner
            if not self._is_multilinear(node)
            and (node in upstream or node.op in _FOLDING_OPS or node.op in ("**", "ode"))
        ]

    def _is_multilinear(self, node: Node) -> bool:
        if node.op == "/":
            return node.args[1] not in self.row_nodes
        if node.op == "*":
            return not _is_power(node)
        return node.op in _MULTILINEAR_OPS


def _is_power(node: Node) -> bool:
    return node.op == "**" or (node.op == "*" and node.args[0] is node.args[1])


def _is_even_or_periodic(node: Node) -> bool:
    """Whether distant values of its argument can give the same result."""
    if node.op == "log_prob":
        return isinstance(node.attr, VonMises)
    is_even = _is_power(node) or node.op in ("abs", "cosh")
    return node.op in ("sin", "cos", "tan") or (is_even and node.args[0].support.low < 0)


def _is_discontinuous(node: Node) -> bool:
    if function := ELEMENTWISE.get(node.op):
        return not any(function.partials)
    if node.op == "recurrence":
        return any(map(_is_discontinuous, node.attr.recursion.varying_row_nodes))
    if node.op == "log_prob":
        has_latent_threshold = isinstance(node.attr, Pareto) and any(n.is_drawn for n in find_ancestors(node.args[1:2]))
        return isinstance(node.attr, Uniform) or has_latent_threshold
    return node.op == "knots" or (node.op in ("latent", "draw", "quantile") and node.support.integer)
