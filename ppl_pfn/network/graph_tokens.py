"""The program's graph, as the transformer reads it."""

import math

import numpy as np

from ppl_pfn.interpreter.parameter_layout import ParameterLayout
from ppl_pfn.language.distributions import Family
from ppl_pfn.language.graph import Node, find_ancestors, find_descendants
from ppl_pfn.numerics.arrays import Array

MAX_NODES, MAX_SLOTS = 32, 24
VOCABULARY_SIZE = 192
# Trained weights depend on these ids. A new token takes the next free id; until then it reads as "?".
_OPS = (
    "? input category is_level stack index matmul where + - * / ** negate == != < <= > >= and or not exp expm1 log "
    "log1p log10 sqrt sinh asinh cosh tanh sigmoid logit softplus normal_cdf floor sign lgamma abs sin cos tan asin "
    "acos atan atan2 min max logaddexp sum logsumexp cumsum softmax sort gp_basis anchors kernel"
)
_DISTRIBUTIONS = (
    "? Normal StudentT Cauchy Laplace Logistic Gumbel HalfNormal HalfCauchy HalfStudentT LogNormal Exponential Gamma "
    "InverseGamma Weibull Uniform Beta TruncatedNormal Truncated Bernoulli Binomial BetaBinomial Categorical "
    "DiscreteUniform Poisson NegativeBinomial2 OrderedLogistic Dirichlet MultivariateNormal"
)
VOCABULARY = {
    token: first_id + index
    for first_id, prefix, tokens in ((0, "", _OPS), (96, "latent ", _DISTRIBUTIONS), (144, "draw ", _DISTRIBUTIONS))
    for index, token in enumerate(prefix + token for token in tokens.split())
}


def get_token_id(node: Node) -> int:
    if isinstance(node.attr, Family):
        return VOCABULARY.get(f"{node.op} {type(node.attr).__name__}", VOCABULARY.get(f"{node.op} ?", 0))
    return VOCABULARY.get("index" if node.op == "take" else node.op, 0)


def describe_graph(layout: ParameterLayout, max_nodes: int) -> tuple[list[Node], Array, Array]:
    """The random nodes and those nearest the target, their features (node, feature) and edges (node, argument)."""
    target = layout.likelihood.program.target
    graph = [node for node in find_ancestors([target]) if node.op != "constant"]
    depths = {target: 0}
    for node in reversed(graph):
        for arg in node.args:
            depths[arg] = min(depths.get(arg, 99), depths[node] + 1)
    by_latent = find_descendants(graph, layout.indices)
    by_row = find_descendants(graph, [node for node in graph if node.op in ("input", "category", "is_level", "draw")])
    nodes = sorted(graph, key=lambda node: (node.op not in ("latent", "draw"), depths[node]))[:max_nodes] or [target]
    indices = {node: index for index, node in enumerate(nodes)}
    features, edges = [], np.zeros((len(nodes), len(nodes)), dtype=bool)
    for node, index in indices.items():
        edges[index, [indices[arg] for arg in node.args if arg in indices]] = True
        named = {
            "depth": math.log1p(depths[node]) / 2,
            "size": math.log1p(math.prod(layout.get_shape(node))) / 2,
            "has_level_axis": any(isinstance(axis, str) for axis in node.shape),
            "varies_by_latent": node in by_latent,
            "varies_by_row": node in by_row,
            "is_integer": node.support.integer,
            "is_nonnegative": node.support.low >= 0,
            "is_bounded_above": node.support.high < np.inf,
            "has_constant_argument": any(arg.op == "constant" for arg in node.args),
        }
        features.append(list(named.values()))
    return nodes, np.array(features, dtype=np.float32), edges


def encode_graph(layout: ParameterLayout) -> tuple[dict[str, Array], Array]:
    """The graph's inputs, and the parameter indices (slot,) that get a slot: whole latents, the smallest first."""
    nodes, features, edges = describe_graph(layout, MAX_NODES)
    used, slot_indices, slot_latents = set(layout.likelihood.nodes), list[int](), list[Node]()
    for node, indices in sorted(layout.indices.items(), key=lambda item: item[1].size):
        if node in used and len(slot_indices) + indices.size <= MAX_SLOTS:
            slot_indices += indices.ravel().tolist()
            slot_latents += [node] * indices.size
    slot_nodes = np.zeros((max(1, len(slot_latents)), len(nodes)), dtype=bool)
    for slot, latent in enumerate(slot_latents):
        slot_nodes[slot] = [node is latent for node in nodes]
    inputs: dict[str, Array] = {
        "token_ids": np.array([get_token_id(node) for node in nodes]),
        "node_features": features,
        "edges": edges,
        # No axis is empty: without a slot there is one that is masked.
        "slot_nodes": slot_nodes,
        "slot_mask": np.arange(len(slot_nodes)) < len(slot_indices),
    }
    return inputs, np.array(slot_indices, dtype=int)
