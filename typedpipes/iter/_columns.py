"""Calling a user's function on an element or on some of its columns, and the types of that."""

import copy
from collections import UserDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Never, TypeVar

from typedpipes.core.model.arguments import function
from typedpipes.core.model.construction import show
from typedpipes.core.model.node import WHOLE_ELEMENT, Need, Node
from typedpipes.core.typecheck.edges import column_type, positional_types
from typedpipes.core.typecheck.element_types import element_type_of, item_type, needs_of
from typedpipes.hints import (
    Hint,
    Typed,
    compile_check,
    extra_items,
    field_names,
    field_values,
    format_hint,
    get_field,
    input_fields,
    mismatch,
    origin_of,
    record_builder,
    record_kind,
    replace_fields,
    solve,
    subscript,
    type_arguments,
    union_members,
    union_of,
    unwrap,
    written_signature,
)
from typedpipes.iter._record_types import edited_type, field_types

#: A key, a field name or an index of the element, or several that become the function's arguments.
type Columns = Hashable | Sequence[Hashable]

_Result = TypeVar("_Result")
_APPEND = -1
_NO_EXTRA = (object, Never)


class Call:
    """How an op calls its function: on which columns, with what else, and where the result goes."""

    #: The type that `into` declared for what `editor` gives.
    into: Hint = None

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
            if not isinstance(column, str):
                return lambda element: fn(element[column])
            return lambda element: fn(
                element[column] if type(element) is dict else get_field(element, column)
            )
        return lambda element: fn(*[get_field(element, each) for each in columns], *args, **kwargs)

    def editor(self, fn: Callable[..., Any]) -> Callable[[Any], Any]:
        """A function from an element to a new one that holds the result of `fn`."""
        read = self.reader(fn)
        if self.whole:
            return validating(read, self.into)
        if record_kind(self.into):
            return validating(self._rebuilding(read), self.into)
        store, replace = self._store, self._replace

        def edit(element: Any) -> Any:
            kind, result = type(element), read(element)
            if kind is dict or kind is list:
                return store(element.copy(), result)
            return (
                tuple(store(list(element), result)) if kind is tuple else replace(element, result)
            )

        return validating(edit, self.into)

    def _replace(self, element: Any, result: object) -> Any:
        kind: Any = type(element)
        if isinstance(element, tuple) and not isinstance(self.columns[0], str):
            items = self._store(list(element), result)
            keeps_fields = hasattr(kind, "_make") and len(items) == len(element)
            return kind._make(items) if keeps_fields else tuple(items)
        if field_names(kind) is not None:
            fields = field_values(element) or {}
            if self._store(dict(fields), result).keys() != fields.keys():
                raise TypeError(_fixed_fields(kind))
            return replace_fields(element, {self.target: result})
        if isinstance(element, Mapping) and not hasattr(element, "__setitem__"):
            return kind(self._store(dict(element), result))
        is_shallow = isinstance(element, list | dict | UserDict)
        return self._store(copy.copy(element) if is_shallow else copy.deepcopy(element), result)

    def _rebuilding(self, read: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """An editor that makes the declared record, of whatever kind the element is."""
        names, build = list(input_fields(self.into) or ()), record_builder(self.into)
        keeps_all = record_kind(self.into) == "typeddict" or extra_items(self.into) not in _NO_EXTRA
        by_name = isinstance(self.columns[0], str)

        def rebuild(element: Any) -> Any:
            if not by_name and isinstance(element, tuple | list):
                items = self._store(list(element), read(element))
                if len(items) > len(names):
                    raise mismatch(tuple(items), self.into)
                return build(dict(zip(names, items, strict=False)))
            values = self._store(dict(field_values(element) or {}), read(element))
            return build(values if keeps_all else {n: values[n] for n in names if n in values})

        return rebuild

    @property
    def target(self) -> Any:
        """The column that gets the result."""
        return self.columns[0] if self.output_col is None else self.output_col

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
        return self._result_type(element, fn, returns)

    def _result_type(self, element: Hint, fn: Callable[..., Any], returns: Hint) -> Hint:
        fields = field_types(element) or {}
        given = [fields.get(each) or column_type(element, each) for each in self.columns]
        return result_type(fn, given, returns)

    def edited_type(self, source: Node, fn: Callable[..., Any]) -> Hint:
        """The type of what `editor(fn)` returns, unless `into` says."""
        if self.whole:
            return self.result_type(source, fn)
        members = union_members(element_type_of(source))
        try:
            return union_of(
                [self._edited_type(each, self._result_type(each, fn, _Result)) for each in members]
            )
        except LookupError, TypeError:  # No such column, which `check_types` reports.
            return Any

    def _edited_type(self, element: Hint, result: Hint) -> Hint:
        bare, fields = unwrap(element)[0], field_types(element)
        items = positional_types(element)
        if items is not None and not isinstance(self.columns[0], str):
            edited = self._store(list(items), result)
            if fields is None or len(edited) != len(fields):
                return subscript(tuple, edited)
            return edited_type(bare, dict(zip(fields, edited, strict=True)))
        if fields is not None:
            return edited_type(bare, self._store(fields, result))
        if origin_of(bare) is list:
            return subscript(list, [union_of([item_type(bare), result])])
        if origin_of(bare) in (dict, frozendict) and (pair := type_arguments(bare, Mapping)):
            key = union_of([pair[0], type(self.target)]) if self.output_col is not None else pair[0]
            return subscript(origin_of(bare), (key, union_of([pair[1], result])))
        return Any

    def conflict(self, source: Node) -> str | None:
        """Why the result can never be stored in the source's elements, if it cannot."""
        element = element_type_of(source)
        if self.whole or record_kind(self.into) or not isinstance(self.columns[0], str):
            return None
        is_class = record_kind(element) not in (None, "typeddict", "frozendict")
        if not is_class or extra_items(element) not in _NO_EXTRA:
            return None
        merges = self.output_col is None and len(self.columns) > 1
        fits = not merges and self.target in (field_types(element) or ())
        return None if fits else _fixed_fields(element)


def _fixed_fields(record: Hint) -> str:
    return (
        f"The fields of {format_hint(record)} are fixed, so `map` cannot add or merge them. Name "
        "one of them as `output_col`, or declare the result: `pipe.into(Out).map(...)`"
    )


def validating[**P](fn: Callable[P, Any], hint: Hint) -> Callable[P, Any]:
    """`fn`, made to raise for a result that does not fit `hint`, if there is one."""
    if hint is None:
        return fn
    passes = compile_check(hint)

    def validated(*args: P.args, **kwargs: P.kwargs) -> Any:
        if passes(result := fn(*args, **kwargs)):
            return result
        raise mismatch(result, hint)

    return validated


def result_type(fn: Callable[..., Any], given: list[Hint], returns: Hint = _Result) -> Hint:
    """The type that `fn` returns for arguments of the `given` types."""
    names: list[Any] = [TypeVar(f"A{n}") for n in range(len(given))]
    pairs = [(name, Typed(hint)) for name, hint in zip(names, given, strict=True)]
    pattern: Any = Callable
    (variable,) = getattr(returns, "__parameters__", (returns,))
    return solve([*pairs, (pattern[names, returns], fn)]).given.get(variable, Any)
