"""Turns scikit-learn's X and y into the columns and the classes of a program."""

import contextlib
import math
import warnings

import numpy as np

from ppl_pfn.data.names import count_named
from ppl_pfn.errors import OptionError
from ppl_pfn.language.builder import get_draw_family
from ppl_pfn.language.distributions.discrete import OrderedLogistic
from ppl_pfn.language.program import Program
from ppl_pfn.language.source import format_names
from ppl_pfn.numerics.arrays import Array


def binds_by_name(program: Program, names: list[str]) -> bool:
    """Position is safe for named columns only where a single vector takes them all."""
    one_vector = [bool(node.shape) for node in program.inputs.values()] == [True]
    return not one_vector or bool(count_named(names, program.inputs))


def bind_by_position(program: Program, matrix: Array) -> dict[str, Array]:
    """The columns of (row, feature) go to the inputs in the order in which the program returns them."""
    shapes = {name: tuple(map(int, node.shape)) for name, node in program.inputs.items()}
    ends = np.cumsum([0, *map(math.prod, shapes.values())])
    if matrix.shape[1] != ends[-1]:
        raise OptionError(
            f"X has {matrix.shape[1]} feature(s), but {program.source.name} takes {ends[-1]}, "
            f"for {format_names(shapes) or 'no inputs'}."
        )
    parts = np.split(matrix, ends[1:-1], axis=1)
    return {name: part.reshape(len(matrix), *shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}


def name_classes(program: Program, y: Array) -> Array:
    """What `y` calls each of the program's classes, in the program's order. It need not hold them all."""
    support, target, seen = program.target.support, program.target_name, np.unique(y)
    if not (support.integer and support.finite):
        raise OptionError(f"`{target}` of {program.source.name} is not a class. Use ProgramRegressor.")
    if target in program.labels:
        return _name_labelled_classes(program, y)
    class_numbers = np.arange(int(support.low), int(support.high) + 1)
    if (
        y.dtype.kind in "biuf"
        and np.isin(seen, class_numbers).all()
        and (class_numbers.astype(y.dtype) == class_numbers).all()
    ):
        return class_numbers.astype(y.dtype)
    if y.dtype.kind not in "iuf" and isinstance(get_draw_family(program.target), OrderedLogistic):
        raise OptionError(f"the classes of `{target}` are ordered, and text has no such order. Give it `labels=`.")
    if len(seen) != len(class_numbers):
        raise OptionError(
            f"y has {len(seen)} class(es), but `{target}` has {len(class_numbers)}. "
            f"Number them from {class_numbers[0]} to {class_numbers[-1]}, or name them with `labels=` in the program."
        )
    return seen


def _name_labelled_classes(program: Program, y: Array) -> Array:
    """`y` holds the labels or, as meta-estimators pass them, their indices in sorted order."""
    labels = program.labels[program.target_name]
    names = np.array(labels.names)
    if y.dtype.kind not in "iuf":
        return names == "True" if y.dtype.kind == "b" else names
    with contextlib.suppress(ValueError):
        names = names.astype(np.float64)
        if np.isin(y, names).all() and (names.astype(y.dtype) == names).all():
            return names.astype(y.dtype)
    codes = names.argsort().argsort()
    # Without the highest code, the encoder may not have seen every label, and the codes would be shifted.
    if not np.isin(y, codes).all() or y.max() != codes.max():
        raise OptionError(
            f"y holds numbers, but the labels of `{program.target_name}` are {format_names(labels.names)}. Give the "
            f"labels, or their indices from 0 to {codes.max()} in sorted order, which must include {codes.max()}."
        )
    if labels.ordered and (np.diff(codes) < 0).any():
        sorted_labels = format_names(labels.names[index] for index in codes.argsort())
        warnings.warn(f"y is read as indices into the sorted labels, {sorted_labels}, not as ranks.", stacklevel=4)
    return codes.astype(y.dtype)
