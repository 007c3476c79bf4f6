"""Ops that read lines of text, JSON Lines and JSON files."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import IO, Any, AnyStr, Literal, TypedDict, TypeForm, Unpack, overload

from typedpipes.core.model.arguments import OnError, at_least, error_policy
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.passes import running
from typedpipes.formats.text.lines import read_lines
from typedpipes.hints import Hint, guarantees, require_hint
from typedpipes.iter._parsing import Files, known_encoding, parsed, with_path
lazy from typedpipes.formats.json.files import check_loads_options, read_json_file, read_json_lines

__all__ = ["JsonLinesParser", "JsonParser", "LineReader"]


class TextOptions(TypedDict, total=False):
    """The options of every op that reads text line by line."""

    skip_lines: int
    encoding: str
    errors: str
    on_error: OnError


class LineOptions(TextOptions, total=False):
    """The options of `readlines` that leave its element type alone."""

    strip_newline: bool


@functional_datapipe("readlines")
class LineReader[Out](IterDataPipe[Out], kind="flat_map", reads_files=True, draws=False):
    r"""Yield each line of each `(path, stream)` pair, with its path.

    >>> from io import BytesIO
    >>> files = IterableWrapper([("a.txt", BytesIO(b"one\r\ntwo\n"))])
    >>> list(files.readlines(decode=True))
    [('a.txt', 'one'), ('a.txt', 'two')]

    A binary stream gives `bytes` unless `decode` is true. Blank lines are kept. A byte that is not
    valid in `encoding` is an error for that line. A lone carriage return stays inside its line,
    unless the file has no line feeds. A line may have up to 256 MiB.

    Args:
        skip_lines: How many lines to leave out at the start of each file.
        strip_newline: Whether to remove the end of each line.
        decode: Whether to turn the lines of a binary stream into `str`.
        encoding: The encoding of the files. By default it is UTF-8, or that of a text stream.
        errors: One of Python's handlers for bad bytes, such as `"replace"`.
        return_path: Whether to yield `(path, line)` in place of the line alone.
        on_error: `"raise"`, `"skip"`, or a function that takes the error of each bad line.
    """

    @overload
    def __init__(
        self: LineReader[tuple[str, AnyStr]],
        source_datapipe: Iterable[tuple[str, IO[AnyStr]]],
        *,
        decode: Literal[False] = False,
        return_path: Literal[True] = True,
        **options: Unpack[LineOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: LineReader[AnyStr],
        source_datapipe: Iterable[tuple[str, IO[AnyStr]]],
        *,
        decode: Literal[False] = False,
        return_path: Literal[False],
        **options: Unpack[LineOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: LineReader[tuple[str, str]],
        source_datapipe: Files,
        *,
        decode: Literal[True],
        return_path: Literal[True] = True,
        **options: Unpack[LineOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: LineReader[str],
        source_datapipe: Files,
        *,
        decode: Literal[True],
        return_path: Literal[False],
        **options: Unpack[LineOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: LineReader[Any],
        source_datapipe: Files,
        *,
        decode: bool = False,
        return_path: bool = True,
        **options: Unpack[LineOptions],
    ) -> None: ...
    def __init__(
        self,
        source_datapipe: Files,
        *,
        skip_lines: int = 0,
        strip_newline: bool = True,
        decode: bool = False,
        encoding: str = "utf-8",
        errors: str = "strict",
        return_path: bool = True,
        on_error: OnError = "raise",
    ) -> None:
        self.source_datapipe = as_pipe(source_datapipe)
        self._decodes = decode
        self.return_path = return_path
        self.on_error = error_policy(on_error)
        self._read = partial(
            read_lines,
            skip_lines=at_least("skip_lines", skip_lines, 0),
            strip_newline=strip_newline,
            decode=decode,
            encoding=known_encoding(encoding, errors),
            errors=errors,
        )

    def _element_type(self) -> Hint:
        files = self.source_datapipe.element_type
        if self._decodes or guarantees(files, tuple[object, IO[str]]):
            return with_path(str, self.return_path)
        is_binary = guarantees(files, tuple[object, IO[bytes]])
        return with_path(bytes if is_binary else Any, self.return_path)

    def __iter__(self) -> Iterator[Out]:
        return parsed(running(self), self.source_datapipe, self._read, self.return_path)


@functional_datapipe("parse_jsonl")
class JsonLinesParser[Out](IterDataPipe[Out], kind="flat_map", reads_files=True, draws=False):
    r"""Yield the JSON value on each line of each `(path, stream)` pair, validated against `into`.

    >>> from io import BytesIO
    >>> from typing import NamedTuple
    >>> class Review(NamedTuple):
    ...     text: str
    ...     stars: int
    >>> lines = b'{"text": "Fine", "stars": 3, "id": 7}\n{"text": "Good", "stars": "4"}\n'
    >>> files = IterableWrapper([("a.jsonl", BytesIO(lines))])
    >>> list(files.parse_jsonl(into=Review, on_error="skip"))
    [Review(text='Fine', stars=3)]

    Blank lines, and keys that `into` does not declare, are left out. Types that JSON lacks, such
    as dataclasses, tuples, enums, ISO dates and tensors, are built from it; nothing else is
    coerced. A class's own constructor and validators run.

    Args:
        into: The type of each line's value. By default the values are not checked.
        skip_lines: How many lines to leave out at the start of each file.
        encoding: The encoding of the files. By default it is UTF-8, or that of a text stream.
        errors: One of Python's handlers for bad bytes, such as `"replace"`.
        return_path: Whether to yield `(path, value)` in place of the value alone.
        on_error: `"raise"`, `"skip"`, or a function that takes the error of each bad line.
    """

    @overload
    def __init__[T](
        self: JsonLinesParser[T],
        source_datapipe: Files,
        *,
        into: TypeForm[T],
        return_path: Literal[False] = False,
        **options: Unpack[TextOptions],
    ) -> None: ...
    @overload
    def __init__[T](
        self: JsonLinesParser[tuple[str, T]],
        source_datapipe: Files,
        *,
        into: TypeForm[T],
        return_path: Literal[True],
        **options: Unpack[TextOptions],
    ) -> None: ...
    @overload
    def __init__(
        self: JsonLinesParser[Any],
        source_datapipe: Files,
        *,
        into: TypeForm[Any] | None = None,
        return_path: bool = False,
        **options: Unpack[TextOptions],
    ) -> None: ...
    def __init__(
        self,
        source_datapipe: Files,
        *,
        into: Any = None,
        skip_lines: int = 0,
        encoding: str = "utf-8",
        errors: str = "strict",
        return_path: bool = False,
        on_error: OnError = "raise",
    ) -> None:
        self.source_datapipe = as_pipe(source_datapipe)
        self._record = Any if into is None else require_hint(into)
        self.return_path = return_path
        self.on_error = error_policy(on_error)
        self._read = partial(
            read_json_lines,
            hint=self._record,
            skip_lines=at_least("skip_lines", skip_lines, 0),
            encoding=known_encoding(encoding, errors),
            errors=errors,
        )

    def _element_type(self) -> Hint:
        return with_path(self._record, self.return_path)

    def __iter__(self) -> Iterator[Out]:
        return parsed(running(self), self.source_datapipe, self._read, self.return_path)


@functional_datapipe("parse_json_files")
class JsonParser[Out](IterDataPipe[Out], kind="map", draws=False):
    """Read each `(path, stream)` pair as one JSON document, and yield `(path, value)`.

    >>> from io import StringIO
    >>> files = IterableWrapper(lambda: [("a.json", StringIO("[1, 2]"))])
    >>> list(files.parse_json_files()), list(files.parse_json_files(into=tuple[int, float]))
    ([('a.json', [1, 2])], [(1, 2.0)])

    With `into`, it yields just the value, converted and validated as in `parse_jsonl`. For a file
    that holds an array of records, use `into=list[Row]` and `unbatch`. A file may have up to 2 GiB.

    Args:
        into: The type of each file's value.
        encoding: The encoding of the files. By default it is UTF-8, or that of a text stream.
        on_error: `"raise"`, `"skip"`, or a function that takes the error of each bad file.
        kwargs: Arguments for `json.loads`.
    """

    @overload
    def __init__[T](
        self: JsonParser[T],
        source_datapipe: Files,
        *,
        into: TypeForm[T],
        encoding: str = "utf-8",
        on_error: OnError = "raise",
        **kwargs: Any,
    ) -> None: ...
    @overload
    def __init__(
        self: JsonParser[tuple[str, Any]],
        source_datapipe: Files,
        *,
        encoding: str = "utf-8",
        on_error: OnError = "raise",
        **kwargs: Any,
    ) -> None: ...
    def __init__(
        self,
        source_datapipe: Files,
        *,
        into: Any = None,
        encoding: str = "utf-8",
        on_error: OnError = "raise",
        **kwargs: Any,
    ) -> None:
        check_loads_options(kwargs)
        self.source_datapipe = as_pipe(source_datapipe)
        self._record = Any if into is None else require_hint(into)
        self.return_path = into is None
        self.on_error = error_policy(on_error)
        self._read = partial(
            read_json_file, hint=self._record, encoding=known_encoding(encoding), options=kwargs
        )

    def _element_type(self) -> Hint:
        return with_path(self._record, self.return_path)

    def __iter__(self) -> Iterator[Out]:
        return parsed(running(self), self.source_datapipe, self._read, self.return_path)

    def __len__(self) -> int:
        return len(self.source_datapipe) if self.on_error == "raise" else super().__len__()
