"""The methods that write a pipe to files. They are above the loader, whose workers they use."""

import math
import os
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from itertools import chain
from typing import Any

lazy import rich.console
lazy import rich.progress

from typedpipes.core.model.arguments import at_least, none_or_at_least
from typedpipes.core.pipes.base import IterDataPipe, MapDataPipe
from typedpipes.core.pipes.registry import Method, functional_datapipe, registered
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.passes import running
from typedpipes.formats.io.locations import extension_of, path_text
from typedpipes.hints import Hint, compile_check, mismatch, printable
from typedpipes.loading import DataLoader2
lazy from typedpipes.formats.encoding.encoder import Encoder, JsonLinesEncoder
lazy from typedpipes.formats.encoding.parquet import ParquetEncoder
lazy from typedpipes.formats.encoding.shards import COMPRESSED, Shards, cut_into_shards
lazy from typedpipes.formats.encoding.tar import TarEncoder

__all__ = ["write_jsonl", "write_parquet", "write_tar"]

_USUAL_SIZE = 1 << 30
_WORKER_BATCH = 64


def _method_of_every_pipe[F: Callable[..., object]](writer: F) -> F:
    """`functional_datapipe` gives a method to one kind of pipe, and a writer takes both."""
    functional_datapipe(writer.__name__)(writer)
    setattr(MapDataPipe, writer.__name__, writer)
    registered[Method(MapDataPipe, writer.__name__)] = writer
    return writer


@_method_of_every_pipe
def write_tar(
    datapipe: Iterable[object],
    pattern: str | os.PathLike[str],
    *,
    max_count: int | None = None,
    max_size: int | None = None,
    overwrite: bool = False,
    num_workers: int = 0,
    storage_options: Mapping[str, Any] | None = None,
) -> list[str]:
    """Validate each record, write it as a sample of a WebDataset shard, and return the paths.

    >>> samples = IterableWrapper([{"txt": "cat", "cls": 0}, {"txt": "dog", "cls": 1}])
    >>> samples.write_tar("pets-%02d.tar", max_count=1)
    ['pets-00.tar', 'pets-01.tar']

    Each field is a member, which `decode(into=)` reads back. The samples are numbered, unless they
    have a `__key__`. A shard appears only when it is whole, and an empty pipe writes none.

    Args:
        pattern: A path or an fsspec URL, with `%d` or `%05d` for the shard's number. Without a
            number it names one file. A name that ends in `.gz`, `.bz2`, `.xz` or `.zst` is
            compressed.
        max_count: The most elements in a shard.
        max_size: The most bytes of elements in a shard, before compression. A larger element gets
            a shard of its own. With neither limit, a numbered shard takes 1 GiB.
        overwrite: Replace all the files that fit the pattern, once the new ones are complete.
            Otherwise any such file is an error.
        num_workers: How many processes run the pipe and encode its elements. Their number affects
            the elements' order.
        storage_options: The arguments of fsspec's file system, such as credentials.
    """
    shards = Shards(path_text(pattern), overwrite, storage_options)
    return _write(datapipe, TarEncoder, shards, max_count, max_size, num_workers)


@_method_of_every_pipe
def write_parquet(
    datapipe: Iterable[object],
    pattern: str | os.PathLike[str],
    *,
    max_count: int | None = None,
    max_size: int | None = None,
    overwrite: bool = False,
    num_workers: int = 0,
    storage_options: Mapping[str, Any] | None = None,
) -> list[str]:
    """Validate each record, write it as a row of a Parquet file, and return the paths.

    >>> paths = IterableWrapper([{"ids": [4, 9]}, {"ids": [2]}]).write_parquet("ids.parquet")
    >>> list(IterableWrapper(paths).open_files("b").parse_parquet())
    [{'ids': [4, 9]}, {'ids': [2]}]

    The element type gives the schema. A field with no declared type takes that of its first rows.
    This needs the `pyarrow` package.

    Args:
        pattern: As for `write_tar`. Parquet is compressed inside, so the name can't ask for that.
        max_count: The most elements in a file.
        max_size: About the most bytes in a file, before compression.
        overwrite: Replace all the files that fit the pattern.
        num_workers: How many processes run the pipe and encode its elements.
        storage_options: The arguments of fsspec's file system.
    """
    if extension_of(path_text(pattern)) in COMPRESSED:
        raise ValueError("A Parquet file is compressed inside, so end `pattern` with `.parquet`")
    shards = Shards(path_text(pattern), overwrite, storage_options)
    return _write(datapipe, ParquetEncoder, shards, max_count, max_size, num_workers)


