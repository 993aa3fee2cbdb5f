"""Reverse-mode derivatives of the graph. A node with no rule of its own is differenced locally."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any, cast

import numpy as np

from ppl_pfn.interpreter.evaluator import Evaluator, Values, contract
from ppl_pfn.interpreter.ode import compute_ode_vjps
from ppl_pfn.language.distributions.location_scale import LocationScale, Normal
from ppl_pfn.language.distributions.positive import LogNormal
from ppl_pfn.language.distributions.vector import Dirichlet
from ppl_pfn.language.functions import ELEMENTWISE
from ppl_pfn.language.graph import Node
from ppl_pfn.numerics.arrays import BATCH_RANK, ITEM, ROW, Array, zero_non_finite
from ppl_pfn.numerics.segments import sum_by_code

FINITE_DIFFERENCE_STEP = 1e-6

# From a latent and the gradient by its noise: the gradient to report, and cotangents of the noise's parents.
type NoisePullback = Callable[[Node, Array], tuple[Array, Iterable[tuple[Node, Array]]]]

_UNIT_ADJOINT = np.ones((1, 1, 1))


def compute_noise_gradient(
    evaluator: Evaluator,
    varying: Sequence[Node],
    values: Values,
    root: Node,
    pull_back: NoisePullback = lambda _, gradient: (gradient, ()),
    addend: Node | None = None,
) -> Values:
    """The derivative of the root, summed over rows, by the noise of each latent among the ordered `varying` nodes.

    `values` may lack a root that is a `log_prob`: its scores cost a fraction of its value. An `addend` is added to
    the sum once.
    """
    active, gradient = set(varying), {}
    adjoints = {root: np.ones(values[root].shape)} if root in values else {}

    def accumulate(node: Node, cotangent: Array) -> None:
        cotangent = _unbroadcast(cotangent, values[node].shape)
        adjoints[node] = adjoints[node] + cotangent if node in adjoints else cotangent

    with np.errstate(all="ignore"):
        if addend:
            accumulate(addend, np.ones(values[addend].shape))
        if root not in values:
            for arg, score in _compute_root_scores(evaluator, root, values, active):
                accumulate(arg, zero_non_finite(score))
        for node in reversed(varying):
            if (adjoint := adjoints.pop(node, None)) is None:
                continue
            args = [values[arg] for arg in node.args]
            if node.op == "latent":
                partial = _compute_noise_vjp(evaluator.noise[node], node, args, values[node], adjoint)
                gradient[node], cotangents = pull_back(node, partial)
                for parent, cotangent in cotangents:
                    accumulate(parent, cotangent)
            positions = _find_differentiable_arguments(node, active)
            for arg, cotangent in _iterate_cotangents(evaluator, node, positions, values, adjoint):
                accumulate(arg, cotangent)
    return gradient


def _compute_root_scores(
    evaluator: Evaluator, root: Node, values: Values, active: Container[Node]
) -> Iterator[tuple[Node, Array]]:
    args, value = [values[arg] for arg in root.args], None
    for position in _find_differentiable_arguments(root, active):
        if not position or (score := root.attr.score(position - 1, *args)) is None:
            value = evaluator.compute(root, *args) if value is None else value
            score = _estimate_vjp(evaluator, root, position, args, value, _UNIT_ADJOINT)
        yield root.args[position], score


def _find_differentiable_arguments(node: Node, active: Container[Node]) -> list[int]:
    function = ELEMENTWISE.get(node.op)
    return [
        position
        for position, arg in enumerate(node.args)
        if arg in active and not arg.support.integer and (function is None or function.partials[position])
    ]


def backpropagate(
    nodes: Sequence[Node], values: Values, seeds: Values, active: Container[Node], is_affine: bool = False
) -> Values:
    """The adjoints that `seeds` give the `active` arguments of the ordered `nodes`, for those outside of `nodes`.

    Where `nodes` are affine in what is active, whole numbers have derivatives too.
    """
    evaluator, adjoints = Evaluator(), {node: _unbroadcast(seed, values[node].shape) for node, seed in seeds.items()}
    with np.errstate(all="ignore"):
        for node in reversed(nodes):
            if (adjoint := adjoints.pop(node, None)) is None:
                continue
            positions = [position for position, arg in enumerate(node.args) if arg in active]
            positions = positions if is_affine else _find_differentiable_arguments(node, active)
            for arg, cotangent in _iterate_cotangents(evaluator, node, positions, values, adjoint):
                cotangent = _unbroadcast(cotangent, values[arg].shape)
                adjoints[arg] = adjoints[arg] + cotangent if arg in adjoints else cotangent
    return adjoints


def _iterate_cotangents(
    evaluator: Evaluator, node: Node, positions: list[int], values: Values, adjoint: Array
) -> Iterator[tuple[Node, Array]]:
    args, joint = [values[arg] for arg in node.args], None
    if positions and node.op == "ode":
        joint = compute_ode_vjps(evaluator, node, positions, args, adjoint)
    elif positions and node.op in ("recurrence", "filter_states", "filter_rows"):
        joint = cast(Any, args[0]).compute_cotangents(node, args[1:], adjoint)  # of a `Timeline` or a filter
    for position in positions:
        cotangent = joint[position] if joint else _compute_vjp(evaluator, node, position, args, values[node], adjoint)
        # A NaN is 0 * inf, from a branch that was not taken. It must be zero before it is added to anything.
        yield node.args[position], cotangent if cotangent is adjoint else zero_non_finite(cotangent)


def _unbroadcast(cotangent: Array, shape: tuple[int, ...]) -> Array:
    """Undoes broadcasting."""
    if cotangent.shape == shape:
        return cotangent
    extra = cotangent.ndim - len(shape)
    axes = (*range(extra), *(extra + i for i, size in enumerate(shape) if size == 1 != cotangent.shape[extra + i]))
    return cotangent.sum(axis=axes).reshape(shape) if axes else cotangent


def _compute_vjp(
    evaluator: Evaluator, node: Node, position: int, args: list[Array], value: Array, adjoint: Array
) -> Array:
    if function := ELEMENTWISE.get(node.op):
        partial = function.partials[position]
        assert partial is not None
        derivative = partial(value, *args)
        return adjoint if isinstance(derivative, float) and derivative == 1 else adjoint * derivative
    match node.op:
        case "stack":
            return adjoint[position]
        case "sum":
            return np.repeat(np.expand_dims(adjoint, ITEM), args[0].shape[ITEM], ITEM)
        case "mix":
            return adjoint * np.exp(args[0] - value)
        case "index":
            return _compute_index_vjp(node, args[0], args[1], adjoint)
        case "take":
            return _compute_take_vjp(len(args[0]), args[1].ravel(), adjoint)
        case "matmul":
            return _compute_matmul_vjp(node, position, args, adjoint)
        case "latent" | "draw" if isinstance(node.attr, LocationScale) and position >= len(args) - 2:
            return adjoint if position == len(args) - 2 else adjoint * ((value - args[-2]) / args[-1])
        case "latent" | "draw" if isinstance(node.attr, LogNormal):
            return adjoint * (value * evaluator.noise[node] if position else value)
        case "log_prob" if position and (score := node.attr.score(position - 1, *args)) is not None:
            return (np.expand_dims(adjoint, ITEM) if score.ndim > adjoint.ndim else adjoint) * score
    return _estimate_vjp(evaluator, node, position, args, value, adjoint)


def _compute_index_vjp(node: Node, array: Array, index: Array, adjoint: Array) -> Array:
    size = len(array)
    if node.args[1].op == "category" and array.shape[-1] == 1:
        totals = sum_by_code(adjoint, index[0, 0], size)
        return totals.transpose(-1, *range(totals.ndim - 1))[..., None]
    if node.args[1].op == "constant":
        cotangent = np.zeros(array.shape)
        cotangent[int(node.args[1].attr)] = adjoint
        return cotangent
    if array.shape[-1] == 1 and index.size == index.shape[-1] == adjoint.shape[-1]:  # a column of numbers
        is_valid = (index >= 0) & (index < size) & (index == np.floor(index))
        totals = sum_by_code(np.where(is_valid, adjoint, 0.0), np.where(is_valid, index, 0).astype(int).ravel(), size)
        return totals.transpose(-1, *range(totals.ndim - 1))[..., None]
    return np.where(np.arange(size).reshape(-1, *(1,) * adjoint.ndim) == index, adjoint, 0.0)


def _compute_take_vjp(size: int, indices: Array, adjoint: Array) -> Array:
    item_size = adjoint[0].size
    bins = item_size * indices[:, None] + np.arange(item_size)
    return np.bincount(bins.ravel(), adjoint.ravel(), size * item_size).reshape(size, *adjoint.shape[1:])


def _compute_matmul_vjp(node: Node, position: int, args: list[Array], adjoint: Array) -> Array:
    left, right = args
    latent, features = args[position], args[1 - position]
    is_inner_product = len(node.args[0].shape) == len(node.args[1].shape) == 1
    if is_inner_product and latent.shape[-1] == 1 and features.shape[1:3] == (1, 1):  # coefficients times inputs
        cotangent = adjoint @ features[:, 0, 0].T
        if np.isfinite(cotangent).all():
            return cotangent.transpose(2, 0, 1)[..., None]
    left = left if len(node.args[0].shape) == 2 else left[None]
    right = right if len(node.args[1].shape) == 2 else right[:, None]
    adjoint = adjoint.reshape(len(left), right.shape[1], *adjoint.shape[-BATCH_RANK:])
    if position == 0:
        first, second = adjoint, zero_non_finite(right).swapaxes(0, 1)
    else:
        first, second = zero_non_finite(left).swapaxes(0, 1), adjoint
    if args[position].shape[-1] == 1 < min(first.shape[-1], second.shape[-1]):  # the sum over rows, as a product
        cotangent = np.einsum("ik...n,kj...n->ij...", first, second)[..., None]
    else:
        cotangent = contract(np, first, second)
    return cotangent.reshape(*args[position].shape[:-BATCH_RANK], *cotangent.shape[-BATCH_RANK:])


def _get_coupled_rank(node: Node, position: int) -> int:
    """How many of an argument's last axes the node mixes, and so must be perturbed one item at a time."""
    if node.op in ("latent", "draw"):
        return node.attr.parameters[position].rank
    if node.op in ("log_prob", "cdf", "log_cdf", "log_sf"):
        return node.attr.parameters[position - 1].rank if position else node.attr.rank
    return len(node.args[position].shape)


