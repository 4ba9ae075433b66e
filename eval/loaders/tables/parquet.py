"""Reads Parquet, with the images that it holds."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from backends.limits import MAX_IMAGE_BYTES, MAX_TABLE_BYTES, check_size
from eval.loaders.tables.embedded import ImageStore
from eval.loaders.tables.table import check_rows

MAX_PARQUET_BYTES = 20 * 2**30
"""With its images, which are read a few rows at a time."""
_BATCH_BYTES = 32 * 2**20


def parquet_rows(file: Path) -> Iterator[dict[str, Any]]:
    """Each row, with the path of a file in place of an embedded image.

    A value that repeats is stored once, so a small file can stand for gigabytes: what is read is counted.
    """
    from pyarrow import parquet

    with parquet.ParquetFile(file) as source:
        check_rows(source.metadata.num_rows, source.metadata.num_columns)
        sizes = [source.metadata.row_group(index).total_byte_size for index in range(source.num_row_groups)]
        check_size(sum(sizes), f"Unpacked, {file}", MAX_PARQUET_BYTES)
        check_size(max(sizes, default=0), f"Unpacked, a row group of {file}", MAX_IMAGE_BYTES)
        values = _Values()
        # No value is larger than its row group.
        for batch in source.iter_batches(min(max(_BATCH_BYTES // max([*sizes, 1]), 8), 1024), use_threads=False):
            for row in batch.to_pylist():
                yield {name: values.plain(value) for name, value in row.items()}
                check_size(values.characters, f"Unpacked, the text in {file}", MAX_TABLE_BYTES)


class _Values:
    def __init__(self) -> None:
        self.characters = 0
        self._store = ImageStore()

    def plain(self, value: Any) -> Any:
        self.characters += len(value) if isinstance(value, str) else 1
        if isinstance(value, bytes):
            return self._store.keep(value)
        if isinstance(value, list) and value and isinstance(value[0], tuple):  # A Parquet map.
            value = dict(value)
        if isinstance(value, list):
            return [self.plain(item) for item in value]
        if isinstance(value, dict):
            if "bytes" in value and value.keys() <= {"bytes", "path"}:  # An image, as the datasets library writes it.
                return self.plain(value["bytes"] or value.get("path"))
            return {key: self.plain(item) for key, item in value.items()}
        return value
