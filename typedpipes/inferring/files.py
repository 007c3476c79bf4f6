"""Write the type of the records in data files."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import IO, Any, NamedTuple

from typedpipes.core.inspect.layout import many
from typedpipes.core.inspect.observing.inference import Inference
from typedpipes.core.inspect.observing.source import source_of
from typedpipes.core.inspect.observing.summaries import Summary
from typedpipes.core.model.arguments import none_or_at_least
from typedpipes.formats.archives.samples import KEY
from typedpipes.formats.decoding.handlers import audiohandler, basichandlers
from typedpipes.formats.decoding.image_arrays import ImageDecoder
from typedpipes.formats.decoding.image_files import is_image_extension
from typedpipes.formats.decoding.routing import Decoder
from typedpipes.formats.io.compression import decompressed
from typedpipes.formats.io.locations import extension_of
from typedpipes.formats.io.storage import open_file
from typedpipes.hints.display.redaction import redact
from typedpipes.inferring.csv_columns import Columns
from typedpipes.iter.archives import TarArchiveLoader
from typedpipes.iter.decoding import WebDataset
from typedpipes.iter.lines import JsonLinesParser
from typedpipes.iter.tables import ParquetParser


class _Format(NamedTuple):
    title: str
    extensions: tuple[str, ...]
    type_name: str
    op: str
    max_keys: float = math.inf


_TAR = _Format("tar shards", ("tar", "tgz"), "Sample", "decode")
_JSONL = _Format("JSON Lines", ("jsonl", "ndjson", "json"), "Row", "parse_jsonl", max_keys=1000)
_CSV = _Format("CSV", ("csv", "tsv"), "Row", "parse_csv_as_dict")
_PARQUET = _Format("Parquet", ("parquet", "pq"), "Row", "parse_parquet")
_FORMATS = (_TAR, _JSONL, _CSV, _PARQUET)
_COMPRESSED = ("gz", "bz2", "xz", "zst")


def infer(paths: Sequence[str], limit: int | None = None) -> str:
    r"""Return Python source for a type that, used as `into=`, accepts the records in `paths`.

    >>> _ = open("a.jsonl", "w").write('{"x": 1, "y": "a"}\n{"x": 2.5}\n')
    >>> print(infer(["a.jsonl"]))
    # Inferred from 2 records. Use it as .parse_jsonl(into=Row)
    from typing import NotRequired, TypedDict
    <BLANKLINE>
    <BLANKLINE>
    class Row(TypedDict):
        x: float
        y: NotRequired[str]

    The files are tar shards, JSON Lines, CSV or Parquet, all of one format, and may be compressed.
    It reads at most `limit` records in all. A record that can't be read raises its error.
    """
    limit = none_or_at_least("limit", limit, 1)
    file_format = _common_format(paths)
    columns = Columns()
    readers: dict[_Format, Callable[[str], Iterator[object]]] = {
        _TAR: _samples,
        _JSONL: lambda path: iter(JsonLinesParser([(path, _open(path))])),
        _CSV: lambda path: columns.read(path, partial(_open, path)),
        _PARQUET: lambda path: iter(ParquetParser([(path, _open(path))])),
    }
    seen = Summary(max_keys=file_format.max_keys)
    for record in islice(chain.from_iterable(map(readers[file_format], paths)), limit):
        seen.add(record)
    if not seen.count:
        raise ValueError(f"Found no records in {', '.join(map(redact, paths[:3]))}")
    if file_format is _CSV:
        for name, cells in seen.fields.items():
            cells.scalars = cells.scalars - {str} | {columns.type_of(name)}

    name = file_format.type_name
    amount = many(seen.count, "record") + ", the limit" * (seen.count == limit)
    comment = f"# Inferred from {amount}. Use it as .{file_format.op}(into={name})"
    inference = Inference()
    return f"{comment}\n{source_of(inference.hint(seen, name), name, inference.classes)}"


def _common_format(paths: Sequence[str]) -> _Format:
    if isinstance(paths, str) or not paths:
        raise ValueError("Expected a list of one or more files")
    first, *others = dict.fromkeys(map(_format_of, paths))
    if others:
        raise ValueError(f"These files mix {first.title} and {others[0].title}; give one format")
    return first


def _format_of(path: str) -> _Format:
    name, suffix = path.lower(), extension_of(path)
    if suffix in _COMPRESSED:
        name = name.rpartition(f".{suffix}")[0]
    for file_format in _FORMATS:
        if extension_of(name) in file_format.extensions:
            return file_format
    raise ValueError(
        f"Can't tell the format of {redact(path)}; expected a .tar, .jsonl, .csv or .parquet file"
    )


def _open(path: str) -> IO[bytes]:
    stream = open_file(path, {}, {})
    return decompressed(stream, path, None) if extension_of(path) in _COMPRESSED else stream


def _samples(path: str) -> Iterator[dict[str, Any]]:
    decoder = Decoder(basichandlers, _image_as_stored, audiohandler)
    for sample in WebDataset(TarArchiveLoader([(path, open_file(path, {}, {}))])):
        record = {KEY: sample.pop(KEY)}
        spellings = Counter(map(str.lower, sample))
        for member, data in sample.items():
            name = member if member.startswith(("..", ".__")) else member[1:]
            if (
                spellings[member.lower()] == 1 and name.isalnum()
            ):  # One field reads both `.JPG` and `.jpg`.
                name = name.lower()
            try:
                record[name] = decoder.decode_file(member, data)
            except Exception as error:
                error.add_note(f"while decoding {record[KEY]}{member}")
                raise
        yield record


def _image_as_stored(extension: str, data: bytes) -> object:
    return ImageDecoder(tensor=True)(data) if is_image_extension(extension) else None
