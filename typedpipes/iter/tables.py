"""Ops that read CSV and Parquet tables."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import IO, TYPE_CHECKING, Any, Literal, TypeForm, Unpack, overload

from typedpipes.core.model.arguments import OnError, at_least, error_policy
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.passes import running
from typedpipes.hints import Hint, require_hint
from typedpipes.iter._parsing import Files, Read, known_encoding, parsed, with_path
from typedpipes.iter.lines import TextOptions

if TYPE_CHECKING:
    import csv

__all__ = ["CSVDictParser", "CSVParser", "ParquetParser"]


class CsvOptions(TextOptions, total=False):
    """The options of `parse_csv` that leave its element type alone."""

    decode: bool
    dialect: str | csv.Dialect | type[csv.Dialect]
    delimiter: str
    quotechar: str | None
    escapechar: str | None
    doublequote: bool
    skipinitialspace: bool
    lineterminator: str
    quoting: int
    strict: bool


class CsvDictOptions(CsvOptions, total=False):
    """The options of `parse_csv_as_dict` that leave its element type alone."""

    fieldnames: Sequence[str] | None
    decimal: Literal[".", ","] | None
    date_format: str | None
    null_values: Collection[str]


@functional_datapipe("parse_csv")
class CSVParser[Out](IterDataPipe[Out], kind="flat_map", reads_files=True):
    r"""Yield each row of each `(path, stream)` pair as a list of its cells.

    >>> from io import BytesIO
    >>> list(IterableWrapper([("a.csv", BytesIO(b'name,age\n"Lee, A",7\n'))]).parse_csv())
    [['name', 'age'], ['Lee, A', '7']]

    `fmtparams` go to `csv.reader`. Rows may differ in length, and a blank line is an empty row. An
    unclosed quote is an error, and so is a file that plainly uses another separator, unless
    `delimiter` is given. Bytes are decoded whatever `decode` says. A cell may have up to 64 Mi
    characters.
    """

    @overload
    def __init__(
        self: CSVParser[list[str]],
        source_datapipe: Files,
        *,
        return_path: Literal[False] = False,
        as_tuple: Literal[False] = False,
        **options: Unpack[CsvOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: CSVParser[tuple[str, ...]],
        source_datapipe: Files,
        *,
        return_path: Literal[False] = False,
        as_tuple: Literal[True],
        **options: Unpack[CsvOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: CSVParser[tuple[str, list[str]]],
        source_datapipe: Files,
        *,
        return_path: Literal[True],
        as_tuple: Literal[False] = False,
        **options: Unpack[CsvOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: CSVParser[Any],
        source_datapipe: Files,
        *,
        return_path: bool = False,
        as_tuple: bool = False,
        **options: Unpack[CsvOptions],
    ) -> None: ...
    def __init__(
        self,
        source_datapipe: Files,
        *,
        skip_lines: int = 0,
        decode: bool = True,
        encoding: str = "utf-8",
        errors: str = "strict",
        return_path: bool = False,
        as_tuple: bool = False,
        on_error: OnError = "raise",
        **fmtparams: Any,
    ) -> None:
        from typedpipes.formats.tables.csv_tables import CsvFormat, read_rows, read_tuples

        self.source_datapipe = as_pipe(source_datapipe)
        self.return_path = return_path
        self.as_tuple = as_tuple
        self.on_error = error_policy(on_error)
        skip_lines = at_least("skip_lines", skip_lines, 0)
        self._format = CsvFormat(skip_lines, known_encoding(encoding, errors), errors, fmtparams)
        self._read: Read = partial(read_tuples if as_tuple else read_rows, csv_format=self._format)

    def _element_type(self) -> Hint:
        row: Any = tuple[str, ...] if self.as_tuple else list[str]
        if not self._format.gives_only_text:
            row = tuple[Any, ...] if self.as_tuple else list[Any]
        return with_path(row, self.return_path)

    def __iter__(self) -> Iterator[Out]:
        return parsed(running(self), self.source_datapipe, self._read, self.return_path)


@functional_datapipe("parse_csv_as_dict")
class CSVDictParser[Out](IterDataPipe[Out], kind="flat_map", reads_files=True):
    r"""Yield each row of each `(path, stream)` pair as a dict by header, or as a record `into`.

    >>> from io import BytesIO
    >>> from typing import TypedDict
    >>> class Pet(TypedDict):
    ...     name: str
    ...     age: int | None
    >>> files = IterableWrapper([("a.csv", BytesIO(b"Our pets\n\nName;Age\nRex;7\nTom;\n"))])
    >>> list(files.parse_csv_as_dict(into=Pet))
    [{'name': 'Rex', 'age': 7}, {'name': 'Tom', 'age': None}]

    With `into`, the field names find the header and the separator, other columns are left out,
    and each cell is converted and validated. `decimal` and `date_format` settle a number or date
    that has two readings; `null_values` lists the texts that, like an empty cell, mean None.

    A repeated column name is an error, and so is a row of the wrong length, unless `restkey` or
    `restval` is given as for `csv.DictReader`. `fieldnames` names the columns of a file that has
    no header. The other options are those of `parse_csv`.
    """

    @overload
    def __init__[T](
        self: CSVDictParser[T],
        source_datapipe: Files,
        *,
        into: TypeForm[T],
        return_path: Literal[False] = False,
        **options: Unpack[CsvDictOptions],
    ) -> None: ...
    @overload
    def __init__[T](
        self: CSVDictParser[tuple[str, T]],
        source_datapipe: Files,
        *,
        into: TypeForm[T],
        return_path: Literal[True],
        **options: Unpack[CsvDictOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: CSVDictParser[dict[str, str]],
        source_datapipe: Files,
        *,
        return_path: Literal[False] = False,
        **options: Unpack[CsvDictOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: CSVDictParser[tuple[str, dict[str, str]]],
        source_datapipe: Files,
        *,
        return_path: Literal[True],
        **options: Unpack[CsvDictOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: CSVDictParser[Any],
        source_datapipe: Files,
        *,
        into: TypeForm[Any] | None = None,
        return_path: bool = False,
        restkey: object = ...,
        restval: object = ...,
        **options: Unpack[CsvDictOptions],
    ) -> None: ...
    def __init__(
        self,
        source_datapipe: Files,
        *,
        skip_lines: int = 0,
        decode: bool = True,
        encoding: str = "utf-8",
        errors: str = "strict",
        return_path: bool = False,
        into: Any = None,
        fieldnames: Sequence[str] | None = None,
        decimal: Literal[".", ","] | None = None,
        date_format: str | None = None,
        null_values: Collection[str] = (),
        on_error: OnError = "raise",
        **fmtparams: Any,
    ) -> None:
        from typedpipes.formats.tables.cells import Spelling
        from typedpipes.formats.tables.csv_tables import CsvFormat, read_dicts, read_records
        from typedpipes.formats.tables.records import Schema

        self.source_datapipe = as_pipe(source_datapipe)
        self.return_path = return_path
        self.on_error = error_policy(on_error)
        rest = {name: fmtparams.pop(name) for name in fmtparams.keys() & {"restkey", "restval"}}
        csv_format = CsvFormat(
            at_least("skip_lines", skip_lines, 0),
            known_encoding(encoding, errors),
            errors,
            fmtparams,
            _names("fieldnames", fieldnames),
        )
        spelling = Spelling(decimal, date_format, _names("null_values", null_values) or ())
        self._record: Hint
        self._read: Read
        if into is None:
            if spelling != Spelling():
                raise ValueError("`decimal`, `date_format` and `null_values` need `into`")
            is_text = csv_format.gives_only_text and not rest
            self._record = dict[str, str] if is_text else dict[Any, Any]
            self._read = partial(read_dicts, csv_format=csv_format, rest=rest)
        else:
            if rest:
                raise ValueError("`restkey` and `restval` can't be combined with `into`")
            self._record = require_hint(into)
            schema = Schema(self._record)
            self._read = partial(
                read_records, csv_format=csv_format, schema=schema, spelling=spelling
            )

    def _element_type(self) -> Hint:
        return with_path(self._record, self.return_path)

    def __iter__(self) -> Iterator[Out]:
        return parsed(running(self), self.source_datapipe, self._read, self.return_path)


@functional_datapipe("parse_parquet")
class ParquetParser[Out](IterDataPipe[Out], kind="flat_map", reads_files=True):
    """Yield each row of each binary `(path, stream)` pair as a dict, or as a record `into`.

    >>> import pyarrow.parquet
    >>> pyarrow.parquet.write_table(pyarrow.table({"x": [1, 2], "y": ["a", "b"]}), "a.parquet")
    >>> files = IterableWrapper([("a.parquet", open("a.parquet", "rb"))])
    >>> list(files.parse_parquet(columns=["x"]))
    [{'x': 1}, {'x': 2}]

    It reads one row group at a time, and only the columns that `into` declares or `columns` lists.
    Values are converted and validated as in `parse_jsonl`. It needs the `pyarrow` extra.
    """

    @overload
    def __init__[T](
        self: ParquetParser[T],
        source_datapipe: Iterable[tuple[str, IO[bytes]]],
        *,
        into: TypeForm[T],
        on_error: OnError = "raise",
    ) -> None: ...
    @overload
    def __init__(
        self: ParquetParser[dict[str, Any]],
        source_datapipe: Iterable[tuple[str, IO[bytes]]],
        *,
        columns: Sequence[str] | None = None,
        on_error: OnError = "raise",
    ) -> None: ...
    def __init__(
        self,
        source_datapipe: Iterable[tuple[str, IO[bytes]]],
        *,
        into: Any = None,
        columns: Sequence[str] | None = None,
        on_error: OnError = "raise",
    ) -> None:
        from typedpipes.formats.tables.parquet import import_parquet, read_parquet
        from typedpipes.formats.tables.records import Schema

        if into is not None and columns is not None:
            raise ValueError("Pass `into` or `columns`: the fields of `into` are the columns")
        if columns is not None and not len(columns):
            raise ValueError("`columns` must name at least one column, or be None for all")
        import_parquet()
        self.source_datapipe = as_pipe(source_datapipe)
        self.on_error = error_policy(on_error)
        self._record: Hint = dict[str, Any] if into is None else require_hint(into)
        schema = None if into is None else Schema(self._record)
        self._read = partial(read_parquet, schema=schema, columns=_names("columns", columns))

    def _element_type(self) -> Hint:
        return self._record

    def __iter__(self) -> Iterator[Out]:
        return parsed(running(self), self.source_datapipe, self._read, False, unit="row")


def _names(argument: str, names: Iterable[str] | None) -> tuple[str, ...] | None:
    if isinstance(names, str):
        raise TypeError(f"`{argument}` must be a list of texts, such as [{names!r}], not one text")
    return None if names is None else tuple(names)
