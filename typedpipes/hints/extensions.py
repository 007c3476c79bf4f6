"""The checkers that users and libraries have registered with typeguard."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple, get_args, get_origin

lazy import typeguard


class Registered(NamedTuple):
    """A checker, and the hint that it was found for."""

    hint: Any
    metadata: tuple[object, ...]
    checker: Callable[..., object]
    #: It was found for the hint's class, and not for its metadata, so it alone judges a value.
    decides: bool

    def objection(self, value: object) -> str | None:
        """What the checker says is wrong with a value, if anything."""
        every_item = typeguard.CollectionCheckStrategy.ALL_ITEMS
        config = typeguard.TypeCheckConfiguration(collection_check_strategy=every_item)
        memo = typeguard.TypeCheckMemo({}, {}, config=config)
        try:
            self.checker(value, get_origin(self.hint) or self.hint, get_args(self.hint), memo)
        except typeguard.TypeCheckError as error:
            return str(error)
        return None

    def holds(self, value: object) -> bool:
        """Whether the checker accepts a value."""
        return self.objection(value) is None


def registered(hint: Any, metadata: tuple[object, ...] = ()) -> Registered | None:
    """The checker for a hint with this metadata, other than typeguard's own."""
    origin, args = get_origin(hint) or hint, get_args(hint)
    is_standard = getattr(origin, "__module__", "") in sys.stdlib_module_names
    if is_standard and not metadata and "typeguard" not in sys.modules:
        return None  # No plug-in is likely to be worth the import.
    for lookup in typeguard.checker_lookup_functions:
        is_own = getattr(lookup, "__module__", "") == "typeguard._checkers"
        if not is_own and (checker := lookup(origin, args, metadata)):
            return Registered(
                hint, metadata, checker, not metadata or bool(lookup(origin, args, ()))
            )
    return None


def lookups() -> list[object]:
    """What has been registered so far."""
    return getattr(sys.modules.get("typeguard"), "checker_lookup_functions", [])
