"""CSV without `into`."""

import csv
import io
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from typedpipes.formats.tables import csv_rows
from typedpipes.formats.text import lines as text


@given(
    st.lists(st.lists(st.text('ab,"\r\n é\x00\u2028', max_size=5), max_size=3), max_size=8),
    st.sampled_from(["\r\n", "\n"]),
    st.integers(1, 40),
)
def test_reads_what_the_csv_module_does(file, rows, line_end, chunk):
    written = io.StringIO(newline="")
    csv.writer(written, lineterminator=line_end, quoting=csv.QUOTE_ALL).writerows(rows)
    with mock.patch.object(text, "_CHUNK", chunk):
        assert list(file(written.getvalue()).parse_csv()) == rows


@given(st.text('a,"\n', max_size=30), st.integers(1, 10))
def test_any_text_gives_the_csv_modules_rows_or_an_error(file, content, chunk):
    errors = []
    with mock.patch.object(text, "_CHUNK", chunk):
        rows = list(file(content).parse_csv(on_error=errors.append))
    try:
        expected = list(csv.reader(io.StringIO(content), strict=True))
    except csv.Error:
        assert errors
    else:
        assert (rows, errors) == (expected, [])


def test_torchdatas_options(file):
    table = file("skip\na|b\n\n1|2|3\n")
    rows = table.parse_csv(skip_lines=1, delimiter="|", as_tuple=True, return_path=True)
    assert list(rows) == [("data", ("a", "b")), ("data", ()), ("data", ("1", "2", "3"))]
    assert list(file("a\tb\n").parse_csv(dialect="excel-tab")) == [["a", "b"]]
    assert list(file("1,2\n").parse_csv_as_dict(fieldnames=["a", "b"])) == [{"a": "1", "b": "2"}]


def test_quoting_that_converts(file):
    rows = file('"a",1\nb,2\n"c",3\n').parse_csv(quoting=csv.QUOTE_NONNUMERIC, on_error="skip")
    assert list(rows) == [["a", 1.0], ["c", 3.0]]
    assert rows.element_type != list[str]


@pytest.mark.parametrize("rest", [{"restkey": "more", "restval": "?"}, {"restkey": None}])
def test_restkey_and_restval_work_as_in_dictreader(file, rest):
    content = "a,b\n1,2,3\n\n" + "4\n" * ("restval" in rest)
    expected = list(csv.DictReader(io.StringIO(content), **rest))
    assert list(file(content).parse_csv_as_dict(**rest)) == expected


@pytest.mark.usefixtures("any_chunk_size")
@pytest.mark.parametrize(
    "content",
    ["\ufeffa,b\n1,2", '\ufeff"a",b\r1,2\r', "\n\na,b\n  \n1,2,\n\n", "a,b\r\r\n1,2\r\r\n"],
)
def test_harmless_differences(file, content):
    assert list(file(content).parse_csv_as_dict()) == [{"a": "1", "b": "2"}]


@pytest.mark.usefixtures("any_chunk_size")
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ('5,"open', "never closed"),
        ('"5"x,6', "malformed"),
        ("5", "has 1 cell, but the header on line 1 has 2"),
        ("5,6,7", "has 3 cells"),
        ("a,b", "repeats the header"),
    ],
)
def test_a_bad_row_names_its_line_and_spares_the_others(file, bad, message):
    table = file(f'a,b\n1,"two\nlines"\n{bad}\n7,8\n9,10\n')
    with pytest.raises(ValueError, match=f"(?s){message}.*data, line 4"):
        list(table.parse_csv_as_dict())
    errors = []
    assert [row["a"] for row in table.parse_csv_as_dict(on_error=errors.append)] == ["1", "7", "9"]
    assert len(errors) == 1


def test_rows_before_an_error_arrive(file):
    rows = iter(file("a,b\n1,2\n3\n").parse_csv_as_dict())
    assert next(rows) == {"a": "1", "b": "2"}
    with pytest.raises(ValueError, match="line 3"):
        next(rows)


def test_lines_that_each_open_a_quote_are_not_read_over_and_over(file):
    errors = []
    assert list(file('x","y\n' * 20_000).parse_csv(on_error=errors.append)) == []
    assert len(errors) == 2
    assert "lines 2 to 20000" in str(errors[1])


def test_a_repeated_column_name(file):
    with pytest.raises(ValueError, match=r"(?s)'a', in columns 1 and 3.*line 1"):
        list(file("a,b,a\n1,2,3\n").parse_csv_as_dict())


