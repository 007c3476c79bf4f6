"""The debug run: checking each element, and following it back to its source."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from typedpipes.core.model.failures import located
from typedpipes.core.model.node import WHOLE_ELEMENT, Need, Node, contract_of, sources_of
from typedpipes.core.model.provenance import Source, Trail, source_text, stated_source
from typedpipes.core.run.passes import Pass
from typedpipes.core.typecheck.edges import check_edges_once, column_type
from typedpipes.core.typecheck.element_types import element_type_of, solved_types
from typedpipes.hints import ValidationError, compile_check, get_field, guarantees, mismatch

if TYPE_CHECKING:
    from typedpipes.core.run.stages import Stage

#: The map-style pipe whose `__getitem__` is running.
_indexing: ContextVar[Node | None] = ContextVar("indexing", default=None)


def _own_check(pipe: Node) -> Callable[[object], bool] | None:
    """The test for a stage's output, unless that is right whenever its input was."""
    hint = element_type_of(pipe)
    inputs = sources_of(pipe) if contract_of(pipe).passes_through else []
    known = [element_type_of(source) for source in inputs] or [Any]
    return None if all(guarantees(each, hint) for each in known) else compile_check(hint)


def traced(elements: Iterator[Any], run: Pass) -> Iterator[Any]:
    """Check a stage's output, and note the source of each element."""
    pipe, trail = run.stage.pipe, run.trail
    assert trail is not None
    passes = None if run.stage.borrowed is not None else _own_check(pipe)
    try:
        for element in elements:
            source: Source = run.source
            if source is not None:
                run.source, run.stated = None, False
            else:
                source = stated_source(element)
                run.stated = source is not None
                source = source or trail.claim(element)
            run.yielded_source = source
            run.yielded += 1
            if passes is None or passes(element):
                yield element
            else:
                _reject(mismatch(element, element_type_of(pipe)), run, source)
    except Exception as error:
        if not hasattr(error, "typedpipes_facts"):
            located(error, pipe, index=run.yielded)
        raise


def _reject(error: ValidationError, run: Pass, source: Source, reader: Node | None = None) -> None:
    text = source_text(source, error.path)
    try:
        located(error, run.stage.pipe, index=run.yielded - 1, source=text, reader=reader)
        if run.stage.settings.on_error is None:
            raise error
        run.stage.settings.on_error(error)
    finally:
        del error  # Its traceback holds this frame.


class _Want(NamedTuple):
    """A need that the types alone do not prove."""

    need: Need
    passes: Callable[[object], bool]
    reader: Node


class Receiver:
    """The reading end of an edge."""

    def __init__(self, trail: Trail, handed_up: list[_Want], reader: Stage, source: Stage) -> None:
        self._trail, self._source = trail, source
        # An op that was told to carry on past bad records is left to do so.
        tolerant = (
            contract_of(reader.pipe).kind and vars(reader.pipe).get("on_error", "raise") != "raise"
        )
        self._wants = handed_up + ([] if tolerant else _unproven(reader.pipe, source.pipe))

    def open(self, producer: Pass) -> Iterator[Any]:
        """Start the source's pass, checking each element for the reader and noting its source."""
        wants, trail = self._wants, self._trail
        if contract_of(self._source.pipe).passes_through:  # The blame belongs further up.
            producer.wanted, wants = wants, []

        def accept(element: object) -> bool:
            source = producer.yielded_source
            if wants and (want := _first_unmet(wants, element)):
                _reject(_mismatch(want.need, element), producer, source, want.reader)
                return False
            trail.read += 1
            trail.last, trail.last_element = source, element
            if trail.capacity and source is not None and not producer.stated:
                trail.hold(element, source)
            return True

        return filter(accept, self._source.open(producer))


def _unproven(reader: Node, source: Node) -> list[_Want]:
    return [
        _Want(need, compile_check(need.hint), reader)
        for need in solved_types(reader).needs
        if need.source is source
        and not guarantees(column_type(element_type_of(source), need.column), need.hint)
    ]


def _first_unmet(wants: list[_Want], element: Any) -> _Want | None:
    for want in wants:
        try:
            value = (
                element
                if want.need.column is WHOLE_ELEMENT
                else get_field(element, want.need.column)
            )
        except LookupError, TypeError:  # The op reports a missing column itself.
            continue
        if not want.passes(value):
            return want
    return None


def _mismatch(need: Need, element: Any) -> ValidationError:
    if need.column is WHOLE_ELEMENT:
        return mismatch(element, need.hint)
    inner = mismatch(get_field(element, need.column), need.hint)
    return ValidationError.at(need.hint, (need.column, *inner.path), inner.expected, inner.found)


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
    if reader is not None and (want := _first_unmet(_unproven(reader, pipe), element)):
        raise located(
            _mismatch(want.need, element), pipe, index=index, source=source, reader=reader
        )
    return element
