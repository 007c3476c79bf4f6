"""The checks that need no data: edges whose types can never fit, and constructors' arguments."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Never, get_args

from typedpipes.core.model.construction import Summary, arguments_of, constructor_of, stage_text
from typedpipes.core.model.node import WHOLE_ELEMENT, Node, graph_of, local_facts
from typedpipes.core.typecheck.element_types import (
    element_type_of,
    item_type,
    item_types_for,
    revision,
    solved_types,
)
from typedpipes.hints import (
    Hint,
    annotations_of,
    extra_items,
    fields_of,
    format_hint,
    format_rows,
    issubinstance,
    issubtype,
    mismatch,
    origin_of,
    overlaps,
    record_kind,
    type_arguments,
    union_members,
    union_of,
    unwrap,
)


def positional_types(hint: Hint) -> tuple[Hint, ...] | None:
    """The type at each position of a named tuple or a tuple of fixed length."""
    bare = unwrap(hint)[0]
    if record_kind(bare) == "namedtuple":
        return tuple(field.hint for field in (fields_of(bare) or {}).values())
    is_fixed = origin_of(bare) is tuple and ... not in get_args(bare)
    return get_args(bare) if is_fixed else None


def column_type(hint: Hint, column: Any) -> Hint:
    """The type of `element[column]` for an element of type `hint`."""
    if column is WHOLE_ELEMENT:
        return hint
    if len(members := union_members(hint)) > 1:
        return union_of([column_type(member, column) for member in members])
    if isinstance(column, int) and (items := positional_types(hint)) is not None:
        return items[column] if -len(items) <= column < len(items) else Any
    if (fields := fields_of(hint)) is not None:
        extra = extra_items(hint)
        return (
            fields[column].hint if column in fields else Any if extra in (object, Never) else extra
        )
    if mapping := type_arguments(hint, Mapping):
        return mapping[1]
    return item_type(hint) if isinstance(column, int) and issubtype(hint, Sequence[Any]) else Any


def check_edges(root: Node) -> None:
    """Raise TypeError for the first stage whose input or arguments can never be right."""
    for pipe, _ in graph_of(root).values():
        for need in solved_types(pipe).needs:
            given = column_type(element_type_of(need.source), need.column)
            if not overlaps(given, need.hint):
                place = "" if need.column is WHOLE_ELEMENT else f" at [{need.column!r}]"
                rows = {
                    "yields": f"{format_hint(given)}{place}",
                    "stage": stage_text(need.source),
                    "wants": format_hint(need.hint),
                    "next": stage_text(pipe),
                }
                raise TypeError(
                    f"A stage yields {format_hint(given)} but the next one wants "
                    f"{format_hint(need.hint)}; convert the elements or fix an annotation\n"
                    + format_rows(rows)
                )
        check_constructor(type(pipe), arguments_of(pipe))


def check_edges_once(root: Node) -> None:
    """As `check_edges`, unless that passed and no graph has changed since."""
    local = local_facts(root)
    if local.get("checked") != revision():
        check_edges(root)
        local["checked"] = revision()


def check_constructor(cls: type, arguments: Iterable[tuple[inspect.Parameter, object]]) -> None:
    """Check the arguments against their hints. A pipe's elements are left to its edge."""
    hints = annotations_of(constructor_of(cls)[1])
    for parameter, value in arguments:
        hint = hints.get(parameter.name, Any)
        if not (
            isinstance(value, Summary) or (isinstance(value, Node) and item_types_for(value, hint))
        ):
            check_argument(cls.__name__, parameter.name, value, hint)


def check_argument(callee: str, name: str, value: object, hint: Hint) -> None:
    """Raise ValidationError unless the argument fits its hint."""
    if not issubinstance(value, hint):
        error = mismatch(value, hint)
        error.details["argument"] = f"`{name}` of {callee}"
        raise error
