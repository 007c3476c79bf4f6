"""Turning ops into methods."""

import keyword
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from typedpipes.core.model.construction import method_names
from typedpipes.core.pipes.base import IterDataPipe, MapDataPipe
from typedpipes.hints import written_signature


class Method(NamedTuple):
    """Names a method of `IterDataPipe` or of `MapDataPipe`."""

    owner: type
    name: str


#: The op behind each method.
registered: dict[Method, Callable[..., object]] = {}


def functional_datapipe[Op: Callable[..., object]](
    name: str, *, override: bool = False
) -> Callable[[Op], Op]:
    """Make a pipe class, or a function that takes its source first, a method of every pipe.

    >>> @functional_datapipe("evens")
    ... def evens(source: IterDataPipe[int]) -> IterDataPipe[int]:
    ...     return source.filter(lambda n: n % 2 == 0)
    >>> list(IterableWrapper(range(5)).evens())
    [0, 2, 4]

    The method goes to the kind of pipe that the first parameter is annotated with, or else to
    the op's own kind. A name that another op has is an error, unless `override` is true.

    Args:
        name: The method's name.
        override: Replace another op of that name.
    """
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
        raise TypeError(f'`name` must be a method name, as in ("my_op"), but got {name!r}')

    def register(op: Op) -> Op:
        key = Method(_owner_for(op), name)
        taken_by = registered.get(key, getattr(key.owner, name, None))
        if taken_by is not None and not override and not _is_redefined(taken_by, op):
            raise ValueError(
                f"{key.owner.__name__} already has a method `{name}`, from {_full_name(taken_by)}."
                " Choose another name, or pass `override=True`"
            )

        def method(self: object, /, *args: object, **kwargs: object) -> object:
            return op(self, *args, **kwargs)

        method.__name__, method.__qualname__ = name, f"{key.owner.__name__}.{name}"
        method.__doc__ = op.__doc__
        vars(method)["__wrapped__"] = op  # For `help` and `inspect.signature`.
        setattr(key.owner, name, method)
        registered[key] = op
        method_names.setdefault(op, name)
        return op

    return register


def _is_redefined(before: object, op: object) -> bool:
    """Whether one definition has run twice, as in a notebook. A factory makes different ops."""
    return before is op or (
        _full_name(before) == _full_name(op) and "<locals>" not in _full_name(op)
    )


def _full_name(op: object) -> str:
    return f"{getattr(op, '__module__', '?')}.{getattr(op, '__qualname__', type(op).__name__)}"


def _owner_for(op: Any) -> type:
    is_class = isinstance(op, type)
    if not callable(op) or (is_class and not issubclass(op, IterDataPipe | MapDataPipe)):
        raise TypeError(
            "`functional_datapipe` takes a subclass of IterDataPipe or MapDataPipe, or a "
            f"function whose first parameter is a pipe, but got {op!r}"
        )
    parameters = list(written_signature(op.__init__ if is_class else op).parameters.values())
    source = parameters[is_class:][:1]
    # As text, because the annotation may name things that are not defined yet.
    kind = source and re.match(r"[^[]*\b(Iter|Map)DataPipe\b", str(source[0].annotation))
    is_map = kind[1] == "Map" if kind else is_class and issubclass(op, MapDataPipe)
    return MapDataPipe if is_map else IterDataPipe
