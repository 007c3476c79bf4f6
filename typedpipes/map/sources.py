"""Ops that make a map-style pipe."""

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import islice
from typing import Any, Protocol, overload
from weakref import WeakKeyDictionary

from typedpipes.core.model.arguments import function
from typedpipes.core.model.node import WHOLE_ELEMENT, Need, graph_of
from typedpipes.core.pipes.base import IterDataPipe, MapDataPipe
from typedpipes.core.pipes.edits import Trial
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import STORED, as_pipe
from typedpipes.core.run.failures import located
from typedpipes.core.run.passes import Pass, current_pass
from typedpipes.core.run.settings import Settings
from typedpipes.core.run.starting import run_with
from typedpipes.core.typecheck.edges import column_type
from typedpipes.core.typecheck.element_types import item_type, needs_of
from typedpipes.hints import Hint, describe, signature_of, substitute, type_arguments, type_of

__all__ = ["IterToMapConverter", "SequenceWrapper"]

#: How many elements are fetched as copies, which is more than most batches hold.
_TRIED = 512
#: The ids of the wrappers that have listed their keys in each pass.
_listed_in: WeakKeyDictionary[Pass, set[int]] = WeakKeyDictionary()


class Indexed[Out](Protocol):
    """A sequence, an array or one of torch's datasets."""

    def __getitem__(self, index: int, /) -> Out: ...


class SequenceWrapper[T](MapDataPipe[T], kind="map", draws=False):
    """Make a map-style pipe of a sequence, a mapping or a dataset.

    >>> pipe = SequenceWrapper({"a": 1, "b": 2})
    >>> pipe["b"], list(pipe)
    (2, [1, 2])

    A function below is tried on copies of the first elements that are fetched, and gets copies of
    all if it edits one.

    Args:
        sequence: What to index.
        deepcopy: Wrap a copy of it.
    """

    def __init__(self, sequence: Mapping[Any, T] | Indexed[T], deepcopy: bool = False) -> None:
        if not hasattr(type(sequence), "__getitem__"):
            raise TypeError(
                f"`sequence` must support indexing but got {describe(sequence)}; wrap it in "
                "`list(...)`, or use `IterableWrapper`"
            )
        self.sequence: Any = copy.deepcopy(sequence) if deepcopy else sequence
        self._key_list: list[Any] = []
        self._trial = Trial()

    def _source_holders(self) -> list[object]:
        return [self.sequence] if isinstance(self.sequence, MapDataPipe) else []

    def _element_type(self) -> Hint:
        kind = type_of(self.sequence)
        return pair[1] if (pair := type_arguments(kind, Mapping)) else item_type(kind)

    def _needs(self) -> list[Need]:
        return []

    def _index_order(self) -> Sequence[Any]:
        if not isinstance(self.sequence, Mapping):
            return super()._index_order()
        if self._keys_may_have_changed():
            self._key_list = list(self.sequence)
        return self._key_list

    def _keys_may_have_changed(self) -> bool:
        """Ops ask for the keys at each index, so all are read only once in a pass."""
        keys, mapping, run = self._key_list, self.sequence, current_pass.get()
        if run is not None and id(self) not in (listed := _listed_in.setdefault(run, set())):
            listed.add(id(self))
            return True
        if len(keys) != len(mapping) or keys[:1] != list(islice(mapping, 1)):
            return True
        # A dict puts a key that is new, or has been moved, at its end.
        return isinstance(mapping, dict) and keys[-1:] != list(islice(reversed(mapping), 1))

    def __getitem__(self, index: Any) -> T:
        element: T = self.sequence[index]
        return self._trial.lend(element) if self._trial.is_open else element

    def __len__(self) -> int:
        return len(self.sequence)


def as_map_pipe[T](source: MapDataPipe[T]) -> MapDataPipe[T]:
    """The source of a one-input op, which may be anything that can be indexed."""
    pipe = source if isinstance(source, MapDataPipe) else SequenceWrapper(source)
    start_trials(pipe)
    return pipe


def start_trials(pipe: MapDataPipe[Any], batch_size: int = 1) -> None:
    """Have the wrappers above `pipe` find out whether a new reader edits their elements."""
    for each, _ in graph_of(pipe).values():
        if isinstance(each, SequenceWrapper) and isinstance(each.sequence, STORED):
            each._trial = Trial(_TRIED + batch_size, each._trial.edited)


@functional_datapipe("to_map_datapipe")
class IterToMapConverter[V](MapDataPipe[V], kind="map", draws=False):
    """Read a stream of `(key, value)` pairs into memory, on first use, to index it by key.

    >>> IterableWrapper([("a", 1), ("b", 2)]).to_map_datapipe()["b"]
    2

    `key_value_fn` makes the pair from an element. A key that comes twice is an error.

    Args:
        key_value_fn: Makes a `(key, value)` pair of an element.
    """

    @overload
    def __init__(self, datapipe: IterDataPipe[tuple[Hashable, V]]) -> None: ...
    @overload
    def __init__[T](
        self, datapipe: IterDataPipe[T], key_value_fn: Callable[[T], tuple[Hashable, V]]
    ) -> None: ...
    def __init__(
        self, datapipe: IterDataPipe[Any], key_value_fn: Callable[[Any], Any] | None = None
    ) -> None:
        self.datapipe = as_pipe(datapipe)
        self.key_value_fn = key_value_fn and function("key_value_fn", key_value_fn)
        self._loaded: SequenceWrapper[V] | None = None

    def _source_holders(self) -> list[object]:
        return [self.datapipe]

    def _element_type(self) -> Hint:
        fn = self.key_value_fn
        pair = substitute(signature_of(fn).returns, {}) if fn else self.datapipe.element_type
        return column_type(pair, 1)

    def _index_order(self) -> Sequence[Any]:
        return self._load()._index_order()

    def _forget(self) -> None:
        self._loaded = None

    def _needs(self) -> list[Need]:
        return needs_of(self.key_value_fn, (self.datapipe, WHOLE_ELEMENT))

    def _load(self) -> SequenceWrapper[V]:
        if self._loaded is None:
            values: dict[Hashable, V] = {}
            # Every worker needs all of it, and in the same order.
            for index, element in enumerate(run_with(self.datapipe, Settings(nested=True, seed=0))):
                try:
                    key, value = self.key_value_fn(element) if self.key_value_fn else element
                    if key in values:
                        raise ValueError(f"The key {describe(key)} comes twice; make keys unique")
                except Exception as error:
                    raise located(error, self, index=index)  # noqa: B904
                values[key] = value
            self._loaded = SequenceWrapper(values)
        return self._loaded

    def __getitem__(self, index: Any) -> V:
        values: Mapping[Any, V] = self._load().sequence
        try:
            return values[index]
        except KeyError:
            raise IndexError(f"No element has the key {describe(index)}") from None

    def __len__(self) -> int:
        return len(self._load())
