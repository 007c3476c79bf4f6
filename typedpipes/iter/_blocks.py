"""How `pack` takes a document apart, and joins pieces of documents into a block."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from operator import iadd
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch

from typedpipes.hints import (
    Hint,
    compile_check,
    describe,
    field_values,
    input_fields,
    mismatch,
    record_builder,
    replace_fields,
)

_TOKENS = "input_ids"
#: What a tokenizer's other fields hold at a separator and in padding.
_AT_EOS = {"attention_mask": 1, "token_type_ids": 0, "special_tokens_mask": 1}
_AT_PAD = {"attention_mask": 0, "token_type_ids": 0, "special_tokens_mask": 1, "labels": -100}


class Document(Protocol):
    """A document in the form in which it is cut."""

    def __len__(self) -> int: ...
    def __getitem__(self, span: slice, /) -> Self: ...


class Layout(Protocol):
    """The form of the elements, which the blocks keep."""

    def read(self, element: Any) -> Document:
        """Check an element, and return it in a form that can be cut."""

    def join(self, pieces: list[Any], ends: bool, padding: int) -> Any:
        """Make a block of slices, which it may edit if they are lists.

        Each piece ends a document, but the last does so only if `ends`.
        """


class Lists:
    """Any iterables, which give lists."""

    def __init__(self, eos: object, pad: object) -> None:
        self._eos, self._pad = [] if eos is None else [eos], pad

    def read(self, element: Any) -> list[object]:
        if type(element) is list:
            return element
        if isinstance(element, Mapping):
            raise TypeError(f"Expected a sequence of tokens, but found {describe(element)}")
        return list(element)

    def join(self, pieces: list[Any], ends: bool, padding: int) -> Sequence[object]:
        if self._eos:
            for piece in pieces if ends else pieces[:-1]:
                piece += self._eos
        block: list[object] = reduce(iadd, pieces)
        if padding:
            block += [self._pad] * padding
        return block

    def like(self, numbers: np.ndarray[Any, Any]) -> object:
        """Return `numbers` in this form."""
        return numbers.tolist()


class Tuples(Lists):
    """A record's tuples, which must stay tuples for the record to keep its type."""

    def join(self, pieces: list[Any], ends: bool, padding: int) -> Sequence[object]:
        return tuple(super().join(pieces, ends, padding))


class Arrays:
    """Arrays or tensors, which are joined along their first dimension."""

    def __init__(self, first: Any, eos: object, pad: object) -> None:
        self._is_tensor = isinstance(first, torch.Tensor)
        self._kind = torch.Tensor if self._is_tensor else np.ndarray
        self._eos, self._pad = eos, pad
        self._example = first
        self._separator: Any = None

    def read(self, element: Any) -> Any:
        if not isinstance(element, self._kind) or not element.ndim:
            raise TypeError(
                f"Expected a document as a {self._kind.__name__} with at least one dimension, but "
                f"found {describe(element)}. Give all documents one form"
            )
        return element

    def join(self, pieces: list[Any], ends: bool, padding: int) -> Any:
        # An empty piece is left out, since `np.array([])` would turn the block into floats.
        parts = [piece for piece in pieces if piece.shape[0]]
        self._example = parts[0] if parts else self._example
        if self._eos is not None:
            if self._separator is None or self._separator.dtype != self._example.dtype:
                self._separator = self._filled("eos", self._eos, 1)
            parts = []
            for piece in pieces:
                parts += (piece, self._separator) if piece.shape[0] else (self._separator,)
            if not ends:
                parts.pop()
        if padding:
            parts.append(self._filled("pad", self._pad, padding))
        try:
            return torch.cat(parts) if self._is_tensor else np.concatenate(parts)
        except ValueError, RuntimeError:
            if len(shapes := {tuple(part.shape[1:]) for part in parts}) == 1:
                raise
            raise ValueError(
                f"Documents are joined along their first dimension, but the others differ: "
                f"{sorted(shapes)}. If that one is a batch of 1, take `[0]` first"
            ) from None

    def like(self, numbers: np.ndarray[Any, Any]) -> object:
        """Return `numbers` in this form."""
        return torch.from_numpy(numbers).to(self._example.device) if self._is_tensor else numbers

    def _filled(self, name: str, value: Any, count: int) -> Any:
        example = self._example
        shape = (count, *example.shape[1:])
        try:
            if self._is_tensor:
                filled = example.new_full(shape, value)
                rounds = filled.is_floating_point()
            else:
                filled = np.full(shape, value, example.dtype)
                rounds = filled.dtype.kind == "f"
            if rounds or filled.reshape(-1)[0].item() == value:  # torch wraps -100 to a byte.
                return filled
        except OverflowError, RuntimeError:
            pass
        raise ValueError(f"`{name}` is {value!r}, which does not fit the dtype {example.dtype}")


class Options(NamedTuple):
    """The arguments of `pack` that say what a block holds."""

    eos: Any
    pad: Any
    positions: str | None
    into: Hint


class _Columns:
    """The fields of one record, cut together."""

    __slots__ = ("columns",)

    def __init__(self, columns: list[Document]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, span: slice) -> _Columns:
        return _Columns([column[span] for column in self.columns])


