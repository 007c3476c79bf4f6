"""The pipes that check another pipe's elements."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeForm

from typedpipes.core.model.arguments import OnError, error_policy
from typedpipes.core.model.construction import method_names
from typedpipes.core.model.levels import Level, current_level
from typedpipes.core.model.node import Need, Node
from typedpipes.core.model.provenance import provenance_text, stated_provenance
from typedpipes.core.pipes.base import IterDataPipe, MapDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.failures import located
from typedpipes.core.run.passes import running
from typedpipes.hints import Hint, compile_check, compile_loop, mismatch, require_hint


def checked_item[T](pipe: Node, hint: Hint, index: object, element: T) -> T:
    """Return an element of a map-style pipe, which must fit `hint`."""
    if not compile_check(hint)(element):
        source = provenance_text(stated_provenance(element))
        raise located(mismatch(element, hint), pipe, index=index, source=source)
    return element


def checked_elements[T](op: Node, hint: Hint, elements: Iterable[T]) -> Iterator[T]:
    """Yield the elements that fit `hint`, and fail the pass of `op` for the others."""
    fail = running(op).fail
    loop: Callable[..., Iterator[T]] = compile_loop(hint)
    return loop(elements, lambda element: fail(mismatch(element, hint), element))


@functional_datapipe("validate")
class Validator[T](IterDataPipe[T], kind="map", draws=False):
    """Check every element against a type, at any validation level, and narrow to that type.

    >>> list(IterableWrapper([1, "two", 3]).validate(int, on_error="skip"))
    [1, 3]

    Args:
        hint: The type that every element must have.
        on_error: What becomes of an element that does not fit: "raise", "skip" or a function.
    """

    def __init__(
        self, datapipe: Iterable[object], hint: TypeForm[T], *, on_error: OnError = "raise"
    ) -> None:
        self.datapipe = as_pipe(datapipe)
        self.hint = require_hint(hint)
        self.on_error = error_policy(on_error)

    def _element_type(self) -> Hint:
        return self.hint

    def _needs(self) -> list[Need]:
        return []

    def __iter__(self) -> Iterator[T]:
        elements: Iterable[Any] = self.datapipe
        return checked_elements(self, self.hint, elements)

    def __len__(self) -> int:
        return self._length_unless_skipping(self.datapipe, self.on_error)


@functional_datapipe("validate")
class MapValidator[T](MapDataPipe[T], kind="map", draws=False):
    """Check each element against a type as it is fetched, and narrow to that type.

    >>> SequenceWrapper([1, "two"]).validate(int)[0]
    1

    Args:
        hint: The type that every element must have.
    """

    def __init__(self, datapipe: MapDataPipe[object], hint: TypeForm[T]) -> None:
        self.datapipe = datapipe
        self.hint = require_hint(hint)

    def _element_type(self) -> Hint:
        return self.hint

    def _index_order(self) -> Sequence[Any]:
        return self.datapipe._index_order()

    def __getitem__(self, index: Any) -> T:
        element: Any = self.datapipe[index]
        return checked_item(self, self.hint, index, element)  # type: ignore[no-any-return]

    def __len__(self) -> int:
        return len(self.datapipe)


class _StandIn(Node):
    """Passes for the argument that it checks, as far as attributes go."""

    def __getattr__(self, name: str) -> Any:
        if "datapipe" not in vars(self) or name.startswith("__"):
            raise AttributeError(name)
        return getattr(vars(self)["datapipe"], name)


class CheckedArgument[T](_StandIn, Validator[T], kind="map", draws=False):
    """A pipe of unknown type that was passed to `@argument_validation`."""

    def __init__(self, datapipe: Iterable[object], hint: TypeForm[T], argument: str) -> None:
        super().__init__(datapipe, hint)

    def __iter__(self) -> Iterator[T]:
        unchecked: Iterable[Any] = self.datapipe
        return iter(unchecked) if running(self).level is Level.OFF else super().__iter__()


class CheckedMapArgument[T](_StandIn, MapValidator[T], kind="map", draws=False):
    """As `CheckedArgument`, for a map-style pipe."""

    def __init__(self, datapipe: MapDataPipe[object], hint: TypeForm[T], argument: str) -> None:
        super().__init__(datapipe, hint)

    def __getitem__(self, index: Any) -> T:
        unchecked: MapDataPipe[Any] = self.datapipe
        return unchecked[index] if current_level() is Level.OFF else super().__getitem__(index)


# With `argument`, which is there just to be shown, this makes the stage's label.
method_names.update(dict.fromkeys([CheckedArgument, CheckedMapArgument], "argument_validation"))