def test_a_damaged_header_never_makes_a_row_the_header(file):
    files = file(b"caf\xe9,b\n1,2\n3,4\n").concat(file("a\n5\n"))
    assert list(files.parse_csv_as_dict(on_error="skip")) == [{"a": "5"}]


def test_a_title_names_skip_lines(file):
    with pytest.raises(ValueError, match="skip_lines="):
        list(file("Report\na,b\n1,2\n").parse_csv_as_dict())


@pytest.mark.parametrize("op", ["parse_csv", "parse_csv_as_dict"])
@pytest.mark.parametrize("content", ["a;b\n1,5;2\n", "a\tb\n", '"a";"b"\n', "sep=;\na,b\n"])
def test_another_separator_names_delimiter(file, op, content):
    with pytest.raises(ValueError, match=r"delimiter='(;|\\t)'"):
        list(getattr(file(content), op)())


def test_a_single_column_may_hold_other_separators(file):
    assert list(file("a;b\nc\n").parse_csv()) == [["a;b"], ["c"]]
    assert list(file("a;b\n").parse_csv(delimiter=",")) == [["a;b"]]
    assert list(file('word\nword\n""\n').parse_csv_as_dict()) == [{"word": "word"}, {"word": ""}]


def test_a_large_cell_leaves_the_processs_limit_alone(file):
    limit, cell = csv.field_size_limit(), "x" * 200_000
    for row in file(f"a\n{cell}\n").parse_csv_as_dict():
        assert (row, csv.field_size_limit()) == ({"a": cell}, limit)


def test_a_cell_past_the_limit_is_refused(file):
    csv_rows._own_csv().field_size_limit(10)
    try:
        with pytest.raises(ValueError, match="has a cell of over"):
            list(file("x" * 11).parse_csv())
    finally:
        csv_rows._own_csv().field_size_limit(csv_rows.MAX_CELL)


def test_any_header_stays_text(file):
    width = 3
    header = [f"{{__import__('os')}}]){i}" for i in range(width)]
    rows = file(f"{','.join(header)}\n{','.join('1' * width)}\n").parse_csv_as_dict()
    assert list(rows) == [dict.fromkeys(header, "1")]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"delimeter": ";"}, "delimeter"),
        ({"delimiter": ";;"}, "delimiter"),
        ({"fieldnames": "ab"}, "list of texts"),
        ({"decimal": ","}, "need `into`"),
        ({"decimal": ";"}, "`decimal` must be"),
        ({"date_format": "dd/mm/yyyy"}, "`date_format` must be"),
        ({"into": int}, "TypedDict, NamedTuple or dataclass"),
    ],
)
def test_arguments_are_checked_at_the_call(file, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        file("").parse_csv_as_dict(**options)


@pytest.mark.parametrize("header", ["a,b", '"a","b"'])
def test_a_joined_files_header_is_no_row_behind_its_byte_order_mark(file, header):
    with pytest.raises(ValueError, match="repeats the header"):
        list(file(f"\ufeff{header}\n1,2\n" * 2).parse_csv_as_dict())


@pytest.mark.usefixtures("any_chunk_size")
@pytest.mark.parametrize("delimiter", ["\t", ","])
def test_stray_quotes_never_join_rows(file, delimiter):
    rows = [["id", "text"], ["1", '"Open'], ["2", "plain"], ["3", 'a 5"'], ["4", "end"]]
    table = file("".join(delimiter.join(row) + "\n" for row in rows))
    with pytest.raises(ValueError, match=r"opens on line 2 closes on line 4.*QUOTE_NONE"):
        list(table.parse_csv_as_dict(delimiter=delimiter))
    assert list(table.parse_csv(delimiter=delimiter, quoting=csv.QUOTE_NONE)) == rows
    assert list(table.parse_csv(delimiter=delimiter, on_error="skip")) == [rows[0], *rows[2:]]
    assert len(list(table.parse_csv(delimiter=delimiter, quoting=csv.QUOTE_MINIMAL))) == 3


@pytest.mark.parametrize(
    ("delimiter", "cell"),
    [(",", "Hello\nwell, bye"), (",", 'a\nf("x",1)'), ("\t", "def f():\n\treturn"), ("\t", "a\nb")],
)
def test_a_cell_of_several_lines_is_no_stray_quote(file, delimiter, cell):
    csv.writer(written := io.StringIO(), delimiter=delimiter).writerow(["1", cell])
    assert list(file(written.getvalue()).parse_csv(delimiter=delimiter)) == [["1", cell]]
