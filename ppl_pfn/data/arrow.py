"""Reads Parquet and Feather, through the `files` extra."""

import importlib
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from ppl_pfn.data.cells import Table, verify_row_count
from ppl_pfn.data.frames import read_frame
from ppl_pfn.errors import DataError
from ppl_pfn.utils.extras import needs_extra
from ppl_pfn.utils.text import verify_file_size


def read_parquet(content: bytes, origin: str) -> Table:
    with _import_reader("parquet", origin, "the file as Parquet") as parquet:
        file = parquet.ParquetFile(io.BytesIO(content))
        verify_row_count(file.metadata.num_rows, origin)
        return _convert_frame(file.read(use_threads=False), origin)


def read_feather(content: bytes, origin: str) -> Table:
    with _import_reader("ipc", origin, "the file as Feather") as ipc:
        return _convert_frame(ipc.open_file(content).read_all(), origin)


def read_parquet_directory(directory: Path, origin: str) -> Table:
    """Read the part files in the order of their paths. A subdirectory `name=value` gives a column."""
    with _import_reader("dataset", origin, "the directory as Parquet") as dataset:
        import pyarrow

        discovered = dataset.dataset(directory, format="parquet", partitioning="hive")
        if not discovered.files:
            raise DataError(f"{origin}: the directory has no Parquet files.")
        verify_file_size(sum(Path(path).stat().st_size for path in discovered.files), origin)
        verify_row_count(discovered.count_rows(), origin)
        # By default Arrow takes the columns and types of the first part, and reads the partition `01` as the number 1.
        schemas = [fragment.physical_schema for fragment in discovered.get_fragments()]
        schema = pyarrow.unify_schemas(schemas, promote_options="permissive")
        keys = pyarrow.schema((name, pyarrow.string()) for name in discovered.schema.names if name not in schema.names)
        partitioning = dataset.partitioning(keys, flavor="hive")
        parts = dataset.dataset(directory, pyarrow.unify_schemas([schema, keys]), "parquet", partitioning=partitioning)
        return _convert_frame(parts.to_table(), origin)


@contextmanager
def _import_reader(module_name: str, origin: str, description: str) -> Iterator[Any]:
    with needs_extra("files", f"{origin}: reading {description}"):
        arrow, module = importlib.import_module("pyarrow"), importlib.import_module(f"pyarrow.{module_name}")
    try:
        yield module
    except (arrow.ArrowException, OSError) as cause:
        raise DataError(f"{origin}: cannot read {description}: {cause}") from None


def _convert_frame(frame: Any, origin: str) -> Table:
    return replace(read_frame(frame, origin), frame_kind=None)
