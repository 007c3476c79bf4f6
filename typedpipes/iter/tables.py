"""Ops that read CSV and Parquet tables."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import IO, Any, Literal, TypedDict, TypeForm, Unpack, overload
lazy import csv

import numpy as np
from numpy.typing import NDArray

from typedpipes.core.model.arguments import OnError, at_least, error_policy
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.passes import running
from typedpipes.core.run.rng import Rng, derive_seed
from typedpipes.formats.io.extras import import_extra
from typedpipes.hints import Hint, require_hint
from typedpipes.iter._parsing import Files, Read, known_encoding, parsed, with_path
from typedpipes.iter.lines import TextOptions
lazy from typedpipes.formats.tables.cells import Spelling
lazy from typedpipes.formats.tables.csv_tables import CsvFormat, read_dicts, read_records, read_rows
lazy from typedpipes.formats.tables.parquet import ParquetReader, Part
lazy from typedpipes.formats.tables.records import Schema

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
class CSVParser[Out](IterDataPipe[Out], kind="flat_map", reads_files=True, draws=False):
    r"""Yield each row of each `(path, stream)` pair as a list of its cells.

    >>> from io import BytesIO
    >>> list(IterableWrapper([("a.csv", BytesIO(b'name,age\n"Lee, A",7\n'))]).parse_csv())
    [['name', 'age'], ['Lee, A', '7']]

    Rows may differ in length, and a blank line is an empty row. A quote that is never closed, or
    that would join what look like several rows, is an error. So is a file that plainly uses another
    separator, unless `delimiter` is given. A cell may have up to 64 Mi characters.

    Args:
        skip_lines: How many lines to leave out at the start of each file.
        decode: Has no effect, since bytes are always decoded. It is there because torchdata has it.
        encoding: The encoding of the files. By default it is UTF-8, or that of a text stream.
        errors: One of Python's handlers for bad bytes, such as `"replace"`.
        return_path: Whether to yield `(path, row)` in place of the row alone.
        as_tuple: Whether a row is a tuple in place of a list.
        on_error: `"raise"`, `"skip"`, or a function that takes the error of each bad row.
        fmtparams: Arguments for `csv.reader`, such as `delimiter` and `quoting`.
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
        self.source_datapipe = as_pipe(source_datapipe)
        self.return_path = return_path
        self.as_tuple = as_tuple
        self.on_error = error_policy(on_error)
        skip_lines = at_least("skip_lines", skip_lines, 0)
        self._format = CsvFormat(skip_lines, known_encoding(encoding, errors), errors, fmtparams)
        self._read: Read = partial(read_rows, csv_format=self._format, as_tuple=as_tuple)

    def _element_type(self) -> Hint:
        row: Any = tuple[str, ...] if self.as_tuple else list[str]
        if not self._format.gives_only_text:
            row = tuple[Any, ...] if self.as_tuple else list[Any]
        return with_path(row, self.return_path)

    def __iter__(self) -> Iterator[Out]:
        return parsed(running(self), self.source_datapipe, self._read, self.return_path)


@functional_datapipe("parse_csv_as_dict")
class CSVDictParser[Out](IterDataPipe[Out], kind="flat_map", reads_files=True, draws=False):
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
    and each cell is converted and validated. A repeated column name is an error, and so is a row of
    the wrong length, unless `restkey` or `restval` is given as for `csv.DictReader`.

    Args:
        skip_lines: How many lines to leave out at the start of each file.
        decode: Has no effect, since bytes are always decoded. It is there because torchdata has it.
        encoding: The encoding of the files. By default it is UTF-8, or that of a text stream.
        errors: One of Python's handlers for bad bytes, such as `"replace"`.
        return_path: Whether to yield `(path, row)` in place of the row alone.
        into: The record type of each row. By default a row is a dict of text.
        fieldnames: The names of the columns, for files that have no header.
        decimal: The decimal mark, which settles a number such as `1,500`.
        date_format: A `strptime` format, which settles a date such as `01/02/2024`.
        null_values: The texts that, like an empty cell, mean None.
        on_error: `"raise"`, `"skip"`, or a function that takes the error of each bad row.
        fmtparams: Arguments for `csv.DictReader`, such as `delimiter` and `quoting`.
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


class ParquetOptions(TypedDict, total=False):
    """The options of `parse_parquet` that leave its element type alone."""

    batch_size: int | None
    shuffle: bool
    buffer_size: int | None
    seed: int | None
    on_error: OnError


