"""The loop that the ops which parse `(path, stream)` pairs share."""

import codecs
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, repeat
from typing import IO, Any

from typedpipes.core.run.failures import located
from typedpipes.core.run.passes import Pass
from typedpipes.formats.io.streams import consuming, named
from typedpipes.formats.text.blocks import Fault, File, Reading, SavePoint
from typedpipes.hints import Hint, subscript
from typedpipes.hints.display.redaction import redact

type Files = Iterable[tuple[str, IO[Any]]]
type Read = Callable[[File], Reading[Any]]


def parsed(
    run: Pass, files: Files, read: Read, return_path: bool, unit: str = "line"
) -> Iterator[Any]:
    """Yield the records that `read` finds in each file, and close the file."""
    return chain.from_iterable(_runs(run, files, read, return_path, unit))


def _runs(
    run: Pass, files: Files, read: Read, return_path: bool, unit: str
) -> Iterator[Iterable[Any]]:
    resumed = run.resumed
    for file in files:
        try:
            path, stream = named(file)
            reading = consuming(stream)
        except TypeError as error:  # The pipeline is at fault, so there is no record to skip.
            raise located(error, run.stage.pipe) from None
        with reading as stream:
            for block in _to_the_last_fault(read, File(path, stream, run.saves, resumed)):
                if isinstance(block, SavePoint):
                    run.save_point(block.state, reread=True)
                    resumed = None
                    continue
                if isinstance(block, Fault):
                    # Without the records at the save point, the position would mean other ones.
                    if resumed is not None:
                        raise located(block.error, run.stage.pipe, source=redact(path))
                    run.fail(block.error, source=_place(path, unit, block.position))
                    continue
                records = zip(repeat(path), block.records) if return_path else block.records
                if not run.tracing:
                    yield records
                    continue
                for position, record in zip(block.positions, records, strict=True):
                    run.source = _place(path, unit, position)
                    yield [record]
        resumed = None


def _to_the_last_fault(read: Read, file: File) -> Reading[Any]:
    """Turn an error that ends the file into a fault of the file as a whole."""
    try:
        yield from read(file)
    except Exception as error:
        yield Fault(0, error)


def _place(path: str, unit: str, position: int) -> str:
    return f"{path}, {unit} {position}" if position else path


def with_path(hint: Hint, return_path: bool) -> Hint:
    """The element type of a parser whose records are of type `hint`."""
    return subscript(tuple, [str, hint]) if return_path else hint


def known_encoding(encoding: str, errors: str = "strict") -> str:
    """Return the argument `encoding`. Raise now, not at a bad byte, if either name is unknown."""
    codecs.lookup_error(errors)
    return codecs.lookup(encoding).name