@_method_of_every_pipe
def write_jsonl(
    datapipe: Iterable[object],
    pattern: str | os.PathLike[str],
    *,
    max_count: int | None = None,
    max_size: int | None = None,
    overwrite: bool = False,
    num_workers: int = 0,
    storage_options: Mapping[str, Any] | None = None,
) -> list[str]:
    """Validate each element, write it as a line of JSON, and return the paths.

    >>> paths = IterableWrapper([{"text": "a"}, {"text": "b"}]).write_jsonl("docs.jsonl")
    >>> list(IterableWrapper(paths).open_files().parse_jsonl())
    [{'text': 'a'}, {'text': 'b'}]

    Records become objects, arrays become lists, dates become ISO 8601 and bytes become base64.
    Floats that are not finite are written as Python writes them, as `NaN` and `Infinity`.

    Args:
        pattern: As for `write_tar`.
        max_count: The most elements in a file.
        max_size: About the most bytes in a file, before compression.
        overwrite: Replace all the files that fit the pattern.
        num_workers: How many processes run the pipe and encode its elements.
        storage_options: The arguments of fsspec's file system.
    """
    shards = Shards(path_text(pattern), overwrite, storage_options)
    return _write(
        datapipe, lambda hint: JsonLinesEncoder(), shards, max_count, max_size, num_workers
    )


class Writer(IterDataPipe[tuple[int, Any]], kind="map", draws=False):
    """The stage of a writer that workers share: it validates and encodes each element."""

    def __init__(self, datapipe: IterDataPipe[object], encoder: Encoder[Any]) -> None:
        self.datapipe = datapipe
        self.encoder = encoder

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        run, hint = running(self), self.datapipe.element_type
        fits, encode = compile_check(hint), self.encoder.encode
        for element in self.datapipe:
            try:
                if not fits(element):
                    raise mismatch(element, hint)
                encoded = encode(element)
            except Exception as error:
                run.fail(error, element)
            else:
                yield encoded


def _write(
    source: Iterable[object],
    encoder_for: Callable[[Hint], Encoder[Any]],
    shards: Shards,
    max_count: int | None,
    max_size: int | None,
    num_workers: int,
) -> list[str]:
    datapipe = source.to_iter_datapipe() if isinstance(source, MapDataPipe) else as_pipe(source)
    max_count = none_or_at_least("max_count", max_count, 1)
    max_size = none_or_at_least("max_size", max_size, 1)
    if not (max_count or max_size):
        max_size = _USUAL_SIZE if shards.is_numbered else None
    elif not shards.is_numbered:
        raise ValueError(
            'With `max_count` or `max_size`, `pattern` needs a number, as in "train-%05d.tar", '
            f"but got {shards.label!r}"
        )
    encoder = encoder_for(datapipe.element_type)
    records = _encoded(Writer(datapipe, encoder), at_least("num_workers", num_workers, 0))
    with closing(records), _progress_bar(records, datapipe, shards.label) as shown:
        runs = cut_into_shards(shown, max_count or math.inf, max_size or math.inf)
        return shards.write(encoder, runs)


def _encoded(pipe: Writer, num_workers: int) -> Generator[tuple[int, Any]]:
    if not num_workers:
        yield from pipe
        return
    with DataLoader2(
        pipe, _WORKER_BATCH, collate_fn=list, num_workers=num_workers, ranks="replicate"
    ) as loader:
        yield from chain.from_iterable(loader)


@contextmanager
def _progress_bar[T](
    records: Iterable[T], source: IterDataPipe[object], label: str
) -> Iterator[Iterable[T]]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield records
        return
    total = None
    with suppress(TypeError):
        total = len(source)
    with rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeElapsedColumn(),
        rich.progress.TimeRemainingColumn(),
        console=rich.console.Console(stderr=True),
        # A thread that draws could hold a lock while workers are forked.
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as bar:
        task = bar.add_task(printable(label), total=total)

        def counted() -> Iterator[T]:
            count, drawn = 0, time.monotonic()
            for count, record in enumerate(records, 1):
                if (now := time.monotonic()) - drawn > 0.1:
                    bar.update(task, completed=count, refresh=True)
                    drawn = now
                yield record
            bar.update(task, completed=count, total=count)

        yield counted()
