"""Shapes and dtypes of tensors and numpy arrays."""

import cmath
import dataclasses
import re
from collections.abc import Iterator
from types import EllipsisType
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import torch

from typedpipes.hints.model.ancestry import class_of
from typedpipes.hints.model.forms import Form, forms_of, is_jaxtyping, tuple_layout, unwrap
from typedpipes.hints.model.syntax import Hint, origin_of

type Dim = int | str | EllipsisType | None
ARRAYS = (torch.Tensor, np.ndarray)
_COMPARED_AS_IS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)


@dataclasses.dataclass(frozen=True, init=False, repr=False)
class Shape:
    """The shape of an array, for use as `Annotated[Tensor, Shape("3 h w")]`.

    >>> Shape("... 3 h _").dims
    (Ellipsis, 3, 'h', None)

    A number is a fixed size, `_` is any size, and one `...` is any number of dimensions. A name
    has the same size throughout one record, tuple or call; each item of a list, and each nested
    record, binds its own. `Shape("")` is a scalar.

    Args:
        spec: The dimensions, separated by spaces.
    """

    dims: tuple[Dim, ...]

    def __init__(self, spec: str) -> None:
        if not isinstance(spec, str):
            raise TypeError(f'Shape takes a string, such as Shape("3 h w"), but got {spec!r}')
        dims = tuple(_parse_dim(word, spec) for word in spec.split())
        if dims.count(...) > 1:
            raise ValueError(f"Shape({spec!r}) has more than one `...`; keep one")
        object.__setattr__(self, "dims", dims)

    @property
    def words(self) -> list[str]:
        """The dimensions as they are written."""
        return ["..." if dim is ... else "_" if dim is None else str(dim) for dim in self.dims]

    @property
    def names(self) -> tuple[str, ...]:
        """The named dimensions, with repeats."""
        return tuple(dim for dim in self.dims if isinstance(dim, str))

    @property
    def least_rank(self) -> int:
        """The number of dimensions, not counting `...`."""
        return len(self.dims) - (... in self.dims)

    def at_rank(self, rank: int) -> tuple[Dim, ...] | None:
        """The dimensions with `...` spelled out, or None if the shape can't have this rank.

        Args:
            rank: The number of dimensions.
        """
        spare = rank - self.least_rank
        if ... not in self.dims or spare < 0:
            return None if spare else self.dims
        at = self.dims.index(...)
        return self.dims[:at] + (None,) * spare + self.dims[at + 1 :]

    def __repr__(self) -> str:
        return f'Shape("{" ".join(self.words)}")'


def _parse_dim(word: str, spec: str) -> Dim:
    if word in ("...", "_"):
        return ... if word == "..." else None
    if word.isdecimal():
        return int(word)
    if word.isidentifier():
        return word
    raise ValueError(
        f"Shape({spec!r}) has the dimension {word!r}; "
        "write sizes, names, `_` or `...`, separated by spaces"
    )


class Finite:
    """Rejects NaN and infinity, as in `Annotated[Tensor, Finite]` or `Annotated[float, Finite]`.

    >>> from typing import Annotated
    >>> from typedpipes.hints import issubinstance
    >>> issubinstance(float("nan"), Annotated[float, Finite])
    False

    It reads every element, so unlike a shape or a dtype it waits for a GPU.
    """


def is_finite(value: Any) -> bool:
    """Whether a number, or every element of an array, is finite."""
    if isinstance(value, torch.Tensor):
        is_exact = not (value.is_floating_point() or value.is_complex())
        return is_exact or bool(comparable(value, 0).isfinite().all())
    if isinstance(value, np.ndarray | np.generic):
        return bool(np.isfinite(np.asarray(value)).all())
    return isinstance(value, int) or cmath.isfinite(value)


def comparable(tensor: torch.Tensor, limit: Any) -> torch.Tensor:
    """A tensor's values, in a form that torch compares with `limit` correctly."""
    if tensor.is_meta:
        return torch.empty(0)
    if tensor.is_nested:
        tensor = torch.cat([part.flatten() for part in tensor.unbind()])
    elif tensor.layout is not torch.strided:
        stored = tensor.to_sparse().coalesce().values().flatten()
        tensor = torch.cat([stored, stored.new_zeros(int(stored.numel() < tensor.numel()))])
    dtype = tensor.dtype
    if dtype.is_floating_point or dtype.is_complex:
        return tensor.float() if dtype.itemsize == 1 else tensor
    # torch wraps a limit that is out of range, and has no comparisons for wide unsigned types.
    if dtype is torch.uint64 or not isinstance(limit, int) or abs(limit) >= 2**63:
        return tensor.cpu().double()
    fits = dtype in _COMPARED_AS_IS and torch.iinfo(dtype).min <= limit <= torch.iinfo(dtype).max
    return tensor if fits else tensor.long()


