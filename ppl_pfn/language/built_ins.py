"""The functions that a program can call by name, as the nodes that they make."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from ppl_pfn.language.builder import Builder
from ppl_pfn.language.correlations import build_diagonal, scale_rows
from ppl_pfn.language.functions import NAMED, VECTOR
from ppl_pfn.language.graph import Node
from ppl_pfn.language.levels import reduce_to_extreme
from ppl_pfn.language.splines import build_bspline


class BuiltIn(NamedTuple):
    parameters: tuple[str, ...]
    build: Callable[..., Node]  # (builder, *arguments)


def _define_elementwise(name: str) -> BuiltIn:
    parameters = ("x",) if NAMED[name].arity == 1 else ("a", "b")
    return BuiltIn(parameters, lambda builder, *arguments: builder.apply(name, *arguments))


def _define_on_vector(name: str) -> BuiltIn:
    return BuiltIn(("vector",), lambda builder, vector: builder.apply_to_vector(name, vector))


def _lower_mean(builder: Builder, vector: Node) -> Node:
    size = builder.get_vector_size("mean", vector)
    return builder.apply("/", builder.apply_to_vector("sum", vector), size)


def _clip(builder: Builder, x: Node, low: Node, high: Node) -> Node:
    return builder.apply("min", builder.apply("max", x, low), high)


BUILT_INS: dict[str, BuiltIn] = {
    **{name: _define_elementwise(name) for name in NAMED},
    **{name: _define_on_vector(name) for name in VECTOR},
    "mean": BuiltIn(("vector",), _lower_mean),
    **{name: BuiltIn(("vector",), functools.partial(reduce_to_extreme, name)) for name in ("argmax", "argmin")},
    "dot": BuiltIn(("a", "b"), Builder.matmul),
    "diag": BuiltIn(("vector",), build_diagonal),
    "diag_pre_multiply": BuiltIn(("scales", "matrix"), scale_rows),
    "bspline": BuiltIn(("x", "low", "high", "K"), build_bspline),
    "relu": BuiltIn(("x",), lambda builder, x: builder.apply("max", x, 0.0)),
    "clip": BuiltIn(("x", "low", "high"), _clip),
}

# What other languages call the same thing, where the spelling would not lead there.
OTHER_NAMES = {
    "expit": "sigmoid",
    "inv_logit": "sigmoid",
    "invlogit": "sigmoid",
    "logistic": "sigmoid",
    "ln": "log",
    "Phi": "normal_cdf",
    "arcsin": "asin",
    "arccos": "acos",
    "arctan": "atan",
    "arctan2": "atan2",
    "arcsinh": "asinh",
    "gammaln": "lgamma",
    "maximum": "max",
    "minimum": "min",
    "bs": "bspline",
    "range": "arange",
    "sum_to_zero_vector": "ZeroSumNormal",
    "N": "Normal",
    "Gaussian": "Normal",
    "MvNormal": "MultivariateNormal",
    "LKJCorr": "LKJ",
    "lkj_corr_cholesky": "LKJCholesky",
    "diag_matrix": "diag",
    "GaussianProcess": "GP",
}

# For each function that may stand on the left of `~`: the variable, from the value that is drawn.
INVERSES: dict[str, Callable[[Builder, Node], Node]] = {
    "log": lambda builder, drawn: builder.apply("exp", drawn),
    "log10": lambda builder, drawn: builder.apply("exp", builder.apply("*", math.log(10), drawn)),
    "log1p": lambda builder, drawn: builder.apply("-", builder.apply("exp", drawn), 1),
    "logit": lambda builder, drawn: builder.apply("sigmoid", drawn),
    "sqrt": lambda builder, drawn: builder.apply("**", drawn, 2),
}
