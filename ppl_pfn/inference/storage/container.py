"""A fit file as a container: a JSON document and named arrays, with a version and a checksum."""

import hashlib
import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from ppl_pfn.errors import FitFileError
from ppl_pfn.numerics.arrays import Array
from ppl_pfn.utils.atomic import write_atomically

FORMAT_VERSION = 1
METADATA_KEY, CHECKSUM_KEY = "ppl-pfn fit", "sha256"

type Document = dict[str, Any]


def write_container(path: str | PathLike[str], document: Document, arrays: Mapping[str, Array]) -> None:
    text = json.dumps({"version": FORMAT_VERSION, **document}, allow_nan=False)
    tensors = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    tensors[CHECKSUM_KEY] = _compute_checksum(text, tensors)
    write_atomically(path, safetensors.numpy.save(tensors, {METADATA_KEY: text}))


def read_container(path: str | PathLike[str]) -> tuple[Document, dict[str, Array]]:
    try:
        Path(path).open("rb").close()  # safetensors reports no errno
        with safetensors.safe_open(path, "numpy") as file:
            text = (file.metadata() or {})[METADATA_KEY]
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        checksum, document = arrays.pop(CHECKSUM_KEY), json.loads(text)
        is_newer = document["version"] > FORMAT_VERSION
    except OSError as cause:
        raise FitFileError(f"{path}: cannot read the file: {cause.strerror or cause}.") from None
    except safetensors.SafetensorError, LookupError, TypeError, ValueError, RecursionError:
        raise FitFileError(f"{path} is not a saved fit, or is damaged.") from None
    if is_newer:
        raise FitFileError(
            f"{path} has format version {document['version']}, and this ppl-pfn reads {FORMAT_VERSION}. Upgrade it."
        )
    if not np.array_equal(checksum, _compute_checksum(text, arrays)):
        raise FitFileError(f"{path} is damaged: its checksum does not match its contents.")
    return document, arrays


def _compute_checksum(text: str, arrays: Mapping[str, Array]) -> Array:
    digest = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"\n{name} {array.dtype.name} {','.join(map(str, array.shape))}\n".encode())
        digest.update(array.ravel())
    return np.frombuffer(digest.digest(), dtype=np.uint8)
