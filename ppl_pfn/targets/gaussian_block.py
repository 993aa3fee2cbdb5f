"""Finds the Gaussian latents that reach the likelihood through one linear predictor, given the other latents."""

from dataclasses import dataclass

from ppl_pfn.density.states.model import is_filtered_scale
from ppl_pfn.language.distributions.circular import VonMises
from ppl_pfn.language.distributions.location_scale import Cauchy, LocationScale, Normal, StudentT
from ppl_pfn.language.distributions.positive import LogNormal
from ppl_pfn.language.distributions.vector import MultivariateNormal
from ppl_pfn.language.functions import MONOTONE
from ppl_pfn.language.graph import Node, find_ancestors, find_descendants, is_affine_op
from ppl_pfn.targets.posterior import Posterior

# What may stand between the predictor and the likelihood: nothing that could fold it into several modes.
_MONOTONE = MONOTONE | {"within", "where", "max", "min", "mix", "logaddexp", "logsubexp"}
_MONOTONE |= {"log_prob", "cdf", "log_cdf", "log_sf"}
GAUSSIAN = (Normal, MultivariateNormal)
MAX_CANDIDATE_COUNT = 64
MAX_JOINT_DIMENSION = 16  # up to this, SMC on all the latents is fast, and safer than Laplace's method on several modes


@dataclass(frozen=True)
class LatentGaussianBlock:
    latents: tuple[Node, ...]
    predictor: Node
    is_exact: bool  # whether the predictor is the location of a (log-)Normal target, so that the latents stay Gaussian
    is_log_concave: bool  # whether the likelihood leaves them one mode

    @property
    def has_group_effects_or_gp(self) -> bool:
        return any(isinstance(axis, str) for node in self.latents for axis in node.shape)


def find_gaussian_block(
    posterior: Posterior, approximated_families: tuple[type, ...] = ()
) -> LatentGaussianBlock | None:
    """The largest that a greedy search finds. An inexact block is only worth its iterations in a funnel.

    It may also hold latents whose priors are of `approximated_families`.
    """
    likelihood, indices = posterior.likelihood, posterior.layout.indices
    if likelihood.quadrature_latents:
        return None
    families, factor = GAUSSIAN + approximated_families, posterior.prior_factor
    candidates = [node for node in posterior.varying if node in indices and isinstance(node.attr, families)]
    candidates.sort(key=lambda node: (-indices[node].size, not isinstance(node.attr, GAUSSIAN), -node.order))

    # Where the latents can fit every row exactly, the noise scale may shrink to 0, and that is a funnel too.
    has_noise_scale = approximated_families or not likelihood.distribution.log_mass
    interpolates = bool(
        len(posterior.rows) <= 2 * posterior.dimension and has_noise_scale and not likelihood.enumerated
    )

    def is_in_funnel(block: LatentGaussianBlock) -> bool:
        if block.has_group_effects_or_gp or (factor and not {*factor.latents}.isdisjoint(block.latents)):
            return block.is_log_concave or posterior.dimension > MAX_JOINT_DIMENSION
        return interpolates

    def grow_block(accept_inexact: bool) -> LatentGaussianBlock | None:
        best = None
        for candidate in candidates[:MAX_CANDIDATE_COUNT]:
            block = _build_block(posterior, (*(best.latents if best else ()), candidate))
            if block and (block.is_exact or (accept_inexact and is_in_funnel(block))):
                best = block
        return best

    def rank_block(block: LatentGaussianBlock) -> tuple[bool, int]:
        return block.has_group_effects_or_gp, sum(indices[node].size for node in block.latents)

    exact = grow_block(accept_inexact=False)
    if exact and exact.has_group_effects_or_gp:
        return exact
    return max(filter(None, (exact, grow_block(accept_inexact=True))), key=rank_block, default=None)


def _build_block(posterior: Posterior, latents: tuple[Node, ...]) -> LatentGaussianBlock | None:
    likelihood = posterior.likelihood
    # A Kalman filter's sds do not depend on the latents that its means are affine in, and no others pass `is_linear`.
    dependent = find_descendants((node for node in posterior.varying if not is_filtered_scale(node)), latents)
    linear: set[Node] = set()
    for node in posterior.varying:
        dependent_positions = [position for position, arg in enumerate(node.args) if arg in dependent]
        if (
            node in dependent
            and all(node.args[position] in linear for position in dependent_positions)
            and is_linear(node, dependent_positions)
        ):
            linear.add(node)
    downstream = dependent - linear
    if factor := posterior.prior_factor:
        row_nodes = set(find_ancestors([likelihood.log_row]))
        is_approximated = any(node in latents and not isinstance(node.attr, GAUSSIAN) for node in factor.latents)
        if is_approximated or not _is_quadratic(factor.varying, dependent, linear):
            return None
        downstream &= row_nodes
    cut = {arg for node in downstream for arg in node.args if arg in linear}
    if len(cut) != 1 or not linear.issuperset(latents) or any(node.op not in _MONOTONE for node in downstream):
        return None
    (predictor,) = cut
    if predictor.shape or predictor in find_descendants(likelihood.nodes, likelihood.enumerated):
        return None
    if factor and predictor in factor.varying:
        return None
    root = likelihood.log_row
    exact = (
        downstream == {root}
        and isinstance(root.attr, Normal | LogNormal)
        and [a is predictor for a in root.args] == [0, 1, 0]
    )
    may_have_modes = any(isinstance(term.family, StudentT | Cauchy | VonMises) for term in likelihood.terms)
    has_nonlinear_location = any(
        isinstance(t.family, LocationScale) and t.parameters[-2] in downstream for t in likelihood.terms
    )
    return LatentGaussianBlock(
        latents,
        predictor,
        exact,
        is_log_concave=not (
            may_have_modes or has_nonlinear_location or likelihood.enumerated or likelihood.program.row_factor
        ),
    )


def _is_quadratic(nodes: list[Node], dependent: set[Node], linear: set[Node]) -> bool:
    """Whether all `nodes` are polynomials of degree at most 2 in the block that `dependent` and `linear` depend on."""
    for node in nodes:
        if node in dependent and node not in linear:
            is_product = node.op in ("*", "matmul") and linear.issuperset(node.args)
            is_square = node.op == "**" and node.args[0] in linear and node.args[1].attr == 2
            if not (
                is_product or is_square or is_linear(node, [i for i, arg in enumerate(node.args) if arg in dependent])
            ):
                return False
    return True


def is_linear(node: Node, dependent: list[int]) -> bool:
    """Whether the node is affine in its arguments at the `dependent` positions, and in its own noise if that counts."""
    if node.op == "latent":
        shifted = isinstance(node.attr, LocationScale | MultivariateNormal) and dependent == [len(node.args) - 2]
        return shifted or not dependent
    if node.op == "recurrence":
        recursion = node.attr.recursion
        return bool(recursion.is_affine_in([recursion.parameters[position - 1] for position in dependent]))
    if node.op == "filter_states":
        return bool(node.attr.has_means_affine_in([node.args[position] for position in dependent]))
    return is_affine_op(node, dependent)