@functional_datapipe("parse_parquet")
class ParquetParser[Out](IterDataPipe[Out], kind="flat_map", reads_files=True, draws=False):
    """Yield the rows of each binary `(path, stream)` pair, singly or in batches of columns.

    >>> import pyarrow.parquet
    >>> pyarrow.parquet.write_table(pyarrow.table({"x": [1, 2], "y": ["a", "b"]}), "a.parquet")
    >>> files = IterableWrapper([("a.parquet", open("a.parquet", "rb"))])
    >>> list(files.parse_parquet(columns=["x"]))
    [{'x': 1}, {'x': 2}]
    >>> import torch
    >>> from typing import TypedDict
    >>> class Batch(TypedDict):
    ...     x: torch.Tensor
    ...     y: list[str]
    >>> files = IterableWrapper(["a.parquet"]).open_files("b")
    >>> list(files.parse_parquet(into=Batch, batch_size=2))
    [{'x': tensor([1, 2]), 'y': ['a', 'b']}]

    It reads only the columns that it needs, and takes `key=value` folders for columns too. Values
    are converted and validated as in `parse_jsonl`, and images and audio are decoded as their
    fields declare. The last batch of each file may be short. It needs the `pyarrow` extra.

    Args:
        into: The record type of each row, or of each batch. By default it is a dict.
        columns: Without `into`, the columns to read. By default it reads all.
        batch_size: How many rows make a batch, whose fields are tensors, arrays or lists.
        shuffle: Whether to draw a new order for each file's row groups and rows in each epoch.
        buffer_size: How many rows are shuffled together. By default, those in about 64 MiB.
        seed: A seed for the shuffle and for random crops, in place of the run's.
        on_error: `"raise"`, `"skip"`, or a function that takes the error of each bad row.
    """

    @overload
    def __init__[T](
        self: ParquetParser[T],
        source_datapipe: Iterable[tuple[str, IO[bytes]]],
        *,
        into: TypeForm[T],
        **options: Unpack[ParquetOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: ParquetParser[dict[str, Any]],
        source_datapipe: Iterable[tuple[str, IO[bytes]]],
        *,
        columns: Sequence[str] | None = None,
        **options: Unpack[ParquetOptions],
    ) -> None: ...
    def __init__(
        self,
        source_datapipe: Iterable[tuple[str, IO[bytes]]],
        *,
        into: Any = None,
        columns: Sequence[str] | None = None,
        batch_size: int | None = None,
        shuffle: bool = False,
        buffer_size: int | None = None,
        seed: int | None = None,
        on_error: OnError = "raise",
    ) -> None:
        if into is not None and columns is not None:
            raise ValueError("Pass `into` or `columns`: the fields of `into` are the columns")
        if columns is not None and not len(columns):
            raise ValueError("`columns` must name at least one column, or be None for all")
        if buffer_size is not None and not shuffle:
            raise ValueError("`buffer_size` needs `shuffle=True`")
        import_extra("pyarrow.parquet", "pyarrow")
        self.source_datapipe = as_pipe(source_datapipe)
        self.on_error = error_policy(on_error)
        self.seed = seed
        self._shuffles = shuffle
        self._record: Hint = dict[str, Any] if into is None else require_hint(into)
        self._reader = ParquetReader(
            None if into is None else Schema(self._record),
            _names("columns", columns),
            None if batch_size is None else at_least("batch_size", batch_size, 1),
            None if buffer_size is None else at_least("buffer_size", buffer_size, 1),
        )
        self._draws = shuffle or self._reader.crops_at_random
        self.declare(random=self._draws)

    def _element_type(self) -> Hint:
        return self._record

    def __iter__(self) -> Iterator[Out]:
        run = running(self)
        seed = run.seed(self.seed) if self._draws else 0
        permute = partial(_permutation, seed) if self._shuffles else None
        read = partial(self._reader.read, part=Part(run.take_share(), permute, seed))
        return parsed(run, self.source_datapipe, read, False, unit="row")


def _permutation(seed: int, length: int, key: Sequence[int]) -> NDArray[np.intp]:
    # No draw depends on an earlier one, so a resumed run need not repeat any.
    return Rng(derive_seed(seed, *key)).permutation(length)


def _names(argument: str, names: Iterable[str] | None) -> tuple[str, ...] | None:
    if isinstance(names, str):
        raise TypeError(f"`{argument}` must be a list of texts, such as [{names!r}], not one text")
    return None if names is None else tuple(names)
