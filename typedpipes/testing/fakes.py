"""A pipe of made-up values that fit a hint."""

from collections.abc import Iterator
from typing import Any, TypeForm

import numpy as np

from typedpipes.core.model.arguments import at_least
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.wrapper import IterableWrapper
from typedpipes.core.run.rng import derive_seed
from typedpipes.hints import Hint, Shape, format_hint, require_hint
from typedpipes.hints.model.constraints import Jaxtyping, constraints_of
from typedpipes.hints.model.forms import forms_of, is_type
from typedpipes.hints.model.syntax import Keyed
from typedpipes.testing.drawing import Drawing, field_hints
from typedpipes.testing.numbers import Unsatisfiable

_MAX_HINTS = 10_000


def fake[T](hint: TypeForm[T], count: int, /, *, seed: int = 0, **sizes: int) -> IterDataPipe[T]:
    """Make a pipe of `count` seeded values that fit `hint`, with its shapes, dtypes and bounds.

    >>> import torch
    >>> from typing import Annotated
    >>> image = Annotated[torch.Tensor, Shape("3 h h"), torch.uint8]
    >>> [tuple(each.shape) for each in fake(image, 2, h=16)]
    [(3, 16, 16), (3, 16, 16)]

    Every pass gives the same values, with any number of workers. A named size that is not given
    is drawn for each record, from 1 to 8. A `Predicate` or a class's own validator is met by
    drawing again, up to 100 times. A hint that can't be met is a `ValueError` that names the field.

    Args:
        hint: The type of the elements.
        count: How many elements the pipe has.
        seed: Chooses the values.
        sizes: The size of each named dimension, as in `h=224`.
    """
    count, resolved = at_least("count", count, 0), require_hint(hint)
    names = set(_size_names(resolved))
    for name, size in sizes.items():
        at_least(name, size, 0)
        if name not in names:
            known = f"its sizes are {', '.join(sorted(names))}" if names else "it names none"
            raise ValueError(f"{format_hint(resolved)} has no size called {name!r}; {known}")
    values = Fakes(resolved, seed, sizes)
    values(0)  # So that a hint that can't be met fails here, and not in some worker.
    pipe: IterDataPipe[T] = IterableWrapper(range(count)).map(values).reinforce_type(resolved)
    return pipe


class Fakes:
    """Makes the value for an index, which depends on no other."""

    def __init__(self, hint: Hint, seed: int, sizes: dict[str, int]) -> None:
        self.hint, self.seed, self.sizes = hint, seed, sizes

    def __call__(self, index: int) -> Any:
        drawing = Drawing(np.random.default_rng(derive_seed(self.seed, index)), self.sizes)
        try:
            return drawing.element(self.hint)
        except Unsatisfiable as error:
            message = f"Cannot fake {format_hint(self.hint)}: {error.place}{error}"
            raise ValueError(message) from error.__cause__


def _size_names(hint: Hint) -> Iterator[str]:
    stack, seen = [hint], {Keyed(hint)}
    while stack and len(seen) < _MAX_HINTS:
        for form in forms_of(stack.pop()):
            for each in constraints_of(form):
                yield from each.names if isinstance(each, Shape | Jaxtyping) else ()
            inner = [*filter(is_type, form.args), *(field_hints(form) or {}).values()]
            stack += [each for each in inner if Keyed(each) not in seen]
            seen.update(map(Keyed, inner))
