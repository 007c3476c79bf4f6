"""The checks that need no data: edges whose types can never fit, and constructors' arguments."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Never, TypeAliasType, get_args, is_protocol

from typedpipes.core.model.construction import Summary, arguments_of, constructor_of, stage_text
from typedpipes.core.model.node import (
    WHOLE_ELEMENT,
    Need,
    Node,
    contract_of,
    graph_of,
    local_facts,
    sources_of,
)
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
    binding_only,
    extra_items,
    fields_of,
    format_hint,
    format_rows,
    get_field,
    issubinstance,
    issubtype,
    mismatch,
    origin_of,
    overlaps,
    printable,
    record_kind,
    size_names,
    type_arguments,
    union_members,
    union_of,
    unwrap,
)
from typedpipes.hints.display.reprs import abridged
from typedpipes.hints.model.ancestry import class_of
from typedpipes.hints.model.records import protocol_members
from typedpipes.hints.model.scopes import is_users_own

MISSING = sentinel("MISSING")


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
    if is_protocol(class_of(bare := unwrap(hint)[0])):
        return protocol_members(bare)[0].get(column, Any)
    if mapping := type_arguments(hint, Mapping):
        return mapping[1]
    return item_type(hint) if isinstance(column, int) and issubtype(hint, Sequence[Any]) else Any


@binding_only()
def check_edges(root: Node) -> None:
    """Raise TypeError for the first stage whose input or arguments can never be right."""
    for pipe, _ in graph_of(root).values():
        for need in solved_types(pipe).binding_needs:
            _check_need(pipe, need)
        if conflict := getattr(type(pipe), "_conflict", lambda _: None)(pipe):
            raise TypeError(f"{conflict}\n{format_rows({'stage': stage_text(pipe)})}")
        check_constructor(type(pipe), arguments_of(pipe))


def _check_need(reader: Node, need: Need) -> None:
    element = element_type_of(need.source)
    if problem := _missing_column(element, need.column):
        rows = {"stage": stage_text(need.source), "next": stage_text(reader)}
        raise TypeError(f"{printable(problem)}\n{format_rows(rows)}")
    given = column_type(element, need.column)
    if not overlaps(given, need.hint):
        rows = {
            "yields": f"{format_hint(given)}{_place(need)}",
            "stage": stage_text(need.source),
            "wants": format_hint(need.hint),
            "next": stage_text(reader),
        }
        raise TypeError(
            f"A stage yields {format_hint(given)} but the next one wants "
            f"{format_hint(need.hint)}; convert the elements or fix an annotation\n"
            + format_rows(rows)
        )


def _place(need: Need) -> str:
    return "" if need.column is WHOLE_ELEMENT else f" at [{need.column!r}]"


def _missing_column(hint: Hint, column: Any) -> str | None:
    """Why no element of type `hint` has this column, if that is so."""
    if len(members := union_members(hint)) > 1:
        problems = [_missing_column(member, column) for member in members]
        return problems[0] if all(problems) else None
    if isinstance(column, int) and (items := positional_types(hint)) is not None:
        fits = -len(items) <= column < len(items)
        return (
            None if fits else f"{format_hint(hint)} has {len(items)} items, so no column {column}"
        )
    fields = fields_of(hint) if isinstance(column, str) else None
    if fields is None or column in fields or extra_items(hint) not in (object, Never):
        return None
    nearest = "".join(f"write {name!r}, or " for name in get_close_matches(column, fields, n=1))
    return (
        f"{format_hint(hint)} has no field {column!r}, only {abridged(map(repr, fields), 12)}; "
        f"{nearest}add the field to the type"
    )


def explanation(pipe: Node, element: object) -> str | None:
    """What the annotations of a stage that failed on `element` have against it, if anything.

    Here those of installed packages count too.
    """
    terms, needs = contract_of(pipe), solved_types(pipe).needs
    if (terms.holds and terms.kind != "map") or len(sources_of(pipe)) != 1:
        return None  # The element may be a batch, or come from any of the sources.
    for need in needs:
        value = argument_for(need, element)
        if value is not MISSING and not issubinstance(value, need.hint):
            return (
                f"it is annotated to take {format_hint(need.hint)}{_place(need)}, "
                f"but got {mismatch(value, need.hint).found_and_where}"
            )
    return None


def shares_sizes(result: Hint) -> bool:
    """Whether a function's result must have the sizes that it names in common with the arguments.

    One that is written as a `type` alias need not: `resize(image: Image) -> Image` is right.
    """
    return bool(size_names(result)) and not isinstance(class_of(result), TypeAliasType)


def argument_for(need: Need, element: object) -> object:
    """The part of an element that `need` is about, or `MISSING`, which the op itself reports."""
    try:
        return element if need.column is WHOLE_ELEMENT else get_field(element, need.column)
    except LookupError, TypeError:
        return MISSING


def check_edges_once(root: Node) -> None:
    """As `check_edges`, unless that passed and no graph has changed since."""
    local = local_facts(root)
    if local.get("checked") != revision():
        check_edges(root)
        local["checked"] = revision()


def check_constructor(cls: type, arguments: Iterable[tuple[inspect.Parameter, object]]) -> None:
    """Check the arguments against their hints. A pipe's elements are left to its edge."""
    constructor = inspect.unwrap(constructor_of(cls)[1])
    if not is_users_own(constructor):
        return  # A library may say `int` and take a numpy integer too, as this one does.
    hints = annotations_of(constructor)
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
