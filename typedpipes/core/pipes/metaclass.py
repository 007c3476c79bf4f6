"""The metaclass: checks a pipe class as it is defined, and notes each call of it."""

import functools
import sys
from abc import ABCMeta
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal
from weakref import WeakSet

from typedpipes.core.model.construction import (
    Construction,
    bind,
    constructor_of,
    record_call,
    user_frame,
)
from typedpipes.core.model.contract import UNDECLARED, Contract, Terms
from typedpipes.core.model.levels import Level, before_first_debug_run, current_level
from typedpipes.core.model.node import Node
from typedpipes.core.run.settings import Settings
from typedpipes.core.run.starting import iterate, planned
from typedpipes.core.run.tracing import traced_item
from typedpipes.core.typecheck.declarations import check_definition, declared_type
from typedpipes.core.typecheck.edges import check_constructor

_BEHAVIOUR = {"__iter__", "__getitem__", "__del__", "reset", "apply_sharding"}

_map_style_classes: WeakSet[type] = WeakSet()


class PipeMeta(ABCMeta):
    """The metaclass of `IterDataPipe` and `MapDataPipe`."""

    def __new__(
        mcs,
        name: str,
        bases: tuple[type, ...],
        namespace: dict[str, Any],
        /,
        splits_itself: bool | Literal["ranks"] | None = None,
        **kwargs: Any,
    ) -> Any:
        if splits_itself is not None:
            namespace["splits_itself"] = splits_itself
        terms = {term: kwargs.pop(term) for term in Terms.__optional_keys__ & kwargs.keys()}
        cls: Any = super().__new__(mcs, name, bases, namespace, **kwargs)
        if "_is_iter_pipe" in namespace or not hasattr(cls, "_is_iter_pipe"):
            return cls
        cls._contract = replace(_inherited_contract(cls), **terms)
        # While this package loads, the check is left to first use, which keeps the import quick.
        if hasattr(sys.modules["typedpipes"], "__all__"):
            check_definition(cls, user_frame())
        if not hasattr(cls.set_epoch, "applies_to_graph"):
            _intercept(cls, "set_epoch", _noting_the_call)
        if cls._is_iter_pipe:
            _intercept(cls, "__iter__", _joining_the_run)
            _intercept(cls, "__len__", _measuring_the_share)
        else:
            _map_style_classes.add(cls)
            if _trace_indexing not in before_first_debug_run:
                _trace_indexing()
        return cls

    if not TYPE_CHECKING:  # A checker would take this for the signature of every constructor.

        def __call__(cls, /, *args, **kwargs):
            return _construct(cls, args, kwargs)


def _inherited_contract(cls: type[Node]) -> Contract:
    """The nearest parent's contract, unless what it promises about has been replaced since."""
    for base in cls.__mro__:
        if "_contract" in vars(base):
            return cls._contract
        if vars(base).keys() & _BEHAVIOUR:
            break
    return UNDECLARED


def _construct(cls: Any, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    declared_type(cls)  # Makes the checks that had to wait for a name.
    if current_level() is Level.ALL:
        check_constructor(cls, bind(constructor_of(cls)[2], args, kwargs))
    origin = record_call(args, kwargs)
    made = type.__call__(cls, *args, **kwargs)
    for pipe in made if isinstance(made, list) else [made]:
        if isinstance(pipe, Node) and pipe._construction is None:
            vars(pipe)["_construction"] = origin
            origin = Construction(origin.args, origin.kwargs, origin.file, origin.line)
    return made


def _intercept(cls: type, name: str, wrap: Callable[[Any], Any]) -> None:
    method = getattr(cls, name)
    if not getattr(method, "__isabstractmethod__", False) and (
        getattr(method, "_written", None) is not getattr(method, "__wrapped__", method)
    ):
        wrapper = functools.wraps(method)(wrap(method))
        wrapper._written = method  # type: ignore[attr-defined]
        setattr(cls, name, wrapper)


def _joining_the_run(loop: Callable[[Any], Iterator[Any]]) -> Callable[[Any], Iterator[Any]]:
    def __iter__(self: Any) -> Iterator[Any]:
        through_super = type(self).__iter__ is not __iter__
        return loop(self) if through_super else iterate(self)

    return __iter__


def _noting_the_call(method: Callable[..., Any]) -> Callable[..., Any]:
    def set_epoch(self: Any, *args: Any, **kwargs: Any) -> Any:
        if type(self).set_epoch is set_epoch:
            vars(self)["_epoch_set_by_hand"] = True
        return method(self, *args, **kwargs)

    return set_epoch


def _measuring_the_share(length: Callable[[Any], int]) -> Callable[[Any], int]:
    def __len__(self: Any) -> int:
        if self._rank_share and type(self).__len__ is __len__:
            return len(planned(self, Settings(seed=0)))
        return length(self)

    return __len__


def _checking_in_debug_runs(get: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def __getitem__(self: Any, index: Any) -> Any:
        if current_level() is Level.ALL and type(self).__getitem__ is __getitem__:
            return traced_item(self, get, index)
        return get(self, index)

    return __getitem__


def _trace_indexing() -> None:
    for cls in list(_map_style_classes):
        _intercept(cls, "__getitem__", _checking_in_debug_runs)


before_first_debug_run.append(_trace_indexing)
