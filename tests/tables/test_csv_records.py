"""CSV with `into`."""

import enum
import math
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, NotRequired
from uuid import UUID

import pytest
import torch
from annotated_types import Ge
from hypothesis import given
from hypothesis import strategies as st
from typing_extensions import TypedDict

from typedpipes import DataLoader2, Shape, ValidationError
from typedpipes.iter import FileLister


class Item(TypedDict):
    item_id: int
    name: str


class Colour(enum.Enum):
    RED = "r"
    GREEN = 2


ITEMS = [{"item_id": 1, "name": "a, b"}, {"item_id": 2, "name": "c"}]


@pytest.fixture(scope="session")
def column(file):
    def read(hint, *cells, **options):
        row = TypedDict("Row", {"x": hint} | {"n": int})
        content = "n;x\n" + "".join(f"0;{cell}\n" for cell in cells)
        return [record["x"] for record in file(content).parse_csv_as_dict(into=row, **options)]

    return read


@pytest.mark.usefixtures("any_chunk_size")
@pytest.mark.parametrize(
    "content",
    [
        'item_id,name\n1,"a, b"\n2,c\n',
        "\ufeffitem_id;name\r\n1;a, b\r\n2;c",
        "name\titem_id\ra, b\t1\rc\t2\r",
        '"item_id"|"name"\n"1"|"a, b"\n"2"|"c"\n',
        'Item ID , NAME \n1, "a, b"\n2, c\n',
        'The "name, and more\n\nExported,2024\nitem_id,name\n1,"a, b"\n2,c\n',
        "sep=;\nName;;\nItem-Id;Name;\n1;a, b;\n;;\n  \n\n2;c\n;;\n",
        'x,x,"Item\nID",name\n,,1,"a, b"\n,,2,c\n',
    ],
)
def test_a_file_as_people_save_it_gives_the_same_records(file, content):
    assert list(file(content).parse_csv_as_dict(into=Item)) == ITEMS


@pytest.mark.parametrize(
    ("hint", "cell", "expected"),
    [
        (int, " +007 ", 7),
        (int, "12.0", 12),
        (int, "1e3", 1000),
        (int, "9007199254740993.0", 9007199254740993),
        (int, "1,234,567", 1234567),
        (int, "1\u00a0234", 1234),
        (float, "3", 3.0),
        (float, ".5", 0.5),
        (float, "0.234", 0.234),
        (float, "0,125", 0.125),
        (float, "1,234.5", 1234.5),
        (float, "\u22121.234,5", -1234.5),
        (float, "\uff11\uff0e\uff15", 1.5),
        (float, "-Infinity", -math.inf),
        (Decimal, "1.10", Decimal("1.10")),
        (bool, "FALSE", False),
        (bool, " Yes", True),
        (date, "2024-01-02", date(2024, 1, 2)),
        (date, "20240102", date(2024, 1, 2)),
        (date, "2024/1/2", date(2024, 1, 2)),
        (date, "31.01.2024", date(2024, 1, 31)),
        (date, "1/31/2024", date(2024, 1, 31)),
        (date, "02/02/2024", date(2024, 2, 2)),
        (date, "2-JAN-2024", date(2024, 1, 2)),
        (date, "January 2, 2024", date(2024, 1, 2)),
        (date, "2024-01-02 00:00:00", date(2024, 1, 2)),
        (datetime, "2024-01-02T03:04Z", datetime(2024, 1, 2, 3, 4, tzinfo=UTC)),
        (datetime, "1/31/2024 12:04 AM", datetime(2024, 1, 31, 0, 4)),
        (datetime, "31 Jan 2024 3:04:05 pm", datetime(2024, 1, 31, 15, 4, 5)),
        (time, "03:04:05", time(3, 4, 5)),
        (Colour, "r", Colour.RED),
        (Colour, "2", Colour.GREEN),
        (Colour, "green", Colour.GREEN),
        (Literal["a", "A", 3], "A", "A"),
        (Literal["a", 3], "3", 3),
        (Literal["a", None], "", None),
        (str, " null ", " null "),
        (str, "", ""),
        (Any, "1", "1"),
        (str | None, "", None),
        (int | None, " ", None),
        (str | float | int, "1", 1),
        (str | float | int, "1.5", 1.5),
        (str | float | int, "x", "x"),
        (UUID, "0" * 32, UUID(int=0)),
        (list[int], "[1, 2]", [1, 2]),
        (list[str], "['a', 'b, c']", ["a", "b, c"]),
        (list[str], "['a' 'b']", ["a", "b"]),
        (list[list[float]], "[[ 1.  -2.5] [ 3.   4. ]]", [[1.0, -2.5], [3.0, 4.0]]),
        (dict[int, bool | None], "{1: True, 2: None}", {1: True, 2: None}),
        (tuple[int, str], "(1, 'a')", (1, "a")),
    ],
)
def test_cells(column, hint, cell, expected):
    assert repr(column(hint, cell)) == repr([expected])


