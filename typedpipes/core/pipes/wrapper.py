"""Making a pipe of a plain iterable."""

import copy
import gc
import io
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Sequence, Set, Sized
from contextlib import suppress
from itertools import islice, pairwise, starmap
from types import CellType
from typing import Any, Literal

import numpy as np
import torch
from torch.utils.data import get_worker_info

from typedpipes.core.foreign import reader_for
from typedpipes.core.foreign.reader import is_loading
from typedpipes.core.model.construction import stage_text
from typedpipes.core.model.digests import Contents
from typedpipes.core.model.node import Need, Node, attributes_of
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.edits import protected
from typedpipes.core.run.passes import running
from typedpipes.core.typecheck.element_types import item_type
from typedpipes.hints import Hint, describe, signature_of, type_of

_INDEXED = (list, tuple, range, str, bytes, np.ndarray, torch.Tensor)
_ORDERED = (*_INDEXED, deque, Sequence, Mapping, MappingView)
#: The containers that hand out the same objects in every pass.
STORED = (list, tuple, deque, dict, frozendict, MappingView, np.ndarray, torch.Tensor)


class IterableWrapper[T](IterDataPipe[T], kind="whole", scope="split", saves=True, draws=False):
    """Make a pipe of an iterable, or of a function that makes one for each pass.

    >>> list(IterableWrapper(range(3))), list(IterableWrapper(lambda: (c for c in "ab")))
    ([0, 1, 2], ['a', 'b'])

    An iterator can be read once; a second pass is an error. A function below is tried on copies
    of a list's first elements, and gets copies of all if it edits one. Datasets of Hugging Face,
    webdataset and torch's DataPipes are divided among workers and ranks with no mark.
    `splits_itself=True` says that the iterable divides its work through `get_worker_info()`, and
    `splits_itself="ranks"` that it divides it among ranks too.

    Args:
        iterable: The elements, or a function that makes an iterable of them.
        deepcopy: Copy the iterable for each pass.
        splits_itself: True if it divides its work among workers, and "ranks" if among ranks too.
    """

    def __init__(
        self,
        iterable: Iterable[T] | Callable[[], Iterable[T]],
        deepcopy: bool = False,
        *,
        splits_itself: bool | Literal["ranks"] = False,
    ) -> None:
        if not (_is_iterable(iterable) or callable(iterable)):
            raise TypeError(
                f"`iterable` must be iterable, or a function that makes an iterable, but got "
                f"{describe(iterable)}"
            )
        self.iterable = iterable
        self.deepcopy = deepcopy
        self.splits_itself = splits_itself
        self._passes = _Counter()
        if isinstance(iterable, IterDataPipe):
            self.declare(kind="map")
        elif reader := reader_for(iterable):
            self.declare(saves=reader.seeks)
            # Holding a function tells a run that this stage may draw random numbers.
            self._read = type(reader).elements if reader.runs_code() else None
        elif not isinstance(iterable, (Node, set, frozenset, *_ORDERED)):
            self.declare(kind=None, saves=False)

    def _source_holders(self) -> list[object]:
        return [self.iterable] if isinstance(self.iterable, Node) else []

    def _element_type(self) -> Hint:
        source: Any = self.iterable
        return item_type(type_of(source) if _is_iterable(source) else signature_of(source).returns)

    def _needs(self) -> list[Need]:
        return []

    def __iter__(self) -> Iterator[T]:
        run = running(self)
        source: Any = self.iterable
        if not _is_iterable(source):
            source = source()
        elif isinstance(source, Iterator) and not isinstance(source, Node):
            self._use_up()
        is_format_1 = run.stage.settings.format == 1
        if isinstance(source, set | frozenset) and is_loading(run) and not is_format_1:
            source = self._in_fixed_order(source)
        if self.deepcopy and not run.stage.inputs and not isinstance(source, Iterator):
            source = copy.deepcopy(source)
        if (reader := reader_for(source)) and not is_format_1:
            return reader.as_it_is(run) if self.splits_itself else reader.elements(run)
        elements = _from(0 if run.stage.inputs or reader else run.seek(), source)
        return protected(elements, run) if isinstance(source, STORED) else elements

    def _in_fixed_order(self, items: Set[Any]) -> list[Any]:
        """A set's own order differs between processes."""
        with suppress(TypeError):
            ordered = sorted(items)
            if all(starmap(operator.lt, pairwise(ordered))):  # Sets of sets sort only in part.
                return ordered
        by_content = {Contents().of(item): item for item in items}
        if len(by_content) < len(items):
            raise TypeError(
                f"{stage_text(self)}, wraps a set whose items can't be sorted, so its order may "
                "differ between processes. Wrap `sorted(items, key=...)` instead"
            )
        return [by_content[content] for content in sorted(by_content)]

    def _use_up(self) -> None:
        if get_worker_info() is not None and _reads_a_file(self.iterable):
            raise TypeError(
                f"{stage_text(self)}, reads an open file, whose position workers would share. "
                "Pass a function that opens it, or use `IterableWrapper([path]).open_files()`"
            )
        self._passes.count += 1
        if self._passes.count > 1:
            raise RuntimeError(
                f"{stage_text(self)}, wraps an iterator that has been read already. Pass a "
                "function that makes it, as in `IterableWrapper(lambda: make_generator())`"
            )

    def __len__(self) -> int:
        if not isinstance(self.iterable, Sized):
            return super().__len__()
        reader = None if self._part is None else reader_for(self.iterable)
        if reader and not reader.has_even_shares():
            raise TypeError(
                f"How {stage_text(self)}, divides among splits is not known; see `.set_length()`"
            )
        return len(self.iterable)


