"""The debug run: checking each element, and following it back to its source."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from typedpipes.core.edges import check_edges_once, column_type
from typedpipes.core.element_types import element_type_of, solved_types
from typedpipes.core.failures import located
from typedpipes.core.node import WHOLE_ELEMENT, Need, Node, is_built_in, is_ours
from typedpipes.core.origin import stage_text
from typedpipes.core.passes import Pass
from typedpipes.core.sources import Source, Trail, source_text, stated_source
from typedpipes.hints import ValidationError, compile_check, guarantees, mismatch

if TYPE_CHECKING:
    from typedpipes.core.stages import Stage

#: The map-style pipe whose `__getitem__` is running.
_indexing: ContextVar[Node | None] = ContextVar("indexing", default=None)


def _own_check(pipe: Node) -> Callable[[object], bool] | None:
    """The test for a stage's output, unless that is right whenever its input was."""
    trusted = is_built_in(type(pipe)) and not (pipe._traits.unverified or pipe._narrows())
    # A subclass or a subscript may declare more than the op's loop can vouch for.
    declared = pipe._reinforced or "__orig_class__" in vars(pipe) or not is_ours(type(pipe))
    hint = element_type_of(pipe)
    if (trusted and not declared) or guarantees(Any, hint):
        return None
    return compile_check(hint)


def traced(elements: Iterator[Any], run: Pass) -> Iterator[Any]:
    """Check a stage's output, and note the source of each element."""
    pipe, trail = run.stage.pipe, run.trail
    assert trail is not None
    passes = None if run.stage.borrowed is not None else _own_check(pipe)
    try:
        for element in elements:
            given, run.source = run.source, None
            claimed = None if given else trail.claim(element)
            source = run.yielded_source = given or stated_source(element) or claimed
            run.yielded += 1
            if passes is None or passes(element):
                yield element
            else:
                _reject(mismatch(element, element_type_of(pipe)), run, source)
    except Exception as error:
        if not hasattr(error, "typedpipes_facts"):
            located(error, pipe, index=run.yielded)
        raise


def _reject(error: ValidationError, run: Pass, source: Source, **more: str) -> None:
    text = source_text(source, error.path)
    try:
        located(error, run.stage.pipe, index=run.yielded - 1, source=text, **more)
        if run.stage.settings.on_error is None:
            raise error
        run.stage.settings.on_error(error)
    finally:
        del error  # Its traceback holds this frame.


class Receiver:
    """The reading end of an edge."""

    def __init__(self, trail: Trail, reader: Stage, source: Node) -> None:
        self._trail = trail
        self._reader = reader.pipe
        # An op that was told to carry on past bad records is left to do so.
        tolerant = reader.built_in and vars(reader.pipe).get("on_error", "raise") != "raise"
        self._needs = [] if tolerant else _unproven(reader.pipe, source)

    def receiving(self, elements: Iterator[Any], producer: Pass) -> Iterator[Any]:
        """Check each element against what the reader asks for, and note its source."""
        needs, record, reader = self._needs, self._trail.record, self._reader

        def accept(element: object) -> bool:
            source = producer.yielded_source
            if needs and (error := _unmet(needs, element)):
                try:
                    _reject(error, producer, source, wanted_by=stage_text(reader))
                finally:
                    del error
                return False
            record(element, source)
            return True

        return filter(accept, elements)


def _unproven(reader: Node, source: Node) -> list[tuple[Need, Callable[[object], bool]]]:
    return [
        (need, compile_check(need.hint))
        for need in solved_types(reader).needs
        if need.source is source
        and not guarantees(column_type(element_type_of(source), need.column), need.hint)
    ]


def _unmet(
    needs: list[tuple[Need, Callable[[object], bool]]], element: Any
) -> ValidationError | None:
    for need, passes in needs:
        if need.column is WHOLE_ELEMENT:
            if not passes(element):
                return mismatch(element, need.hint)
            continue
        try:
            value = element[need.column]
        except (LookupError, TypeError):  # The op reports a missing column itself.
            continue
        if not passes(value):
            inner = mismatch(value, need.hint)
            path = (need.column, *inner.path)
            return ValidationError.at(need.hint, path, inner.expected, inner.found)
    return None


def traced_item(pipe: Node, get: Callable[[Any, Any], Any], index: object) -> Any:
    """Index a map-style pipe, with the checks of a debug run."""
    reader = _indexing.get()
    if reader is None:
        check_edges_once(pipe)
    token = _indexing.set(pipe)
    try:
        element = get(pipe, index)
    finally:
        _indexing.reset(token)
    passes, source = _own_check(pipe), source_text(stated_source(element))
    if passes is not None and not isinstance(index, slice) and not passes(element):
        raise located(mismatch(element, element_type_of(pipe)), pipe, index=index, source=source)
    if reader is not None and (error := _unmet(_unproven(reader, pipe), element)):
        raise located(error, pipe, index=index, source=source, wanted_by=stage_text(reader))
    return element
