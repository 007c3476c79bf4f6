"""The debug run: checking each element, and following it back to its source."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from typedpipes.core.model.node import WHOLE_ELEMENT, Need, Node, contract_of, sources_of
from typedpipes.core.model.provenance import Provenance, Trail, provenance_text, stated_provenance
from typedpipes.core.run.failures import located
from typedpipes.core.run.passes import Pass
from typedpipes.core.typecheck.edges import (
    MISSING,
    argument_for,
    check_edges_once,
    column_type,
    shares_sizes,
)
from typedpipes.core.typecheck.element_types import binding_type_of, solved_types
from typedpipes.hints import (
    ValidationError,
    compile_check,
    compile_joint_check,
    guarantees,
    joint_mismatch,
    mismatch,
)

if TYPE_CHECKING:
    from typedpipes.core.run.plan.stages import Stage

#: The map-style pipe whose `__getitem__` is running.
_indexing: ContextVar[Node | None] = ContextVar("indexing", default=None)


def _own_check(pipe: Node) -> Callable[[object], bool] | None:
    """The test for a stage's output, unless that is right whenever its input was."""
    hint = binding_type_of(pipe)
    inputs = sources_of(pipe) if contract_of(pipe).passes_through else []
    known = [binding_type_of(source) for source in inputs] or [Any]
    return None if all(guarantees(each, hint) for each in known) else compile_check(hint)


def _size_check(pipe: Node) -> Callable[[object, object], ValidationError | None] | None:
    """The test that a stage's input and the output made from it agree on their named sizes."""
    terms, needs = contract_of(pipe), solved_types(pipe).binding_needs
    if terms.kind != "map" or terms.holds or [need.column for need in needs] != [WHOLE_ELEMENT]:
        return None
    hints = needs[0].hint, binding_type_of(pipe)
    if not (shares_sizes(hints[1]) and (agree := compile_joint_check(hints))):
        return None

    def conflict(given: object, made: object) -> ValidationError | None:
        if made is given or agree((given, made)):
            return None
        at, error = joint_mismatch((given, made), hints)
        return error if at else None  # The function has reshaped its input in place.

    return conflict


def traced(elements: Iterator[Any], run: Pass) -> Iterator[Any]:
    """Check a stage's output, and note the provenance of each element."""
    pipe, trail = run.stage.pipe, run.trail
    assert trail is not None
    is_own = run.stage.borrowed is None
    passes, size_conflict = (_own_check(pipe), _size_check(pipe)) if is_own else (None, None)
    try:
        for element in elements:
            source: Provenance = run.source
            if source is not None:
                run.source, run.stated = None, False
            else:
                source = stated_provenance(element)
                run.stated = source is not None
                source = source or trail.claim(element)
            run.yielded_source = source
            run.yielded += 1
            if passes is not None and not passes(element):
                _reject(mismatch(element, binding_type_of(pipe)), run, source)
            elif size_conflict and (conflict := size_conflict(trail.last_element, element)):
                _reject(conflict, run, source)
            else:
                yield element
    except Exception as error:
        if not hasattr(error, "typedpipes_facts"):
            located(error, pipe, index=run.yielded)
        raise


def _reject(
    error: ValidationError, run: Pass, source: Provenance, reader: Node | None = None
) -> None:
    text = provenance_text(source, error.path)
    try:
        located(error, run.stage.pipe, index=run.yielded - 1, source=text, reader=reader)
        if run.stage.settings.on_error is None:
            raise error
        run.stage.settings.on_error(error)
    finally:
        del error  # Its traceback holds this frame.


class _Want(NamedTuple):
    """Needs that the types alone do not prove: one, or several that share named sizes."""

    needs: list[Need]
    passes: Callable[[Any], bool]  # Of the one argument, or of a tuple of them.
    reader: Node

    def objection(self, element: object) -> ValidationError | None:
        """The error for an element that does not meet the needs."""
        if len(self.needs) == 1:
            (need,) = self.needs
            value = argument_for(need, element)
            if value is MISSING or self.passes(value):
                return None
            error = mismatch(value, need.hint)
        else:
            values = tuple(argument_for(need, element) for need in self.needs)
            if any(value is MISSING for value in values) or self.passes(values):
                return None
            at, error = joint_mismatch(values, [need.hint for need in self.needs])
            need = self.needs[at]
        if need.column is WHOLE_ELEMENT:
            return error
        path = (need.column, *error.path)
        return ValidationError.at(need.hint, path, error.expected, error.found, error.position)


class Receiver:
    """The reading end of an edge."""

    def __init__(self, trail: Trail, handed_up: list[_Want], reader: Stage, source: Stage) -> None:
        self._trail, self._source = trail, source
        # An op that was told to carry on past bad records is left to do so.
        tolerant = (
            contract_of(reader.pipe).kind and vars(reader.pipe).get("on_error", "raise") != "raise"
        )
        self._wants = handed_up + ([] if tolerant else _unproven(reader.pipe, source.pipe))

    def open(self, producer: Pass, start: Callable[[Pass], Iterator[Any]]) -> Iterator[Any]:
        """Start the source's pass, checking each element for the reader and noting its source."""
        wants, trail = self._wants, self._trail
        if contract_of(self._source.pipe).passes_through:  # The blame belongs further up.
            producer.wanted, wants = wants, []

        def accept(element: object) -> bool:
            source = producer.yielded_source
            for want in wants:
                if error := want.objection(element):
                    _reject(error, producer, source, want.reader)
                    return False
            trail.read += 1
            trail.last, trail.last_element = source, element
            if trail.capacity and source is not None and not producer.stated:
                trail.hold(element, source)
            return True

        return filter(accept, start(producer))


def _unproven(reader: Node, source: Node) -> list[_Want]:
    needs = [need for need in solved_types(reader).binding_needs if need.source is source]
    element = binding_type_of(source)
    wants = [
        _Want([need], compile_check(need.hint), reader)
        for need in needs
        if not guarantees(column_type(element, need.column), need.hint)
    ]
    # Needs of the whole element come from separate functions, whose names are their own.
    arguments = [need for need in needs if need.column is not WHOLE_ELEMENT]
    if agree := compile_joint_check([need.hint for need in arguments]):
        wants.append(_Want(arguments, agree, reader))
    return wants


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
    passes, source = _own_check(pipe), provenance_text(stated_provenance(element))
    if passes is not None and not isinstance(index, slice) and not passes(element):
        raise located(mismatch(element, binding_type_of(pipe)), pipe, index=index, source=source)
    for want in [] if reader is None else _unproven(reader, pipe):
        if error := want.objection(element):
            raise located(error, pipe, index=index, source=source, reader=reader)
    return element
