import io
import sys
from dataclasses import dataclass
from datetime import date
from typing import Annotated, TypedDict

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

from typedpipes import Shape, ValidationError
from typedpipes.iter import IterableWrapper


class Row(TypedDict):
    n: int


def parquet(columns, **options):
    pq.write_table(pa.table(columns), buffer := io.BytesIO(), **options)
    return buffer.getvalue()


def test_rows_of_all_groups(file):
    table = file(parquet({"n": range(3000), "m": range(3000)}, row_group_size=1100))
    assert list(table.parse_parquet()) == [{"n": n, "m": n} for n in range(3000)]
    assert list(table.parse_parquet(into=Row)) == [{"n": n} for n in range(3000)]


def test_converts_to_the_declared_types(file):
    @dataclass
    class Box:
        width: float

    @dataclass
    class Rich:
        day: date
        vector: Annotated[torch.Tensor, Shape("2"), torch.float32]
        box: Box
        counts: dict[str, int]

    counts = pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int64()))
    columns = {"Day": [date(2024, 1, 2)], "vector": [[1, 2]], "box": [{"width": 3}]}
    [row] = file(parquet(columns | {"counts": counts})).parse_parquet(into=Rich)
    assert repr(row) == repr(Rich(date(2024, 1, 2), torch.tensor([1.0, 2]), Box(3.0), {"a": 1}))


def test_reads_only_the_declared_columns(file):
    data = bytearray(parquet({"n": [1], "damaged": ["x" * 100]}))
    start = pq.read_metadata(io.BytesIO(data)).row_group(0).column(1).dictionary_page_offset
    data[start : start + 8] = b"\xff" * 8
    assert list(file(data).parse_parquet(into=Row)) == [{"n": 1}]
    with pytest.raises(OSError, match="data"):
        list(file(data).parse_parquet())


def test_a_bad_row_is_named_and_spares_the_others(file):
    table = file(parquet({"n": [1, 2, None, 4]}, row_group_size=2))
    with pytest.raises(ValidationError, match="data, row 3"):
        list(table.parse_parquet(into=Row))
    assert [row["n"] for row in table.parse_parquet(into=Row, on_error="skip")] == [1, 2, 4]


@pytest.mark.parametrize("options", [{"into": Row}, {"columns": ["n"]}])
def test_a_missing_column(file, options):
    with pytest.raises(ValueError, match=r"no column for \['n'\]; it has \['m'\]"):
        list(file(parquet({"m": [1]})).parse_parquet(**options))


def test_a_stream_that_cannot_seek():
    class Piped(io.BytesIO):
        def seekable(self):
            return False

        seek = None

    assert list(IterableWrapper([("f", Piped(parquet({"n": [1]})))]).parse_parquet()) == [{"n": 1}]


def test_a_text_stream_names_the_mode():
    with pytest.raises(TypeError, match="'b'"):
        list(IterableWrapper([("f", io.StringIO())]).parse_parquet())


def test_a_missing_extra_is_an_error_at_the_call(file, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(ImportError, match="pip install"):
        file("").parse_parquet()


def test_page_checksums_are_verified(file):
    data = parquet({"a": ["hello"]}, compression="none", write_page_checksum=True)
    with pytest.raises(OSError, match="CRC"):
        list(file(data.replace(b"hello", b"jello")).parse_parquet())


def test_no_columns_is_refused(file):
    with pytest.raises(ValueError, match="`columns`"):
        file(b"").parse_parquet(columns=[])
