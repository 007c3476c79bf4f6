"""One Parquet file: its columns, and any run of its rows."""

import io
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from typing import IO, NamedTuple
from urllib.parse import unquote

import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]
lazy from pyarrow import dataset

# Each read of a remote file is a request, so most column chunks should take just one.
_READ_SIZE = 16 << 20
_TAIL = 1 << 16


class Span(NamedTuple):
    """Consecutive rows within one row group, numbered from the start of the file."""

    group: int
    rows: range


class ParquetFile:
    """Reads a seekable stream, fetching only the columns and row groups that are asked for."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._file = pq.ParquetFile(
            stream, pre_buffer=False, buffer_size=_READ_SIZE, page_checksum_verification=True
        )
        self.schema: pa.Schema = self._file.schema_arrow
        self._groups = [self._file.metadata.row_group(i) for i in range(self._file.num_row_groups)]
        ends = accumulate((group.num_rows for group in self._groups), initial=0)
        self._rows = [range(start, end) for start, end in pairwise(ends)]
        self.num_rows = sum(map(len, self._rows))

    def checksum(self) -> int:
        """A digest of the file's size and of its end, which indexes all of its content."""
        size = self._stream.seek(0, io.SEEK_END)
        self._stream.seek(max(size - _TAIL, 0))
        return zlib.crc32(b"%d" % size + self._stream.read(_TAIL))

    def row_size(self, names: Sequence[str]) -> int:
        """Estimate how many bytes a row of these columns takes in memory."""
        group = next((group for group in self._groups if group.num_rows), None)
        if group is None:
            return 1
        prefixes = tuple(f"{name}." for name in names)
        size = sum(
            max(column.total_uncompressed_size, 8 * column.num_values)  # It may be a dictionary.
            for column in map(group.column, range(group.num_columns))
            if f"{column.path_in_schema}.".startswith(prefixes)
        )
        return max(int(size // group.num_rows), 8)

    def spans(self, wanted: range) -> list[Span]:
        """Cut the rows `wanted` where row groups end."""
        overlaps = (range(max(r.start, wanted.start), min(r.stop, wanted.stop)) for r in self._rows)
        return [Span(group, rows) for group, rows in enumerate(overlaps) if rows]

    def read(self, spans: Iterable[Span], names: list[str], size: int) -> Iterator[pa.RecordBatch]:
        """Yield the rows of `spans` in order, up to `size` at a time."""
        # Setting up a reader costs as much as a small row group, so whole ones share a reader.
        for _, run in groupby(spans, lambda span: span.rows == self._rows[span.group] or span):
            together = list(run)
            skip = together[0].rows.start - self._rows[together[0].group].start
            left = sum(len(span.rows) for span in together)
            groups = [span.group for span in together]
            # Arrow's threads would compete with the loader's workers, and can hang after a fork.
            for batch in self._file.iter_batches(size, groups, names, use_threads=False):
                first = min(skip, batch.num_rows)
                count = min(left, batch.num_rows - first)
                skip, left = skip - first, left - count
                if count:
                    yield batch.slice(first, count)
                if not left:
                    break
            if left:
                raise OSError(f"The file is damaged: it has {left:,} rows fewer than it declares")


def partition_values(path: str) -> dict[str, str | None]:
    """The text of each `key=value` folder in `path`, where Hive, Spark and Arrow keep a column.

    >>> partition_values("data/city=New%20York/n=__HIVE_DEFAULT_PARTITION__/a=b.parquet")
    {'city': 'New York', 'n': None}
    """
    folders = re.split(r"[/\\]", path.partition("?")[0] if "://" in path else path)[:-1]
    last = {folder.partition("=")[0]: folder for folder in folders if "=" in folder[1:]}
    if not last:
        return {}
    schema = pa.schema([(unquote(key), pa.string()) for key in last])
    parsed = dataset.partitioning(schema, flavor="hive").parse("/".join([*last.values(), ""]))
    return dict.fromkeys(schema.names) | dict(dataset.get_partition_keys(parsed))
