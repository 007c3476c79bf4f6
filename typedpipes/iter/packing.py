"""Packing documents of tokens into blocks of one length."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import Field
from typing import Any, ClassVar, Never, Protocol, TypedDict, Unpack, overload

import numpy as np
import torch

from typedpipes.core.model.arguments import at_least
from typedpipes.core.model.node import Need
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.passes import running
from typedpipes.core.typecheck.element_types import item_type
from typedpipes.hints import (
    Hint,
    Shape,
    annotate,
    array_spec,
    describe,
    fields_of,
    guarantees,
    origin_of,
    record_kind,
    subscript,
    type_arguments,
    union_members,
    union_of,
    unwrap,
)
from typedpipes.iter._blocks import Arrays, Document, Layout, Options, layout_for

__all__ = ["Packer"]


class NamedTupleRecord(Protocol):
    def _asdict(self) -> dict[str, Any]: ...


class DataclassRecord(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Field[Any]]]


class AttrsRecord(Protocol):
    __attrs_attrs__: ClassVar[Any]


class StructRecord(Protocol):
    __struct_fields__: ClassVar[tuple[str, ...]]


class ModelRecord(Protocol):
    def model_dump(self) -> dict[str, Any]: ...


type Record = (
    Mapping[str, object]
    | NamedTupleRecord
    | DataclassRecord
    | AttrsRecord
    | StructRecord
    | ModelRecord
)


class Filling(TypedDict, total=False):
    """The keywords that have no bearing on the type of a block."""

    eos: float | Mapping[str, object] | None
    cut: bool
    pad: float | Mapping[str, object]


@functional_datapipe("pack")
class Packer[Out](IterDataPipe[Out], kind="flat_map", holds=1, saves=True, draws=False):
    """Join documents of tokens end to end, and cut them into blocks of `length`.

    >>> list(IterableWrapper([[1, 2, 3], [4, 5]]).pack(2))
    [[1, 2], [3, 4], [5]]
    >>> documents = IterableWrapper([{"input_ids": [7, 8]}, {"input_ids": [9]}])
    >>> list(documents.pack(5, eos=0, positions="position_ids"))
    [{'input_ids': [7, 8, 0, 9, 0], 'position_ids': [0, 1, 2, 0, 1]}]

    Arrays give arrays, tensors give tensors, and records of equally long sequences give records.
    Any other iterable gives lists. Under workers, each split packs its own documents, and so has
    its own last block.

    Args:
        length: The number of tokens in a block.
        drop_last: Drop the last block if it is not full.
        eos: A token to put after each document. For records it goes to the only field or to
            `input_ids`, and a tokenizer's other fields get their usual values. A dict gives a
            value by field.
        positions: The name of a field to add to each record, which counts from 0 at the start of
            each document and of each block. The blocks are then dicts, unless `into` is given.
        cut: If false, a document that does not fit starts the next block, and every block is
            padded to `length`. A document that is longer than a block is then an error.
        pad: The token that pads, or a dict by field. Other fields get 0, and `labels` gets -100.
        into: The record type of the blocks, which are validated. Fields that it does not declare
            are left out.
    """

    @overload
    def __init__(  # For elements of unknown type, which would otherwise be taken for arrays.
        self: Packer[Any],
        datapipe: Iterable[Never],
        length: int,
        drop_last: bool = False,
        **filling: Unpack[Filling],
    ) -> None: ...
    @overload
    def __init__(
        self: Packer[torch.Tensor],
        datapipe: Iterable[torch.Tensor],
        length: int,
        drop_last: bool = False,
        **filling: Unpack[Filling],
    ) -> None: ...
    @overload
    def __init__[R: np.ndarray[Any, Any] | Record](
        self: Packer[R],
        datapipe: Iterable[R],
        length: int,
        drop_last: bool = False,
        **filling: Unpack[Filling],
    ) -> None: ...
    @overload
    def __init__[T](
        self: Packer[list[T]],
        datapipe: Iterable[Iterable[T]],
        length: int,
        drop_last: bool = False,
        *,
        eos: T | None = None,
        cut: bool = True,
        pad: T = ...,
    ) -> None: ...
    @overload
    def __init__(
        self: Packer[dict[str, Any]],
        datapipe: Iterable[Record],
        length: int,
        drop_last: bool = False,
        *,
        positions: str,
        **filling: Unpack[Filling],
    ) -> None: ...
    @overload
    def __init__(
        self,
        datapipe: Iterable[Record],
        length: int,
        drop_last: bool = False,
        *,
        positions: str | None = None,
        into: type[Out],
        **filling: Unpack[Filling],
    ) -> None: ...
    def __init__(
        self,
        datapipe: Iterable[Any],
        length: int,
        drop_last: bool = False,
        *,
        eos: object = None,
        positions: str | None = None,
        cut: bool = True,
        pad: object = 0,
        into: type[Out] | None = None,
    ) -> None:
        if positions is not None and not isinstance(positions, str):
            raise TypeError(
                f'`positions` must be a name, such as "position_ids", but got {describe(positions)}'
            )
        if into is not None and record_kind(into) is None:
            raise TypeError(f"`into` must be a record type but got {describe(into)}")
        if into is not None and positions is not None and positions not in (fields_of(into) or ()):
            raise ValueError(f"`positions` is {positions!r}, which `into` must declare too")
        if pad is None and not cut:
            raise ValueError("`pad` must be a token but got None; if there is none, pad with `eos`")
        self.datapipe = as_pipe(datapipe)
        self.length = at_least("length", length, 1)
        self.drop_last, self.cut = drop_last, cut
        self.options = Options(eos, 0 if cut else pad, positions, into)

    def _element_type(self) -> Hint:
        if self.options.into is not None:
            return self.options.into
        if self.options.positions is not None:
            return dict[str, Any]
        return _packed_type(self.datapipe.element_type)

    def _needs(self) -> list[Need]:
        is_record = any(map(record_kind, union_members(self.datapipe.element_type)))
        return [] if is_record else [Need(self.datapipe, Iterable[Any])]

    def __iter__(self) -> Iterator[Out]:
        run, length, cut = running(self), self.length, self.cut
        has_eos = self.options.eos is not None
        layout: Layout | None = None
        pieces: list[Document] = []
        room = length
        # What is left after a block is always the tail of one document, so a save point is just
        # the offset of that tail.
        start = run.resumed or 0

        def block(ends: bool, padding: int = 0) -> Any:
            assert layout is not None
            try:
                return layout.join(pieces, ends, padding)
            except Exception as error:
                run.fail(error)
            finally:
                pieces.clear()

        for element in self.datapipe:
            try:
                if layout is None:
                    layout = layout_for(element, self.options, origin_of(self.element_type) is list)
                document = layout.read(element)
                size = len(document) + has_eos
                if size > length and not cut:
                    raise ValueError(
                        f"A document has {size} tokens, so it can't stay whole in a block of "
                        f"{length}. Truncate or filter out long documents first, or pass `cut=True`"
                    )
            except Exception as error:
                run.fail(error, element)
                continue
            if size > room and not cut:
                yield block(True, room)
                room = length
                run.save_point(0, reread=True)
            while size - start >= room:
                pieces.append(document[start : start + room])
                start, room = start + room, length
                yield block(start == size)
                if run.saves:
                    run.save_point(start, reread=True)
            if start < size:
                # A list is copied, since its source may reuse it. Slicing an array only costs time.
                pieces.append(document[start:] if start or type(layout) is not Arrays else document)
                room -= size - start
            start = 0
        if pieces and not self.drop_last:
            yield block(True, 0 if cut else room)


def _packed_type(hint: Hint) -> Hint:
    """The type of the blocks, which keeps nothing that `hint` says of a document's length."""
    if len(members := union_members(hint)) > 1:
        return union_of(map(_packed_type, members))
    if (bare := unwrap(hint)[0]) is Any:
        return Any
    if fields := fields_of(hint):
        stays = all(guarantees(_packed_field(each.hint), each.hint) for each in fields.values())
        return bare if stays else Any
    if pair := type_arguments(bare, Mapping):
        stays = pair[1] is object or guarantees(_packed_field(pair[1]), pair[1])
        return bare if stays else subscript(Mapping, (pair[0], _packed_field(pair[1])))
    if spec := array_spec(hint):
        words = spec.shape.words if spec.shape else []
        if not words or not words[0].isdecimal():
            return hint
        shape = Shape(" ".join(["_", *words[1:]]))
        return annotate(spec.kind, (shape,) if spec.dtype is None else (shape, spec.dtype))
    return subscript(list, [item_type(hint)]) if guarantees(hint, Iterable[Any]) else Any


def _packed_field(hint: Hint) -> Hint:
    if guarantees(hint, tuple[Any, ...]):
        return subscript(tuple, (item_type(hint), ...))
    return _packed_type(hint)
