"""The rows of a fit file."""

import numpy as np

from ppl_pfn.data.columns import get_shape
from ppl_pfn.data.labels import build_label_array
from ppl_pfn.data.rows import Notation, Rows
from ppl_pfn.inference.storage.container import Document
from ppl_pfn.language.program import Program
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.results import FRAME_KINDS


def encode_rows(rows: Rows, arrays: dict[str, Array]) -> Document:
    """Adds the columns to `arrays`."""
    labels = {}
    for name, values in rows.inputs.items():
        if values.dtype.kind != "f":
            levels, values = np.unique(values, return_inverse=True)
            labels[name] = levels.tolist()
        arrays[f"rows/inputs/{name}"] = np.moveaxis(values, -1, 0)
    arrays |= {"rows/target": rows.target, "rows/numbers": rows.numbers.astype(np.int64)}
    notation = rows.notation and {
        "separator": rows.notation.separator,
        "decimal_mark": rows.notation.decimal_mark,
        "is_decimal_mark_assumed": rows.notation.is_decimal_mark_assumed,
        "date_order": rows.notation.date_order,
        "percentage_variables": sorted(rows.notation.percentage_variables),
    }
    return {
        "origin": rows.origin,
        "unit": rows.unit,
        "frame_kind": rows.frame_kind,
        "inputs": [*rows.inputs],
        "labels": labels,
        "notation": notation,
    }


def decode_rows(program: Program, record: Document, arrays: dict[str, Array]) -> Rows:
    """Raises a ValueError if the columns are not those of `program`."""
    target, numbers, inputs = arrays["rows/target"].astype(float), arrays["rows/numbers"], {}
    if {*record["inputs"]} != {*program.inputs} or target.ndim != 1 or numbers.shape != target.shape:
        raise ValueError("the rows lack the program's columns")
    for name in record["inputs"]:
        node, values = program.inputs[name], np.moveaxis(arrays[f"rows/inputs/{name}"], 0, -1)
        if values.shape != (*get_shape(node), len(target)):
            raise ValueError(f"the input {name!r} has the shape {values.shape}")
        if node.op == "category":
            inputs[name] = build_label_array([str(record["labels"][name][code]) for code in values.tolist()])
        else:
            inputs[name] = np.ascontiguousarray(values, dtype=float)
    if record["frame_kind"] not in (None, *FRAME_KINDS):  # it names a module to import
        raise ValueError(f"the frame kind is {record['frame_kind']!r}")
    stored = record["notation"]
    notation = stored and Notation(
        stored["separator"],
        stored["decimal_mark"],
        stored["is_decimal_mark_assumed"],
        stored["date_order"],
        frozenset(stored["percentage_variables"]),
    )
    return Rows(inputs, target, numbers, str(record["origin"]), str(record["unit"]), record["frame_kind"], notation)
