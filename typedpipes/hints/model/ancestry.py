"""A class's bases, with the type arguments that it passes to each."""

import io
import tempfile
from collections.abc import Iterator
from typing import IO, Any, Generic, Protocol, get_args, is_protocol

from typedpipes.hints.model.resolution import resolve
from typedpipes.hints.model.syntax import Hint, bind, origin_of, substitute, variables_in

STREAMS = (io.IOBase, IO, tempfile._TemporaryFileWrapper)
_MARKERS = (Generic, object, Protocol)


def class_of(hint: Hint) -> Any:
    """`list` for both `list` and `list[int]`."""
    return origin_of(hint) or hint


def is_typeddict(cls: object) -> bool:
    """`typing.is_typeddict`, for those made with typing-extensions too."""
    return isinstance(cls, type) and issubclass(cls, dict) and hasattr(cls, "__required_keys__")


def parameters_of(cls: type) -> tuple[Any, ...]:
    """The type variables of a class, also of one like `class Chunk(list[T])` with no `Generic`."""
    own = vars(cls)
    declared = own.get("__parameters__")
    if isinstance(declared, tuple):
        return declared
    return variables_in(own.get("__orig_bases__", ()))


def bindings_of(hint: Hint) -> dict[Any, Hint]:
    """What `Box[int]` says about the variables of `Box`."""
    return bind(parameters_of(class_of(hint)), get_args(hint))


def lineage(hint: Hint) -> Iterator[Hint]:
    """`hint`, then its bases as it sees them, depth first: `Chunk[int]`, `list[int]`."""
    yield hint
    cls = class_of(hint)
    bindings = bindings_of(hint)
    written = vars(cls).get("__orig_bases__", ())
    bases = [base for base in written if isinstance(class_of(base), type)]
    bases += [base for base in cls.__bases__ if base not in map(class_of, bases)]
    for base in bases:
        if class_of(base) not in _MARKERS:
            yield from lineage(substitute(resolve(base, cls), bindings))


def is_subclass(cls: type, base: type) -> bool:
    """`issubclass`, for the classes that it refuses or gets wrong too."""
    if base is IO:
        return issubclass(cls, STREAMS)
    if is_typeddict(base):
        return any(class_of(ancestor) is base for ancestor in lineage(cls))
    if is_protocol(base):
        return base in cls.__mro__
    return issubclass(cls, base)


def admitted_classes(cls: type) -> tuple[type, ...]:
    """The classes whose instances pass as `cls`: an `int` is accepted as a `float`."""
    if cls is float:
        return float, int
    return (complex, float, int) if cls is complex else (cls,)
