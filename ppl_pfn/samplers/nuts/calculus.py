"""Where JAX's own derivatives would be NaN, or do not exist."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from ppl_pfn.numerics.arrays import Array

Tensor = Any  # a JAX array or tracer; a value that no latent moves stays a NumPy array

RELATIVE_STEP = 1e-5


def is_fixed(value: Tensor) -> bool:
    return not isinstance(value, jax.Array)


@jax.custom_vjp
def _without_nan_slope(value: Tensor) -> Tensor:
    return value


_without_nan_slope.defvjp(lambda value: (value, None), lambda _, slope: (jnp.where(jnp.isnan(slope), 0.0, slope),))


def mask_nan_gradient(value: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The value, with a derivative of zero where it would be NaN: that is 0 * inf, from a branch that was not taken.

    It is broadcast with `shape` first, or one such row would make the sum over all of them NaN.
    """
    if is_fixed(value):
        return value
    return _without_nan_slope(jnp.broadcast_to(value, np.broadcast_shapes(value.shape, shape)))


def add_finite_differences(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A function that works element by element, with central differences for its derivatives."""
    wrapped: Any = jax.custom_jvp(function)

    def with_tangent(args: tuple[Tensor, ...], tangents: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        value = wrapped(*args)
        total = jnp.zeros_like(value)
        for position, (arg, tangent) in enumerate(zip(args, tangents, strict=True)):
            if not isinstance(tangent, SymbolicZero):
                step = RELATIVE_STEP * jnp.where(arg == 0, 1.0, jnp.abs(arg))
                above, below = (wrapped(*args[:position], arg + s, *args[position + 1 :]) for s in (step, -step))
                total += (above - below) / (2 * step) * tangent
        return value, total

    wrapped.defjvp(with_tangent, symbolic_zeros=True)
    return wrapped


def call_on_host(function: Callable[..., Array], *args: Tensor) -> Tensor:
    """Calls a NumPy function that works element by element, from compiled code.

    The numbers are passed as pairs of 32-bit words, as the thread that runs the call may not have float64 switched on.
    """
    shape = np.broadcast_shapes(*map(np.shape, args))
    words = [jax.lax.bitcast_convert_type(jnp.asarray(arg, float), jnp.uint32) for arg in args]
    result = np.empty((*shape, 2), np.uint32)  # only its shape and type are read
    call = functools.partial(_call_on_words, function, shape)
    return jax.lax.bitcast_convert_type(jax.pure_callback(call, result, *words, vmap_method="sequential"), float)


def _call_on_words(function: Callable[..., Array], shape: tuple[int, ...], *words: Tensor) -> Array:
    with np.errstate(all="ignore"):
        result = function(*(np.ascontiguousarray(item).view(np.float64)[..., 0] for item in words))
    return np.ascontiguousarray(np.broadcast_to(result, shape)[..., None], np.float64).view(np.uint32)