def _estimate_vjp(
    evaluator: Evaluator, node: Node, position: int, args: list[Array], value: Array, adjoint: Array
) -> Array:
    point, rank = args[position], _get_coupled_rank(node, position)
    step = FINITE_DIFFERENCE_STEP * np.abs(point)
    if node.args[position].support.low < 0 or node.args[position].support.high > 1:
        # A value near 0 takes the typical step of its particle's rows, which a batch does not change.
        typical = np.where(np.isfinite(step), step, 0).mean(axis=ROW, keepdims=True)
        step = step + (point.min(axis=ROW, keepdims=True) <= 0) * np.minimum(0.1 * typical, FINITE_DIFFERENCE_STEP)
        step = step + FINITE_DIFFERENCE_STEP * (step == 0)
    mixes_into = (node.op in ("latent", "draw") and node.attr.rank) or (node.op == "quantile" and node.shape)
    output_axes = (ITEM,) if mixes_into or node.op in ("cumsum", "softmax", "sort", "gp_basis") else ()
    cotangents = []
    items = point.shape[point.ndim - BATCH_RANK - rank : -BATCH_RANK]
    for item in np.ndindex(items):
        where = (..., *item, *(slice(None),) * BATCH_RANK)
        perturbed = point.copy()
        perturbed[where] += step[where]
        change = evaluator.compute(node, *args[:position], perturbed, *args[position + 1 :]) - value
        cotangents.append((adjoint * change).sum(axis=output_axes) / step[where])
    cotangent = np.stack(cotangents, axis=ITEM)
    return cotangent.reshape(*cotangent.shape[:ITEM], *items, *cotangent.shape[-BATCH_RANK:])


def _compute_noise_vjp(noise: Array, node: Node, parameters: list[Array], value: Array, adjoint: Array) -> Array:
    family = node.attr
    if isinstance(family, Normal):
        return adjoint * parameters[1]
    if isinstance(family, LogNormal):
        return adjoint * value * parameters[1]
    if not family.rank:
        return (
            adjoint
            * (Evaluator({node: noise + FINITE_DIFFERENCE_STEP}).latent(node, *parameters) - value)
            / FINITE_DIFFERENCE_STEP
        )
    if isinstance(family, Dirichlet):
        moved = family.transform_standard_normal(noise + FINITE_DIFFERENCE_STEP, *parameters)
        return family.compute_noise_differences(value, moved, adjoint) / FINITE_DIFFERENCE_STEP
    offsets = FINITE_DIFFERENCE_STEP * np.eye(noise.shape[ITEM]).reshape(-1, noise.shape[ITEM], 1, 1, 1)
    changes = [
        (adjoint * (family.transform_standard_normal(noise + offset, *parameters) - value)).sum(axis=ITEM)
        for offset in offsets
    ]
    return np.stack(changes, axis=ITEM) / FINITE_DIFFERENCE_STEP
