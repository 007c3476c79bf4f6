"""What the ops that make their elements by calling a function have in common."""

from collections.abc import Iterator

from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.validators import checked_elements
from typedpipes.hints import Hint, format_hint, overlaps
from typedpipes.iter._columns import Call


class FunctionOp[Out](IterDataPipe[Out], kind="flat_map", draws=False):
    """An op whose elements come from a function, and whose type `into` may declare."""

    _call: Call

    def _result_type(self) -> Hint:
        """The type of its elements, as far as the function's annotations tell."""
        raise NotImplementedError

    def _element_type(self) -> Hint:
        return self._result_type() if self._call.into is None else self._call.into

    def _conflict(self) -> str | None:
        into = self._call.into
        return None if into is None else disagreement(self._result_type(), into)

    def _validated(self, outputs: Iterator[Out]) -> Iterator[Out]:
        into = self._call.into
        return outputs if into is None else checked_elements(self, into, outputs)


def disagreement(result: Hint, declared: Hint) -> str | None:
    if overlaps(result, declared):
        return None
    return (
        f"The function gives {format_hint(result)} where `into` declares {format_hint(declared)}; "
        "fix the function or the declared type"
    )
