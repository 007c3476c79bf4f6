"""The two base classes."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import replace
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    ParamSpec,
    Self,
    SupportsIndex,
    TypeForm,
    TypeVar,
    Unpack,
    cast,
)

from torch.utils.data import Dataset, IterableDataset

from typedpipes.core.inspect import explaining
from typedpipes.core.inspect.profiling import Profile, profile
from typedpipes.core.model.arguments import OnError, at_least, none_or_at_least
from typedpipes.core.model.construction import label_of, name_of
from typedpipes.core.model.contract import Terms
from typedpipes.core.model.node import Node, attributes_of, contract_of, graph_of
from typedpipes.core.pipes import pickling
from typedpipes.core.pipes.metaclass import PipeMeta
from typedpipes.core.run.rng import derive_seed
from typedpipes.core.run.settings import WHOLE
from typedpipes.core.typecheck.declarations import declared_type
from typedpipes.core.typecheck.edges import check_edges
from typedpipes.core.typecheck.element_types import (
    binding_type_of,
    element_type_of,
    revise,
    solved_types,
)
from typedpipes.hints import Hint, format_hint, require_hint, substitute
from typedpipes.hints.relations.overlap import may_fit
lazy from typedpipes.core.inspect.observing import DEFAULT_LIMIT, Observation, observe

if TYPE_CHECKING:
    from typedpipes_methods import IterMethods as UsersIterMethods
    from typedpipes_methods import MapMethods as UsersMapMethods

    from typedpipes.core.pipes.methods import IterMethods, MapMethods

    class _IterMethods(UsersIterMethods, IterMethods): ...

    class _MapMethods(UsersMapMethods, MapMethods): ...

else:
    _IterMethods = type("_IterMethods", (), {"__module__": __name__})
    _MapMethods = type("_MapMethods", (), {"__module__": __name__})

T_co = TypeVar("T_co", covariant=True)
R = TypeVar("R")
P = ParamSpec("P")


def _applies_to_graph[F: Callable[..., object]](method: F) -> F:
    """Mark a method that a run calls only where a subclass has replaced it."""
    vars(method)["applies_to_graph"] = True
    return method


class _ElementType:
    """The type of the elements: declared on a class, solved on an instance."""

    def __get__(self, pipe: Node | None, cls: type[Node]) -> Hint:
        if pipe is not None:
            return element_type_of(pipe)
        if not hasattr(cls, "_is_iter_pipe"):
            return Any
        variables = getattr(cls, "__type_params__", ())
        defaults = {
            each: substitute(each.__default__, {}) for each in variables if each.has_default()
        }
        return substitute(declared_type(cls), defaults)


class Pipe(Node, metaclass=PipeMeta):
    """The methods that `IterDataPipe` and `MapDataPipe` share."""

    element_type = _ElementType()
    #: Always None. The `__getstate__` of a class that was written for torch's DataPipes reads it.
    getstate_hook = None

    def reset(self) -> None:
        """Called on a class of yours before each pass. Here it does nothing."""

    def declare(self, **terms: Unpack[Terms]) -> None:
        """In `__init__`, set the terms of the op's contract that depend on its arguments.

        Args:
            kind: "map", "flat_map" or "whole".
            scope: What a "whole" op must see whole: the "stream", a "split" or each "file".
            holds: The most inputs that it holds at once.
            random: It draws from `running(self).rng(self.seed)`.
            passes_through: It yields every input unchanged.
            fixed_input: It must see the same input in every epoch.
            reads_files: Each input is a file, and the outputs are its records.
            endless: It reads its input again and again.
            saves: It notes its own save points.
            draws: Its own loop may draw from the global generators.
        """
        vars(self)["_contract"] = replace(self._contract, **terms)

    def pipe(
        self, op: Callable[Concatenate[Self, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Apply an op that has no method: `pipe.pipe(Op, 3)` is `Op(pipe, 3)`.

        Args:
            op: A class or function that takes a pipe first.
            args: Its other arguments.
            kwargs: Its keywords.
        """
        return op(self, *args, **kwargs)

    def reinforce_type(self, expected_type: TypeForm[Any]) -> Self:
        """Narrow the element type of this one instance, and return it.

        >>> IterableWrapper([1, 2]).reinforce_type(int).element_type
        <class 'int'>

        Args:
            expected_type: The narrower type.
        """
        hint = require_hint(expected_type)
        if not may_fit(hint, binding_type_of(self)):
            raise TypeError(
                f"Expected `expected_type` as a subtype of {format_hint(self.element_type)}, "
                f"but found {format_hint(hint)}; `reinforce_type` can only narrow"
            )
        vars(self)["_reinforced"] = (hint,)
        revise()
        return self

    def check_types(self) -> Self:
        """Raise TypeError if a stage can never accept what its source yields. Reads no data."""
        check_edges(self)
        return self

    def explain(self) -> str:
        """The stages as text, with their element types and the place where work is split."""
        return explaining.explain(self)

    def to_mermaid(self) -> str:
        """The graph as a Mermaid flowchart, which GitHub and many notebooks draw."""
        return explaining.to_mermaid(self)

    def profile(self, limit: int | None = None) -> Profile:
        """Read `limit` elements, or all, and return each stage's counts and own time.

        >>> IterableWrapper(range(9)).batch(4).profile().stages[-1].elements_out
        3

        Args:
            limit: How many elements to read. By default, all.
        """
        return profile(self._as_stream(), none_or_at_least("limit", limit, 0))

    def _as_stream(self) -> Any:
        return self if self._is_iter_pipe else self.to_iter_datapipe()  # type: ignore[attr-defined]

    def observe(self, limit: int | None = None) -> Observation:
        """Read a sample, and return the real types, shapes and ranges at each stage.

        Args:
            limit: How many elements to read. By default, 200.
        """
        return observe(self._as_stream(), DEFAULT_LIMIT if limit is None else limit)

    @_applies_to_graph
    def set_epoch(self, epoch: int) -> Self:
        """Choose the epoch of the passes to come, and so the order of each seeded shuffle.

        >>> pipe = IterableWrapper(range(9)).shuffle(seed=0)
        >>> list(pipe.set_epoch(1)) == list(pipe.set_epoch(1)) != list(pipe.set_epoch(2))
        True

        Trainers call this. `DataLoader2` counts epochs by itself.

        Args:
            epoch: The epoch's number, from 0.
        """
        for pipe, _ in graph_of(self).values():
            vars(pipe)["_epoch"] = at_least("epoch", epoch, 0)
        return self

    @_applies_to_graph
    def set_seed(self, seed: int) -> Self:
        """Seed this op if it is a random one, or else each random op above it.

        Args:
            seed: The seed.
        """
        for number, op in enumerate(self._random_ops("set_seed", "seed")):
            op.seed = derive_seed(seed, number) if number else seed
        return self

    def set_shuffle(self, shuffle: bool = True) -> Self:
        """Switch this op on or off if it is a shuffle, or else each shuffle above it.

        Args:
            shuffle: Whether to shuffle.
        """
        for op in self._random_ops("set_shuffle", "enabled"):
            op.enabled = shuffle
        return self

    def _random_ops(self, method: str, setting: str) -> list[Any]:
        def has_setting(op: Node) -> bool:
            return contract_of(op).random and setting in vars(op)

        if has_setting(self):
            return [self]
        if ops := [op for op, _ in graph_of(self).values() if has_setting(op)]:
            return ops
        raise ValueError(f"`{method}` found no shuffle in this pipe; add `.shuffle()` first")

    def __len__(self) -> int:
        raise TypeError(f"{name_of(self)} does not know its length; see `.set_length()`")

    def _stated_length(self, length: int) -> int:
        """The length that the user gave the op, where -1 means none."""
        if length == -1:
            return Pipe.__len__(self)
        if self._part not in (None, WHOLE):
            raise TypeError(f"The length of {name_of(self)} is that of the whole, not of a shard")
        return length

    def _length_unless_skipping(self, source: Sized, on_error: OnError) -> int:
        """The length of an op that gives one output for each input that it does not skip."""
        return len(source) if on_error == "raise" else Pipe.__len__(self)

    def __bool__(self) -> bool:
        # Without this, `if pipe:` would raise for a pipe of unknown length.
        try:
            return len(self) > 0
        except TypeError:
            return True

    def __repr__(self) -> str:
        labels = [label_of(pipe) for pipe, _ in explaining.shown_graph(self).values()]
        if len(labels) > 4:
            labels[1:-2] = [f"({len(labels) - 3} more)"]
        return f"<{format_hint(self._own_hint())}: {' -> '.join(labels)}>"

    def _own_hint(self) -> Hint:
        base: Any = IterDataPipe if self._is_iter_pipe else MapDataPipe
        return base[self.element_type]

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if type(self).__reduce__ is not object.__reduce__:
            return self.__reduce__()
        return pickling.loads, pickling.dumps(self, self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        solved_types(self)
        fresh = [pipe for pipe, _ in graph_of(self, lambda p: id(p) in memo).values()]
        fresh = [pipe for pipe in fresh if id(pipe) not in memo]
        memo.update({id(pipe): object.__new__(type(pipe)) for pipe in fresh})
        for pipe in fresh:  # Sources first, so that the depth of the graph does not matter.
            twin = memo[id(pipe)]
            if hasattr(twin, "__setstate__"):
                twin.__setstate__(copy.deepcopy(pipe.__getstate__(), memo))
            else:
                for name, value in attributes_of(pipe).items():
                    object.__setattr__(twin, name, copy.deepcopy(value, memo))
        return cast(Self, memo[id(self)])

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        if self._construction:
            vars(twin)["_construction"] = replace(self._construction, local={})
        return twin

    if not TYPE_CHECKING:  # A checker that saw this would accept every misspelt method.

        def __getattr__(self, name):
            if hasattr(super(), "__getattr__"):  # A mixin's, such as `nn.Module`'s.
                return super().__getattr__(name)
            raise _no_such_attribute(self, name)


def _no_such_attribute(pipe: Pipe, name: str) -> AttributeError:
    cls = type(pipe)
    if isinstance(found := getattr(cls, name, None), property):
        found.__get__(pipe)  # It raised AttributeError itself, and that error is the useful one.
    message = f"{cls.__name__!r} object has no attribute {name!r}"
    if isinstance(pipe, MapDataPipe) and hasattr(IterDataPipe, name):
        message += ". It is a method of streams: add `.to_iter_datapipe()` before it"
    return AttributeError(message, name=name, obj=pipe)  # From which Python suggests a near name.


class IterDataPipe(Pipe, IterableDataset[T_co], _IterMethods):
    """A description of a stream of elements. Subclass it and write `__iter__`.

    >>> from collections.abc import Iterator
    >>> class Squares(IterDataPipe[int]):
    ...     def __iter__(self) -> Iterator[int]:
    ...         yield from (n * n for n in range(4))
    >>> list(Squares().batch(2))
    [[0, 1], [4, 9]]

    A class that divides its work through `get_worker_info()` says so with the class keyword
    `splits_itself=True`, or with `splits_itself="ranks"` if it divides it among ranks too.
    """

    _is_iter_pipe = True

    @abstractmethod
    def __iter__(self) -> Iterator[T_co]: ...

    if not TYPE_CHECKING:

        def __getitem__(self, index):
            raise TypeError(
                f"{name_of(self)} is a stream, which has no indices. Use `next(iter(pipe))` for "
                "its first element, or `list(pipe.header(n))` for the first n"
            )

    def __add__(self, other: Dataset[T_co]) -> IterDataPipe[T_co]:  # type: ignore[override]
        return self.concat(other)  # type: ignore[arg-type]


class MapDataPipe(Pipe, Dataset[T_co], Iterable[T_co], _MapMethods):
    """A description of elements that are fetched by index. Subclass it and write `__getitem__`.

    >>> class Squares(MapDataPipe[int]):
    ...     def __getitem__(self, index: int) -> int:
    ...         return index * index
    ...     def __len__(self) -> int:
    ...         return 4
    >>> Squares().map(str)[3], list(Squares())
    ('9', [0, 1, 4, 9])
    """

    _is_iter_pipe = False

    @abstractmethod
    def __getitem__(self, index: Any) -> T_co: ...

    def _index_order(self) -> Sequence[Any]:
        """The indices that iterating the pipe visits."""
        return range(len(self))

    def __iter__(self) -> Iterator[T_co]:
        return iter(Items(self))


class Items(IterDataPipe[T_co], kind="whole", scope="split", draws=False):
    """The run in which a map-style pipe is read, which gives its shuffles their seed."""

    def __init__(self, datapipe: MapDataPipe[T_co]) -> None:
        self.datapipe = datapipe

    def __iter__(self) -> Iterator[T_co]:
        source = self.datapipe
        for key in source._index_order():
            yield source[key]