class Records:
    """Records whose fields are sequences of one length."""

    def __init__(self, first: object, options: Options) -> None:
        self._options = eos, pad, positions, into = options
        fields = _fields_in(first)
        declared = input_fields(into) if into else None
        names = [name for name in fields if declared is None or name in declared]
        if positions in fields:
            raise ValueError(f"`positions` is {positions!r}, but the records have that field")
        if not names:
            raise ValueError(f"Expected a record with a field to pack, but found {describe(first)}")
        for name in names:
            _check_is_sequence(name, fields[name])
        separators = _by_field("eos", eos, names, _AT_EOS)
        pads = _by_field("pad", pad, names, _AT_PAD, otherwise=0)
        self._layouts = {
            name: _field_layout(fields[name], separators[name], pads[name]) for name in names
        }
        self._make = _record_maker(first, options)

    def read(self, element: Any) -> _Columns:
        fields, layouts = _fields_in(element), self._layouts
        if fields.keys() != layouts.keys() and (
            self._options.into is None or not layouts.keys() <= fields.keys()
        ):
            raise ValueError(
                f"Expected the fields of the first record, {list(layouts)}, but found "
                f"{list(fields)}"
            )
        columns = [layout.read(fields[name]) for name, layout in layouts.items()]
        if len(set(map(len, columns))) > 1:
            lengths = dict(zip(layouts, map(len, columns), strict=True))
            raise ValueError(f"The fields of a record must be equally long, but are {lengths}")
        return _Columns(columns)

    def join(self, pieces: list[_Columns], ends: bool, padding: int) -> Any:
        has_eos = self._options.eos is not None
        lengths = [len(piece) + has_eos for piece in pieces]  # Joining edits the pieces.
        block = {
            name: layout.join([piece.columns[index] for piece in pieces], ends, padding)
            for index, (name, layout) in enumerate(self._layouts.items())
        }
        if (name := self._options.positions) is not None:
            lengths[-1] -= has_eos and not ends
            block[name] = next(iter(self._layouts.values())).like(_positions([*lengths, padding]))
        return self._make(block)


def layout_for(first: object, options: Options, as_lists: bool) -> Layout:
    """Return the layout of documents like `first`. `as_lists` overrules an array's."""
    if field_values(first) is not None:
        return Records(first, options)
    by_field = isinstance(options.eos, Mapping) or isinstance(options.pad, Mapping)
    if by_field or options.positions is not None or options.into is not None:
        raise TypeError(
            f"`positions`, `into` and values by field need records, but found {describe(first)}. "
            'Add `.map(lambda ids: {"input_ids": ids})` first'
        )
    if isinstance(first, torch.Tensor | np.ndarray) and not as_lists:
        return Arrays(first, options.eos, options.pad)
    return Lists(options.eos, options.pad)


def _fields_in(element: object) -> Mapping[str, Any]:
    if (fields := field_values(element)) is None:
        raise TypeError(f"Expected a record like the first, but found {describe(element)}")
    return fields


def _field_layout(first: object, eos: object, pad: object) -> Lists | Arrays:
    if isinstance(first, torch.Tensor | np.ndarray):
        return Arrays(first, eos, pad)
    return Tuples(eos, pad) if isinstance(first, tuple) else Lists(eos, pad)


def _check_is_sequence(name: str, value: object) -> None:
    if not isinstance(value, list | tuple) and not getattr(value, "ndim", 0):
        raise TypeError(
            f"Each field that is packed must be a list, a tuple, an array or a tensor, but "
            f"{name!r} is {describe(value)}. Drop it, or declare the fields to keep with `into=`"
        )


def _by_field(
    argument: str, given: Any, names: list[str], usual: Mapping[str, object], otherwise: Any = None
) -> dict[str, object]:
    """Spread `eos` or `pad` over the fields. One value is a token, which no mask may get."""
    if given is None:
        return dict.fromkeys(names)
    if not isinstance(given, Mapping):
        if len(names) > 1 and _TOKENS not in names and given != otherwise:
            raise ValueError(f"`{argument}` must be a dict with a value for each of {names}")
        given = (
            {names[0]: given} if len(names) == 1 else {_TOKENS: given} if _TOKENS in names else {}
        )
    elif unknown := [name for name in given if name not in names]:
        raise ValueError(f"`{argument}` names {unknown}, but the fields are {names}")
    usual = {"labels": given.get(_TOKENS), **usual}
    values = {name: given.get(name, usual.get(name, otherwise)) for name in names}
    if missing := [name for name, value in values.items() if value is None]:
        raise ValueError(f"`{argument}` must be a dict with a value for {missing} too")
    return values


def _positions(lengths: Iterable[int]) -> np.ndarray[Any, Any]:
    """Count from 0 up to each length in turn."""
    counts = np.fromiter(lengths, np.int64)
    ends = counts.cumsum()
    return np.arange(ends[-1]) - np.repeat(ends - counts, counts)


def _record_maker(first: object, options: Options) -> Callable[[dict[str, Any]], object]:
    if (into := options.into) is None:
        if options.positions is not None or type(first) is dict:
            return dict
        return partial(replace_fields, first)
    build, fits = record_builder(into), compile_check(into)

    def make(fields: dict[str, Any]) -> object:
        if not fits(block := build(fields)):
            raise mismatch(block, into)
        return block

    return make
