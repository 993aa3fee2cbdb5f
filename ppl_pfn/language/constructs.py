"""Distributions that are built from others, as the draws and operations that they stand for."""

import functools
from collections.abc import Callable
from dataclasses import replace

from ppl_pfn.errors import ProgramError
from ppl_pfn.language import syntax
from ppl_pfn.language.arguments import bind
from ppl_pfn.language.builder import describe
from ppl_pfn.language.correlations import MAX_DIMENSION, build_covariance, draw_factor
from ppl_pfn.language.distributions import FAMILIES, Family, Parameter
from ppl_pfn.language.distributions.discrete import PROBS
from ppl_pfn.language.distributions.family import CONCENTRATION, HIGH, LOW
from ppl_pfn.language.distributions.truncated import truncate_family
from ppl_pfn.language.domains import Given, verify_domain, verify_together
from ppl_pfn.language.draws import bind_parameters, claim, lower_parameters, make_draw
from ppl_pfn.language.graph import Node, find_ancestors
from ppl_pfn.language.program import Censoring
from ppl_pfn.language.scope import ROW, Scope
from ppl_pfn.language.support import BINARY, POSITIVE
from ppl_pfn.language.zero_sum import lower_zero_sum_normal

BASE = "base_dist"
GATE = replace(PROBS, name="gate", linked_name="gate_logits")


def _needs_distribution(scope: Scope, call: syntax.Call, base: syntax.Argument, kind: str) -> ProgramError:
    problem = f"`{call.name}` takes {kind} first"
    return scope.context.make_error(
        base.position, problem, f"Write it in place, as in `{call.name}(Gamma(2, 1), ...)`."
    )


def _lower_family(scope: Scope, call: syntax.Call, base: syntax.Argument) -> tuple[Family, list[Given]]:
    """A base that must be a family itself, with its arguments."""
    inner = base.value
    if (
        not isinstance(inner, syntax.Call)
        or inner.name not in FAMILIES
        or inner.name in scope.context.helpers
        or FAMILIES[inner.name].rank
    ):
        raise _needs_distribution(scope, call, base, "a plain distribution of one number")
    family = FAMILIES[inner.name]
    arguments = lower_parameters(scope, inner, family.parameters)
    for given in arguments:
        verify_domain(scope.context, inner.name, given)
    return family, arguments


def _draw_base(scope: Scope, call: syntax.Call, base: syntax.Argument) -> Node:
    """A base that may be moved, or built from others in turn."""
    pending = claim(scope, call)
    value = scope.lower_number(base.value)
    if pending.node is None or (isinstance(pending.node.attr, Family) and pending.node.attr.rank):
        raise _needs_distribution(scope, call, base, "a distribution of one number")
    return value


def _bind_bounds(scope: Scope, call: syntax.Call) -> dict[str, syntax.Argument]:
    bound = bind_parameters(scope.context, call, (LOW, HIGH), before=[BASE])
    if len(bound) == 1:
        raise scope.context.make_error(call.position, f"`{call.name}` needs a bound", "Give `low=`, `high=` or both.")
    return bound


def _lower_truncated(scope: Scope, call: syntax.Call) -> Node:
    bound = _bind_bounds(scope, call)
    base, arguments = _lower_family(scope, call, bound[BASE])
    family = FAMILIES["TruncatedNormal"] if base is FAMILIES["Normal"] else truncate_family(base)
    node = make_draw(scope, call, family, arguments + lower_parameters(scope, call, family.parameters[-2:], bound))
    if node.support.high - node.support.low + node.support.integer <= 0:
        raise scope.context.make_error(
            call.position, "these bounds leave no values", "Move them into the distribution's range."
        )
    return node


def _lower_censored(scope: Scope, call: syntax.Call) -> Node:
    bound = _bind_bounds(scope, call)
    value, limits = _draw_base(scope, call, bound[BASE]), lower_parameters(scope, call, (LOW, HIGH), bound)
    verify_together(scope.context, call.name, limits)
    for op, limit in zip(("max", "min"), limits, strict=True):
        if limit.parameter.name in bound:
            value = scope.context.get_builder(limit.position).apply(op, value, limit.node)
    return value


def _lower_censored_by_indicator(right: bool, scope: Scope, call: syntax.Call) -> Node:
    context, pending = scope.context, claim(scope, call)
    bound = bind(context, call, [BASE, "censored"], aliases={"event": "censored"})
    marker = bound["censored"]
    if marker.keyword is None:
        remedy = "Write `event=` if 1 means that the value was seen, and `censored=` if 1 means that it was not."
        raise context.make_error(marker.position, "this indicator could be read both ways", remedy)
    if scope.function != ROW or call is not pending.right_side:
        remedy = f"Write `time ~ {call.name}(...)` in `{ROW}`. For fixed limits, use `Censored`."
        raise context.make_error(call.position, f"`{call.name}` must be the whole distribution of the target", remedy)
    indicator = scope.lower_number(marker.value)
    if indicator.shape or any(node.is_drawn for node in find_ancestors([indicator])):
        problem = f"`{marker.keyword}` must be one number that the inputs give"
        raise context.make_error(marker.position, problem, "Declare its column with `input`.")
    if indicator.op != "input" and not (indicator.support.integer and indicator.support.is_within(BINARY)):
        problem = f"`{marker.keyword}` must be 0 or 1"
        raise context.make_error(marker.position, problem, "Give a column or a comparison, as in `status == 2`.")
    builder = context.get_builder(marker.position)
    indicator = builder.confine(indicator, BINARY)
    pending.censoring = Censoring(builder.apply("not", indicator) if marker.keyword == "event" else indicator, right)
    return _draw_base(scope, call, bound[BASE])