@pytest.mark.parametrize(
    ("hint", "cell", "message"),
    [
        (int, "1.5", "not a whole number"),
        (int, "nan", "missing value"),
        (int, "1_000", "not a number"),
        (int, "true", "not a number"),
        (int, "1,2", "not a whole number"),
        (int, "1e999999999", "not a number"),
        (int, "1.000", "ambiguous: pass decimal="),
        (int, "", r"empty cell.*\| None"),
        (float, "1,234", "ambiguous: pass decimal="),
        (float, "1e400", "too large"),
        (float, "12 kg", "unit"),
        (float, "(12.5)", "leading minus"),
        (float | None, "NA", r"null_values=\['NA'\]"),
        (bool, "2", "not one of"),
        (Literal["ab", "AB"], "Ab", "not one of"),
        (date, "01/02/2024", "ambiguous: pass date_format='%d/%m/%Y' or"),
        (date, "31/01/24", "ambiguous"),
        (date, "2024-02-30", "range"),
        (date, "2024-01-02 03:04", "time of day"),
        (date, "45293", "serial"),
        (datetime, "1701011200000", "a number"),
        (Annotated[int, Ge(0)], "-1", "constraints"),
        (list[int], "[1, 2.5]", "2.5"),
        (list[int], "[1 2 ... 9]", "neither JSON nor"),
        (list[str], "['a' 'b', 'c']", "neither JSON nor"),
        (list[int], "[len('a')]", "neither JSON nor"),
        (float, "9007199254740993", "can't hold all its digits"),
        (float, "1.500", "ambiguous: pass decimal="),
    ],
)
def test_bad_cells(column, hint, cell, message):
    with pytest.raises(ValidationError, match=message) as caught:
        column(hint, cell)
    assert caught.value.path == ("x",)
    assert f"{cell!r} in column 2" in str(caught.value)
    assert "data, line 2" in str(caught.value)


def test_options_settle_ambiguous_cells(column):
    assert column(float, "1,234", "1.234", decimal=",") == [1.234, 1234.0]
    assert column(float, "1,234", "1.234", decimal=".") == [1234.0, 1.234]
    assert column(int | None, "NA", "", "1", null_values=["NA"]) == [None, None, 1]
    days = column(datetime, "01/02/2024", "01/02/2024 10:00", date_format="%d/%m/%Y")
    assert days == [datetime(2024, 2, 1), datetime(2024, 2, 1, 10)]
    with pytest.raises(ValidationError, match="with date_format="):
        column(date, "01/31/2024", date_format="%d/%m/%Y")


@pytest.mark.usefixtures("any_chunk_size")
def test_a_column_has_one_decimal_mark(column):
    assert column(float, "1,234", "12,5", "1.234,5") == [1.234, 12.5, 1234.5]
    for cells in (["1.234", "12,5"], ["12,5", "1.5"], ["1.5"] * 200 + ["12,5"]):
        with pytest.raises(ValidationError, match="decimal="):
            column(float, *cells)


@given(st.lists(st.none() | st.floats(allow_nan=False), min_size=1), st.lists(st.integers()))
def test_numbers_come_back_exactly(column, floats, ints):
    assert column(float | None, *("" if x is None else x for x in floats)) == floats
    assert column(int, *ints) == ints


def test_one_bad_cell_among_many_is_skipped_alone(column):
    cells = [*range(5000), "x", *range(5000, 9000)]
    errors = []
    assert column(int, *cells, on_error=errors.append) == list(range(9000))
    assert ["line 5002" in str(error) for error in errors] == [True]


def test_other_kinds_of_record(file):
    class Pair(NamedTuple):
        a: int
        c: int = 9
        b: int = 0

    @dataclass(kw_only=True)
    class Sum:
        a: int
        b: int
        total: int = field(init=False)

        def __post_init__(self):
            self.total = self.a + self.b

    class Partial(TypedDict):
        a: int
        c: NotRequired[int]

    table = file("b,a\n2,1\n")
    assert list(table.parse_csv_as_dict(into=Pair)) == [Pair(1, 9, 2)]
    assert [each.total for each in table.parse_csv_as_dict(into=Sum)] == [3]
    assert list(table.parse_csv_as_dict(into=Partial, return_path=True)) == [("data", {"a": 1})]


