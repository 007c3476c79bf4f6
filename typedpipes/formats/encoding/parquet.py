"""Records as the rows of a Parquet file."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
import torch

from typedpipes.formats.encoding.arrow_types import (
    ArrowType,
    column_type,
    has_arrow_type,
    import_arrow,
)
from typedpipes.formats.encoding.members import image_file, is_image, lossless_extension
from typedpipes.formats.encoding.values import (
    DeclaredFields,
    as_numpy,
    simplified,
    stored_fields,
    to_json,
)
from typedpipes.formats.io.extras import import_extra
from typedpipes.hints import Hint, describe

type Row = dict[str, object]

_GROUP_ROWS = 1 << 16
_GROUP_BYTES = 1 << 24


class ParquetEncoder:
    """A column for each field. All the files of one call have the same schema."""

    def __init__(self, hint: Hint) -> None:
        import_arrow()  # Fail before any data is read.
        self._declared = DeclaredFields(hint)
        self._is_json: dict[str, bool] = {}
        self._schema: Any = None

    def encode(self, element: object) -> tuple[int, tuple[int, Row]]:
        row: Row = {}
        for name, value in stored_fields(element).items():
            try:
                is_json = self._stores_json(name)
                row[name] = to_json(value).decode() if is_json else simplified(value, _for_arrow)
            except Exception as error:
                error.add_note(f"In the field {name!r}")
                raise
        size = _size_of(row)
        return size, (size, row)

    def write(self, file: IO[bytes], records: Iterable[tuple[int, Row]]) -> None:
        parquet, writer = import_extra("pyarrow.parquet", "pyarrow"), None
        with ExitStack() as stack:
            for rows in _row_groups(records):
                table = self._table(rows)
                writer = writer or stack.enter_context(
                    parquet.ParquetWriter(
                        file, table.schema, compression="zstd", write_page_checksum=True
                    )
                )
                writer.write_table(table)

    def _stores_json(self, name: str) -> bool:
        if (is_json := self._is_json.get(name)) is None:
            if not isinstance(name, str):
                raise TypeError(f"A column's name must be a string but is {describe(name)}")
            is_json = self._is_json[name] = not has_arrow_type(self._declared[name].hint)
        return is_json

    def _table(self, rows: list[Row]) -> Any:
        pa = import_arrow()
        known = list(self._declared) if self._schema is None else self._schema.names
        names = list(dict.fromkeys([*known, *(name for row in rows for name in row)]))
        if self._schema is not None and len(names) > len(known):
            raise ValueError(
                f"The rows that are written already had no field {names[len(known)]!r}. Declare "
                "all the fields, as in `.validate(Row)`"
            )
        if not names:
            raise ValueError("A Parquet file needs a column, but the records have no fields")
        table = pa.table({name: self._column(name, [r.get(name) for r in rows]) for name in names})
        self._schema = table.schema
        return table

    def _column(self, name: str, values: list[Any]) -> Any:
        pa = import_arrow()
        if self._stores_json(name):
            return pa.array(values, pa.json_())
        try:
            kind = column_type(self._declared[name].hint, values)
            return pa.array(values, kind if self._schema is None else self._settled(name, kind))
        except (pa.ArrowException, OverflowError, ValueError) as error:
            raise ValueError(
                f"Arrow can't store the field {name!r}: {error}. Convert its values with `map`, or "
                "declare all the types that it has, as in `.validate(Row)`"
            ) from None

    def _settled(self, name: str, kind: ArrowType) -> ArrowType:
        """The type that the column was written with, which must be able to hold `kind`."""
        pa, written = import_arrow(), self._schema.field(name).type
        if kind != written:
            both = [pa.schema({name: each}) for each in (written, kind)]
            if pa.unify_schemas(both, promote_options="permissive").types != [written]:
                raise ValueError(f"it was {written} and is now {kind}")
        return written


def _row_groups(records: Iterable[tuple[int, Row]]) -> Iterator[list[Row]]:
    rows: list[Row] = []
    total = 0
    for size, row in records:
        rows.append(row)
        total += size
        if total >= _GROUP_BYTES or len(rows) == _GROUP_ROWS:
            yield rows
            rows, total = [], 0
    if rows:
        yield rows


def _for_arrow(value: Any) -> object:
    if isinstance(value, float | np.generic):
        return value
    if isinstance(value, torch.Tensor | np.ndarray):
        array = as_numpy(value)
        return _nested(array.astype(array.dtype.newbyteorder("="), order="C"))
    if is_image(value):
        return {"bytes": image_file(value, lossless_extension(value)), "path": None}
    raise TypeError(
        f"Parquet has no form for {describe(value)}. Convert it with `map` first, to a record, a "
        "list, an array, bytes, text or a number"
    )


def _nested(array: np.ndarray[Any, Any]) -> object:
    """Arrow takes arrays of one dimension only, and keeps their dtype."""
    if array.ndim > 1:
        return list(array if array.ndim == 2 else map(_nested, array))
    return array if array.ndim else array[()]


def _size_of(value: Any) -> int:
    """About how many bytes a simplified value takes before compression."""
    match value:
        case str() | bytes():
            return 4 + len(value)
        case dict():
            return sum(map(_size_of, value.values()))
        case [int() | float(), *_]:
            return 4 + 8 * len(value)
        case list():
            return 4 + sum(map(_size_of, value))
    return int(getattr(value, "nbytes", 8))