def _inflate_zeros(scope: Scope, call: syntax.Call, value: Node, gate: Given) -> Node:
    context, bernoulli = scope.context, FAMILIES["Bernoulli"]
    assert scope.pending
    verify_domain(context, call.name, gate)
    if gate.node.shape not in ((), value.shape):
        problem = f"`gate` has {describe(gate.node.shape)}, which does not fit draws of {describe(value.shape)}"
        raise context.make_error(gate.position, problem, "Give a scalar, or the shape of the draw.")
    logits = gate.node if gate.linked else context.get_builder(gate.position).link(bernoulli, 0, gate.node)
    is_zero = context.draw(call.position, bernoulli, [logits], value.shape, scope.pending.name)
    return context.get_builder(call.position).apply("where", is_zero, 0, value)


def _lower_zero_inflated(scope: Scope, call: syntax.Call) -> Node:
    bound = bind_parameters(scope.context, call, [GATE], before=[BASE])
    return _inflate_zeros(
        scope, call, _draw_base(scope, call, bound[BASE]), *lower_parameters(scope, call, [GATE], bound)
    )


def _lower_zero_inflated_family(name: str, gate_index: int, scope: Scope, call: syntax.Call) -> Node:
    """`gate_index` is the index of `gate` among the arguments."""
    base = FAMILIES[name].parameters
    arguments = lower_parameters(scope, call, [*base[:gate_index], GATE, *base[gate_index:]])
    gate = arguments.pop(gate_index)
    return _inflate_zeros(scope, call, make_draw(scope, call, FAMILIES[name], arguments), gate)


def _lower_ordered(scope: Scope, call: syntax.Call) -> Node:
    context, pending = scope.context, claim(scope, call)
    family, arguments = _lower_family(scope, call, bind(context, call, [BASE])[BASE])
    shape = pending.shape or ()
    if len(shape) != 1 or isinstance(size := shape[0], str):
        raise context.make_error(
            call.position, "`Ordered` draws a vector of fixed size", "Write `cuts[3] ~ Ordered(...)`."
        )
    for given in arguments:
        if len(given.node.shape) > given.parameter.rank:
            remedy = "To give each item its own, draw them under another name and `sort` that."
            raise context.make_error(given.position, "the items of `Ordered` share one distribution", remedy)
    if family is not FAMILIES["Normal"]:
        draws = make_draw(scope, call, family, arguments)
        return context.get_builder(call.position).apply_to_vector("sort", draws)
    # Sorting would give the posterior a mode for each permutation. The order statistics can be drawn directly instead:
    # the gaps between their cumulative hazards are independent exponentials (Rényi's representation).
    context.count_steps(call.position, size)
    builder = context.get_builder(call.position)
    loc, scale = (builder.link(family, index, given.node) for index, given in enumerate(arguments))
    rates = builder.stack([builder.constant(size - i) for i in range(size)])
    pending.node = context.draw(call.position, FAMILIES["Exponential"], [rates], shape, pending.name)
    scores = builder.apply("normal_at_hazard", builder.apply_to_vector("cumsum", pending.node))
    return builder.apply("+", loc, builder.apply("*", scale, scores))


def _lower_lkj_cholesky(scope: Scope, call: syntax.Call) -> Node:
    context, pending = scope.context, claim(scope, call)
    dimension, concentration = lower_parameters(
        scope, call, [Parameter("dimension"), replace(CONCENTRATION, default=1)]
    )
    if dimension.node.op != "constant" or dimension.node.attr not in range(2, MAX_DIMENSION + 1):
        problem = f"`dimension` of `{call.name}` must be a whole constant from 2 to {MAX_DIMENSION}"
        raise context.make_error(dimension.position, problem, f"Call it as `{call.name}(dimension, concentration)`.")
    size = int(dimension.node.attr)
    if concentration.node.shape or pending.shape not in (None, (size, size)):
        raise context.make_error(
            call.position, f"`{call.name}` draws one matrix", "Give no shape, and a scalar concentration."
        )
    verify_domain(context, call.name, concentration)
    positive = context.get_builder(concentration.position).confine(concentration.node, POSITIVE)
    pending.node = draw_factor(context, call.position, size, positive, pending.name)
    return pending.node


def _lower_lkj(scope: Scope, call: syntax.Call) -> Node:
    return build_covariance(scope.context, call.position, _lower_lkj_cholesky(scope, call))


CONSTRUCTS: dict[str, Callable[[Scope, syntax.Call], Node]] = {
    "Truncated": _lower_truncated,
    "Censored": _lower_censored,
    "RightCensored": functools.partial(_lower_censored_by_indicator, True),
    "LeftCensored": functools.partial(_lower_censored_by_indicator, False),
    "ZeroInflated": _lower_zero_inflated,
    "ZeroInflatedPoisson": functools.partial(_lower_zero_inflated_family, "Poisson", 0),
    "ZeroInflatedNegativeBinomial2": functools.partial(_lower_zero_inflated_family, "NegativeBinomial2", 2),
    "Ordered": _lower_ordered,
    "LKJCholesky": _lower_lkj_cholesky,
    "LKJ": _lower_lkj,
    "ZeroSumNormal": lower_zero_sum_normal,
}
# NumPyro's longer names.
CONSTRUCTS |= {
    f"{name}Distribution": CONSTRUCTS[name] for name in ("Truncated", "RightCensored", "LeftCensored", "ZeroInflated")
}
