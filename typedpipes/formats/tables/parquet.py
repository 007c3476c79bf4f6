"""Parquet files as dicts or typed records."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import IO, Any

from typedpipes.formats.io.chunks import chunks_of
from typedpipes.formats.io.extras import import_extra
from typedpipes.formats.io.spooling import spool
from typedpipes.formats.io.streams import is_seekable
from typedpipes.formats.json.conversion import Misfit, Planner, convert_at, unchanged
from typedpipes.formats.tables.csv_header import find_columns
from typedpipes.formats.tables.records import Schema, dict_maker
from typedpipes.formats.text.blocks import Block, Blocks, convert_blocks
from typedpipes.formats.text.lines import is_text

type _Row = tuple[object, ...]

_BATCH_ROWS = 1024
_READ_SIZE = 1 << 20


def import_parquet() -> Any:
    """Return `pyarrow.parquet`, or raise an error that says how to install it."""
    return import_extra("pyarrow.parquet", "pyarrow")


def read_parquet(
    stream: IO[Any], schema: Schema | None, columns: Sequence[str] | None = None
) -> Blocks[object]:
    """Yield the rows as records of `schema`, or without one as dicts of `columns` or of all."""
    if is_text(stream):
        raise TypeError(
            "Parquet is a binary format, but the file is open as text; open it with 'b'"
        )
    with ExitStack() as stack:
        if not is_seekable(stream):  # The index is at the end of the file.
            stream = stack.enter_context(spool(chunks_of(stream), "a Parquet file"))
        file = import_parquet().ParquetFile(
            stream, pre_buffer=False, buffer_size=_READ_SIZE, page_checksum_verification=True
        )
        names: list[str] = file.schema_arrow.names
        wanted = dict.fromkeys(schema.hints if schema else names if columns is None else columns)
        indices = find_columns(names, wanted, schema.required if schema else wanted)
        rows = _rows(file, [names[index] for index in indices.values()])
        convert: Callable[[Sequence[_Row]], Sequence[object]] = dict_maker(list(indices))
        if schema:
            schema.refuse_extra(name for i, name in enumerate(names) if i not in indices.values())
            convert = _converter(schema, list(indices))
        yield from convert_blocks(rows, convert, lambda row: convert([row]))


def _rows(file: Any, names: list[str]) -> Blocks[_Row]:
    read = 0
    for group in range(file.num_row_groups):
        # Arrow's threads would compete with the loader's workers, and can hang after a fork.
        for batch in file.iter_batches(_BATCH_ROWS, [group], names, use_threads=False):
            rows = list(zip(*(_values(batch.column(name)) for name in names), strict=True))
            yield Block(range(read + 1, read + 1 + len(rows)), rows)
            read += batch.num_rows


def _values(column: Any) -> list[object]:
    options = {"maps_as_pydicts": "strict"} if "map<" in str(column.type) else {}
    values: list[object] = column.to_pylist(**options)
    return values


def _converter(schema: Schema, names: list[str]) -> Callable[[Sequence[_Row]], list[object]]:
    plans = [Planner().plan(schema.hints[name]) for name in names]
    make_records = schema.record_maker(names)

    def convert(rows: Sequence[_Row]) -> list[object]:
        try:
            columns = [
                values if plan is unchanged else [convert_at(name, plan, v) for v in values]
                for name, plan, values in zip(names, plans, zip(*rows, strict=True), strict=True)
            ]
        except Misfit as misfit:
            raise misfit.error_for(schema.into) from None
        return make_records(columns)

    return convert