def test_sizes_are_shared_between_columns(file):
    vector = Annotated[torch.Tensor, Shape("n")]
    rows = file("a;b\n[1];[2]\n[1];[2, 3]\n")
    with pytest.raises(ValidationError, match="line 3"):
        list(rows.parse_csv_as_dict(into=TypedDict("Row", {"a": vector, "b": vector})))


def test_a_row_of_nones_is_a_record_where_the_type_allows_it(file):
    row = TypedDict("Row", {"a": int | None, "b": str | None})  # noqa: UP013
    assert list(file("a,b\n,\n\n").parse_csv_as_dict(into=row)) == [{"a": None, "b": None}]


def test_an_exact_name_wins_over_a_loose_one(file):
    rows = file("Name,name,item_id\nx,y,1\n").parse_csv_as_dict(into=Item)
    assert list(rows) == [{"item_id": 1, "name": "y"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id;name\n1;a\n", r"no column for \['item_id'\]; it has \['id', 'name'\]"),
        ("1,a\n2,b\n", "fieldnames="),
        ("item_id,Name,NAME\n", "repeats the name 'name', in columns 2 and 3"),
        ("item_id,name\n".encode("utf-16"), "encoding="),
    ],
)
def test_bad_headers(file, content, message):
    with pytest.raises(ValueError, match=f"(?s){message}.*line 1"):
        list(file(content).parse_csv_as_dict(into=Item))


def test_a_value_is_not_taken_for_the_header(file):
    class Row(TypedDict):
        label: str

    with pytest.raises(ValueError, match="no column"):
        list(file("id,word\n1,cat\n2,label\n3,dog\n").parse_csv_as_dict(into=Row))


def test_a_closed_typeddict_refuses_other_columns(file):
    class Closed(TypedDict, closed=True):
        a: int

    with pytest.raises(ValueError, match=r"closed.*\['b'\]"):
        list(file("a,b\n1,2\n").parse_csv_as_dict(into=Closed))


def test_each_row_arrives_once_from_workers(tmp_path):
    for part in range(3):
        (tmp_path / f"{part}.csv").write_text(f"item_id,name\n{part},a\n{part + 3},b\n")
    rows = FileLister(tmp_path).open_files().parse_csv_as_dict(into=Item)
    loader = DataLoader2(rows, batch_size=None, num_workers=2)
    assert sorted(row["item_id"] for row in loader) == list(range(6))


@pytest.mark.usefixtures("any_chunk_size")
def test_a_point_is_ambiguous_in_a_file_with_decimal_commas(file):
    row = TypedDict("Row", {"sales": float} | {})
    sales = file("sales;price\n1.234;3\n2.500;2,5\n")
    with pytest.raises(ValidationError, match="ambiguous: pass decimal="):
        list(sales.parse_csv_as_dict(into=row))
    assert [each["sales"] for each in sales.parse_csv_as_dict(into=row, decimal=",")] == [
        1234,
        2500,
    ]
    plain = file("sales;price\n1.5;2,5\n1.234;3\n").parse_csv_as_dict(into=row)
    assert [each["sales"] for each in plain] == [1.5, 1.234]


@pytest.mark.parametrize(
    "above", ["word,n\ncat,1\n", "word,n\n", ",word\n0,cat\n", "word,n,\ncat,1\n\n", "a,b\nc,d\n"]
)
def test_a_row_that_spells_more_fields_than_the_header_drops_nothing(file, above):
    class Row(TypedDict):
        word: str
        label: NotRequired[str]

    table, count = file(above + "word,label\ndog,2\n"), above.count("\n")
    with pytest.raises(ValueError, match=f"(?s)skip_lines={count}.*line {count + 1}"):
        list(table.parse_csv_as_dict(into=Row))
    rows = table.parse_csv_as_dict(into=Row, skip_lines=count)
    assert list(rows) == [{"word": "dog", "label": "2"}]


@pytest.mark.parametrize("delimiter", [";", "\t", ","])
@pytest.mark.parametrize("text", ["1.500", "1,500"])
def test_no_two_files_read_one_number_differently(file, delimiter, text):
    row, readings = TypedDict("Row", {"x": float} | {}), set()
    for neighbour in ["12,5", "12.5", "1.234,5", "1,234.5", "1.234.567", "1,234,567", "7"]:
        content = f'x{delimiter}n\n"{neighbour}"{delimiter}0\n"{text}"{delimiter}0\n'
        rows = list(file(content).parse_csv_as_dict(into=row, on_error=lambda error: None))
        readings |= {each["x"] for each in rows[1:]}
    assert readings == {1.5}