def dtype_name(dtype: Any) -> str:
    """The name that torch and numpy share: `float32` for either's."""
    if isinstance(dtype, torch.dtype):
        return str(dtype).removeprefix("torch.")
    return str(np.dtype(np.dtype(dtype).type).name)


class DTypes(NamedTuple):
    """The dtypes that an array may have, by name."""

    names: frozenset[str]

    def of_torch(self) -> frozenset[torch.dtype]:
        """Those that torch has."""
        found = (vars(torch).get(name) for name in self.names)
        return frozenset(dtype for dtype in found if isinstance(dtype, torch.dtype))

    def of_numpy(self) -> frozenset[type]:
        """The scalar types of those that numpy has; `int64` has two on most platforms."""
        return frozenset(t for t in np.sctypeDict.values() if dtype_name(t) in self.names)

    def holds(self, array: Any) -> bool:
        """Whether `array` has one of them."""
        return dtype_name(array.dtype) in self.names


def array_constraints(form: Form) -> Iterator[Shape | DTypes]:
    """The shapes and dtypes that a form asks for, however they are spelled."""
    if form.origin is np.ndarray and form.args:
        shape, dtype = (*form.args, Any)[:2]
        if (layout := tuple_layout(unwrap(shape)[0])).head or not layout.rest:
            head, tail = map(_size_word, layout.head), map(_size_word, layout.tail)
            yield Shape(" ".join([*head, *["..."] * len(layout.rest), *tail]))
        scalars = [f.origin for arg in get_args(unwrap(dtype)[0]) for f in forms_of(arg)]
        if scalars and Any not in scalars:
            yield _numpy_family(tuple(scalars))
    for item in form.metadata:
        if isinstance(item, Shape):
            yield item
        elif isinstance(item, torch.dtype | np.dtype):
            yield DTypes(frozenset([dtype_name(item)]))
        elif isinstance(item, type) and issubclass(item, np.generic):
            yield _numpy_family((item,))
        elif is_jaxtyping(item):
            yield from _from_jaxtyping(item)


def _size_word(size: Hint) -> str:
    fixed = origin_of(size) is Literal and len(get_args(size)) == 1
    return str(get_args(size)[0]) if fixed else "_"


def _numpy_family(scalars: tuple[type, ...]) -> DTypes:
    members = (t for t in np.sctypeDict.values() if issubclass(t, scalars))
    return DTypes(frozenset(map(dtype_name, members)))


def _from_jaxtyping(annotation: Any) -> Iterator[Shape | DTypes]:
    words = [word.rpartition("=")[2] for word in annotation.dim_str.split()]
    yield Shape(" ".join(map(_jaxtyping_word, words)))
    dtypes = annotation.dtypes
    if isinstance(dtypes, tuple) and all(isinstance(name, str) for name in dtypes):
        yield DTypes(frozenset(name.removesuffix("_") for name in dtypes))


def _jaxtyping_word(word: str) -> str:
    if word == "..." or re.match(r"[#_?]*\*", word):
        return "..."
    return word if re.fullmatch(r"\d+|[^\W\d_]\w*", word) else "_"


class ArraySpec(NamedTuple):
    """What a hint says about an array."""

    kind: type[torch.Tensor] | type[np.ndarray[Any, Any]]
    shape: Shape | None
    dtype: torch.dtype | np.dtype[Any] | None  # None too for a family, such as `np.floating`.


def array_spec(hint: Hint) -> ArraySpec | None:
    """The kind, shape and dtype of an array hint, or None for any other hint.

    >>> from typing import Annotated
    >>> array_spec(Annotated[torch.Tensor, Shape("3 h w"), torch.uint8])
    ArraySpec(kind=<class 'torch.Tensor'>, shape=Shape("3 h w"), dtype=torch.uint8)
    """
    forms = forms_of(hint)
    if len(forms) != 1 or not isinstance(cls := class_of(forms[0].bare), type):
        return None
    if not issubclass(cls, ARRAYS):
        return None
    is_tensor = issubclass(cls, torch.Tensor)
    shape, dtype = None, None
    for constraint in array_constraints(forms[0]):
        if isinstance(constraint, Shape):
            shape = constraint
        else:
            allowed: Any = (
                constraint.of_torch() if is_tensor else set(map(np.dtype, constraint.of_numpy()))
            )
            dtype = next(iter(allowed)) if len(allowed) == 1 else None
    return ArraySpec(torch.Tensor if is_tensor else np.ndarray, shape, dtype)
