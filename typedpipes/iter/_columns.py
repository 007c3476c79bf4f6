"""Calling a user's function on an element or on some of its columns, and the types of that."""

import copy
from collections import UserDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NotRequired, TypedDict, TypeVar

from typedpipes.core.model.arguments import function
from typedpipes.core.model.construction import show
from typedpipes.core.model.node import WHOLE_ELEMENT, Need, Node
from typedpipes.core.typecheck.edges import column_type, positional_types
from typedpipes.core.typecheck.element_types import element_type_of, item_type, needs_of
from typedpipes.hints import (
    Hint,
    Typed,
    fields_of,
    guarantees,
    origin_of,
    record_kind,
    solve,
    subscript,
    type_arguments,
    union_of,
    written_signature,
)

#: A key or an index of the element, or several that become the function's arguments.
type Columns = Hashable | Sequence[Hashable]

_Result = TypeVar("_Result")
_APPEND = -1


class Call:
    """How an op calls its function: on which columns, with what else, and where the result goes."""

    def __init__(
        self,
        input_col: Columns = None,
        output_col: Columns = None,
        fn_args: Sequence[object] | None = None,
        fn_kwargs: Mapping[str, object] | None = None,
    ) -> None:
        if input_col is None and output_col is not None:
            raise ValueError("`output_col` must be None when `input_col` is None")
        if isinstance(output_col, list | tuple):
            if len(output_col) != 1:
                raise ValueError(f"`output_col` must be one column but got {output_col!r}")
            output_col = output_col[0]
        self.columns: list[Any] = [WHOLE_ELEMENT if input_col is None else input_col]
        if isinstance(input_col, list | tuple):
            if not input_col:
                raise ValueError("`input_col` must name at least one column but got none")
            self.columns = list(input_col)
        self.output_col: Any = output_col
        self.args = tuple(fn_args or ())
        self.kwargs = dict(fn_kwargs or {})

    @property
    def whole(self) -> bool:
        """Whether the function takes the element itself."""
        return self.columns[0] is WHOLE_ELEMENT

    def checked(self, name: str, fn: Callable[..., Any]) -> Callable[..., Any]:
        """Return the argument `name`, which must be a function that can be called in this way."""
        function(name, fn)
        if self.whole and not self.args and not self.kwargs:
            return fn
        try:
            signature = written_signature(fn, follow_wrapped=False)
        except TypeError, ValueError:  # Many built-in functions have none.
            return fn
        try:
            signature.bind(*self.columns, *self.args, **self.kwargs)
        except TypeError as error:
            raise ValueError(
                f"`{name}` must take {len(self.columns)} argument(s) for `input_col`, then "
                f"`fn_args` and `fn_kwargs`, but {show(fn)}{signature} does not: {error}"
            ) from None
        return fn

    def reader(self, fn: Callable[..., Any]) -> Callable[[Any], Any]:
        """A function from an element to the result of `fn`."""
        columns, args, kwargs = self.columns, self.args, self.kwargs
        if self.whole:
            return (lambda element: fn(element, *args, **kwargs)) if args or kwargs else fn
        if len(columns) == 1 and not args and not kwargs:
            column = columns[0]
            return lambda element: fn(element[column])
        return lambda element: fn(*[element[column] for column in columns], *args, **kwargs)

    def editor(self, fn: Callable[..., Any]) -> Callable[[Any], Any]:
        """A function from an element to a new one that holds the result of `fn`."""
        read = self.reader(fn)
        if self.whole:
            return read
        store = self._store

        def edit(element: Any) -> Any:
            kind, result = type(element), read(element)
            if kind is dict or kind is list:
                return store(element.copy(), result)
            if not isinstance(element, tuple):
                is_shallow = isinstance(element, list | dict | UserDict)
                return store(copy.copy(element) if is_shallow else copy.deepcopy(element), result)
            items = store(list(element), result)
            keeps_fields = (
                kind is not tuple and hasattr(kind, "_make") and len(items) == len(element)
            )
            return kind._make(items) if keeps_fields else tuple(items)

        return edit

    def _store(self, row: Any, result: object) -> Any:
        first, *merged = self.columns
        if self.output_col is None:
            row[first] = result
            if merged and isinstance(row, list):
                merged = sorted((column % len(row) for column in merged), reverse=True)
            for column in merged:
                del row[column]
        elif self.output_col == _APPEND and isinstance(row, list):
            row.append(result)
        else:
            row[self.output_col] = result
        return row

    def needs(self, source: Node, fn: Callable[..., Any]) -> list[Need]:
        """What the function's parameters ask of the source."""
        return needs_of(fn, *((source, column) for column in self.columns))

    def result_type(self, source: Node, fn: Callable[..., Any], returns: Hint = _Result) -> Hint:
        """The type that `fn` returns, or what the variable in the pattern `returns` stands for."""
        element = element_type_of(source)
        return result_type(fn, [column_type(element, each) for each in self.columns], returns)

    def edited_type(self, source: Node, fn: Callable[..., Any]) -> Hint:
        """The type of what `editor(fn)` returns."""
        element, result = element_type_of(source), self.result_type(source, fn)
        if self.whole:
            return result
        try:
            return self._edited_type(element, result)
        except LookupError, TypeError:  # No such column, which the first element will show.
            return Any

    def _edited_type(self, element: Hint, result: Hint) -> Hint:
        if (items := positional_types(element)) is not None:
            edited = tuple(self._store(list(items), result))
            if record_kind(element) != "namedtuple" or len(edited) != len(items):
                return subscript(tuple, edited)
            return element if all(map(guarantees, edited, items, strict=False)) else Any
        if record_kind(element) == "typeddict":
            fields = fields_of(element) or {}
            hints = {name: field.hint for name, field in fields.items()}
            after = self._store(dict(hints), result)
            if after == hints:
                return element
            optional = {name for name, field in fields.items() if not field.required}
            for name in optional & after.keys():
                after[name] = NotRequired[after[name]]
            return TypedDict(f"Edited{element.__name__}", after)  # type: ignore[operator]
        if origin_of(element) is list:
            return subscript(list, [union_of([item_type(element), result])])
        if origin_of(element) is dict and (pair := type_arguments(element, Mapping)):
            return subscript(dict, (pair[0], union_of([pair[1], result])))
        return Any


def result_type(fn: Callable[..., Any], given: list[Hint], returns: Hint = _Result) -> Hint:
    """The type that `fn` returns for arguments of the `given` types."""
    names: list[Any] = [TypeVar(f"A{n}") for n in range(len(given))]
    pairs = [(name, Typed(hint)) for name, hint in zip(names, given, strict=True)]
    pattern: Any = Callable
    (variable,) = getattr(returns, "__parameters__", (returns,))
    return solve([*pairs, (pattern[names, returns], fn)]).given.get(variable, Any)
