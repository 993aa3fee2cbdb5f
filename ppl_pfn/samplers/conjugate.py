"""Exact draws for class counts under a fixed Dirichlet prior.

At a small concentration, an observed class is a narrow peak between two plateaus and an empty one is a step. No local
approximation fits that, and SMC takes seconds.
"""

import numpy as np
from scipy import special

from ppl_pfn.language.distributions import FAMILIES
from ppl_pfn.language.distributions.family import compute_normal_score
from ppl_pfn.language.distributions.incomplete import compute_beta_cdf, compute_beta_logit_quantile
from ppl_pfn.language.graph import Node
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.numerics.qmc import sample_antithetic_normal
from ppl_pfn.samplers.base import IMPORTANCE_NAME, SamplerInfo, SamplerOutput
from ppl_pfn.samplers.config import SamplerConfig
from ppl_pfn.samplers.weights import WeightedParticles
from ppl_pfn.targets.posterior import Posterior


def find_conjugate_dirichlet(posterior: Posterior) -> Node | None:
    """The latent `p`, if the likelihood is `Categorical(p)` or `Categorical(p[category])` and its prior is fixed."""
    root = posterior.likelihood.log_row
    if (
        posterior.prior_factor
        or root.op != "log_prob"
        or root.attr is not FAMILIES["Categorical"]
        or root.args[0].op != "observed"
    ):
        return None
    node = root.args[1].args[0] if root.args[1].op == "log" else root
    if node.op == "index" and node.args[1].op == "category":
        node = node.args[0]
    if node.op != "latent" or node.attr is not FAMILIES["Dirichlet"] or node.args[0] not in posterior.fixed:
        return None
    is_in_support = np.isin(posterior.rows.target, np.arange(int(node.shape[-1]))).all()
    return node if is_in_support and len(node.args[0].shape) == 1 else None


def sample_conjugate_dirichlet(posterior: Posterior, config: SamplerConfig, rng: np.random.Generator) -> SamplerOutput:
    """Each broken fraction is drawn from its beta posterior, and mapped to its prior's whitened coordinate."""
    node = find_conjugate_dirichlet(posterior)
    assert node
    indices, prior = np.atleast_2d(posterior.layout.indices[node]), posterior.fixed[node.args[0]].ravel()
    category = node.shape[0]
    levels = posterior.layout.encode_levels(category, posterior.rows) if isinstance(category, str) else 0
    counts = np.zeros(indices.shape)  # (level, class)
    np.add.at(counts, (levels, posterior.rows.target.astype(int)), 1)
    positions = sample_antithetic_normal(rng, config.get_draw_count(posterior), posterior.dimension)
    logits = compute_beta_logit_quantile(positions[:, indices[:, :-1]], *_compute_stick_shapes(prior + counts))
    a, b = _compute_stick_shapes(prior)
    scores = compute_normal_score(np.log(compute_beta_cdf(a, b, logits)), np.log(compute_beta_cdf(b, a, -logits)))
    positions[:, indices[:, :-1]] = scores
    log_evidence = float((_compute_log_normalizer(prior + counts) - _compute_log_normalizer(prior)).sum())
    particles = WeightedParticles(positions, np.zeros(len(positions)), len(positions), log_evidence)
    # A posterior beyond the prior's 38th standard deviation has no finite coordinate here.
    return {IMPORTANCE_NAME: particles}, SamplerInfo(is_converged=bool(np.isfinite(scores).all()))


def _compute_stick_shapes(concentration: Array) -> tuple[Array, Array]:
    return concentration[..., :-1], concentration[..., :0:-1].cumsum(axis=-1)[..., ::-1]


def _compute_log_normalizer(concentration: Array) -> Array:
    return special.gammaln(concentration).sum(axis=-1) - special.gammaln(concentration.sum(axis=-1))
