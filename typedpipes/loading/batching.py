"""How a loader turns elements into what it yields."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import batched
from typing import Any

from typedpipes.core.model.construction import Construction, method_names, record_call
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.run.global_rng import PrivateRng, reseed_globals
from typedpipes.core.run.rng import derive_seed
from typedpipes.hints import Hint, compile_check, mismatch
from typedpipes.iter.batching import Batcher
from typedpipes.iter.collating import Collator, batch_function
from typedpipes.iter.mapping import Mapper
from typedpipes.loading.conversion import convert, converted_type
from typedpipes.loading.progress import Delivery, SplitState


class SplitBatcher[T](Batcher[T, list[T]], kind="flat_map", saves=True, draws=False):
    """A split's batches. Given a `tail`, it puts the elements of a last, short batch there."""

    tail: list[T] | None = None

    def __init__(self, datapipe: IterDataPipe[T], batch_size: int, drop_last: bool = False) -> None:
        super().__init__(datapipe, batch_size, drop_last, wrapper_class=list)
        self.declare(kind="flat_map")

    def __iter__(self) -> Iterator[Any]:
        batches = super().__iter__()
        return batches if self.tail is None else self._whole(batches, self.tail)

    def _whole(self, batches: Iterator[list[T]], tail: list[T]) -> Iterator[list[T]]:
        for batch in batches:
            if len(batch) == self.batch_size:
                yield batch
            else:
                tail += batch


class Converter(Mapper[Any]):
    """What a loader does with no `batch_size`: arrays become tensors, and tuples lists."""

    def __init__(self, datapipe: IterDataPipe[Any]) -> None:
        super().__init__(datapipe, convert)
        self._calls_user_code = False

    def _element_type(self) -> Hint:
        return converted_type(self.datapipe.element_type)


method_names.update({SplitBatcher: "batch", Converter: "convert"})


@dataclass(frozen=True)
class Batching:
    """A loader's arguments that say what a batch is."""

    size: int | None
    drop_last: bool
    collate_fn: Callable[[Any], Any] | None
    into: Any = None
    pad: Any = None
    #: The call that made the loader, which is where its stages were added.
    call: Construction = field(default_factory=lambda: record_call((), {}), compare=False)

    @property
    def has_code(self) -> bool:
        """Whether it runs its user's code."""
        return self.collate_fn is not None

    def of_pipe(self, pipe: IterDataPipe[Any], tail: list[Any] | None = None) -> IterDataPipe[Any]:
        """Append the batching as stages, so that errors, debug runs and resume know about it."""
        if self.size is not None:
            drops = self.drop_last and tail is None
            pipe = batcher = SplitBatcher(pipe, self.size, **{"drop_last": True} if drops else {})
            batcher.tail = tail
            self._adopt(batcher)
        collator: Any = Collator
        if self.size is None and self.into is None:
            pipe = Mapper(pipe, self.finish) if self.has_code else Converter(pipe)
        else:
            given = (
                {"collate_fn": self.collate_fn}
                if self.has_code
                else {"into": self.into, "pad": self.pad}
            )
            pipe = collator(
                pipe, **{name: each for name, each in given.items() if each is not None}
            )
        self._adopt(pipe)
        return pipe.validate(self.into) if self.has_code and self.into is not None else pipe

    def _adopt(self, stage: IterDataPipe[Any]) -> None:
        if construction := stage._construction:
            construction.file, construction.line = self.call.file, self.call.line

    @cached_property
    def finish(self) -> Callable[[Any], Any]:
        """The function that makes a batch of a list, or converts a single element."""
        if self.collate_fn is None:
            return (
                convert
                if self.size is None and self.into is None
                else batch_function(self.into, self.pad)
            )
        if self.into is None:
            return self.collate_fn
        return partial(_validated, self.collate_fn, self.into)

    def of_elements(self, elements: Iterable[Any], skip: int = 0) -> Iterator[Any]:
        """Batch a plain stream, after its first `skip` batches."""
        size, finish = self.size, self.finish
        groups = elements if size is None else map(list, batched(elements, size, strict=False))
        for number, batch in enumerate(groups):
            if number >= skip and (size is None or len(batch) == size or not self.drop_last):
                yield finish(batch)

    def of_deliveries(
        self, elements: Iterable[Delivery], seed: int, note_dropped: Callable[[], object]
    ) -> Iterator[Delivery]:
        """Batch, in the main process, elements that come from several splits."""
        rng = PrivateRng(seed) if self.has_code else None
        for group in batched(elements, self.size or 1, strict=False):
            if self.drop_last and len(group) != self.size:
                note_dropped()
                return
            states = {split: state for _, notes in group for split, state in notes}
            members = [element for element, _ in group]
            batch = members if self.size else members[0]
            if rng is None:
                yield self.finish(batch), states.items()
                continue
            split, state = max(states.items())
            with rng:
                reseed_globals(derive_seed(seed, split, state.delivered, state.tail_used))
                made = self.finish(batch)
            yield made, states.items()


def _validated(collate_fn: Callable[[Any], Any], into: Hint, samples: Any) -> Any:
    if not compile_check(into)(batch := collate_fn(samples)):
        raise mismatch(batch, into)
    return batch


def tail_elements(tails: Mapping[int, tuple[list[Any], SplitState]]) -> Iterator[Delivery]:
    """The elements of the splits' last, short batches that have not been delivered, in order."""
    for split, (elements, state) in sorted(tails.items()):
        for used in range(state.tail_used, len(elements)):
            yield elements[used], [(split, state._replace(tail_used=used + 1))]