class _Counter:
    """Shared by a pipe and the copies of it that run."""

    count = 0


def _from[T](start: int, source: Iterable[T]) -> Iterator[T]:
    # Without `__iter__`, Python would read on until any IndexError, even one from a bug.
    is_dataset = isinstance(source, Sized) and not hasattr(source, "__iter__")
    if isinstance(source, range):
        return iter(source[start:])  # type: ignore[arg-type]
    if is_dataset or (start and isinstance(source, _INDEXED)):
        sequence: Any = source
        return (sequence[index] for index in range(start, len(sequence)))
    return islice(source, start, None) if start else iter(source)


def _reads_a_file(iterator: object, depth: int = 6) -> bool:
    """Whether this is an open file, or a chain of iterators over one."""
    if isinstance(iterator, io.IOBase):
        return not isinstance(iterator, io.BytesIO | io.StringIO)
    parts = [*gc.get_referents(iterator), *attributes_of(iterator).values()] if depth else []
    links = (part for part in parts if isinstance(part, Iterator | CellType | tuple))
    return any(_reads_a_file(link, depth - 1) for link in islice(links, 16))


def _is_iterable(value: object) -> bool:
    cls = type(value)
    return hasattr(cls, "__iter__") or (hasattr(cls, "__getitem__") and not callable(value))


def as_pipe[T](source: Iterable[T]) -> IterDataPipe[T]:
    """The source of a one-input op, which may be any iterable."""
    if isinstance(source, IterDataPipe):
        return source
    if not _is_iterable(source):
        raise TypeError(f"The source must be a pipe or an iterable but got {describe(source)}")
    wrapper = IterableWrapper(source)
    vars(wrapper)["_implied"] = True  # The user wrote no such stage, so it is not shown as one.
    return wrapper


def only_pipes(op: str, sources: Iterable[object], kind: type = IterDataPipe) -> None:
    """Refuse an input of a many-input op that is not a pipe of the right kind."""
    sources = list(sources)
    if not sources:
        raise ValueError(f"`{op}` needs at least one {kind.__name__} but got none")
    for source in sources:
        if not isinstance(source, kind):
            wrapper = "IterableWrapper" if kind is IterDataPipe else "SequenceWrapper"
            raise TypeError(
                f"Each input of `{op}` must be {kind.__name__} but got {describe(source)}; "
                f"wrap it in `{wrapper}`"
            )
