"""One member of a sample to a value of its field's type."""

import enum
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import NoneType
from typing import Annotated, Any, Literal, get_args

import msgspec
import numpy as np
import torch

from typedpipes.formats.decoding.crops import crop_in
from typedpipes.formats.decoding.handlers import (
    AUDIO_EXTENSIONS,
    DEFAULT_HANDLERS,
    INTEGER_EXTENSIONS,
    JSON_EXTENSIONS,
    PICKLE_EXTENSIONS,
    TEXT_EXTENSIONS,
    audiohandler,
    basichandlers,
    decode_text,
)
from typedpipes.formats.decoding.image_arrays import MODES, ImageDecoder
from typedpipes.formats.decoding.image_files import is_image_extension, open_image
from typedpipes.formats.decoding.routing import Decoder
from typedpipes.formats.json.values import json_decoder, json_reader
from typedpipes.hints import ArraySpec, Hint, array_spec, overlaps, union_members, union_of, unwrap
from typedpipes.hints.model.ancestry import class_of

type Decode = Callable[..., object]
"""A function of a file's bytes. One for a random crop takes a seed as well."""

_SCALARS = (int, float, bool, str, Literal)
_BINARY_EXTENSIONS = ("npy", "pt", "pth")
_KNOWN_EXTENSIONS = {
    *(*AUDIO_EXTENSIONS, *INTEGER_EXTENSIONS, *JSON_EXTENSIONS, *PICKLE_EXTENSIONS),
    *(*TEXT_EXTENSIONS, *_BINARY_EXTENSIONS, "npz", "img", "image"),
}
_AUDIO_START = re.compile(
    rb"(?s)R[IF][F6][FX4].{4}WAVE|fLaC|OggS|ID3|FORM|\.snd|caff|\xff[\xe0-\xff]"
)


def without_none(hint: Hint) -> Hint:
    """Return `hint` with None taken out of it, if it is a union."""
    members = [member for member in union_members(hint) if unwrap(member)[0] is not NoneType]
    return union_of(members) if members else hint


def format_of(member: str) -> str:
    """Return the last part of a member's name that names a format, or else its last part.

    >>> format_of(".seg.PNG"), format_of(".wav.data"), format_of(".a.b")
    ('png', 'wav', 'b')
    """
    parts = member.lower().split(".")[::-1]
    known = (part for part in parts if part in _KNOWN_EXTENSIONS or is_image_extension(part))
    return next(known, parts[0])


def field_decoder(hint: Hint, extension: str) -> Decode:
    """Return the function that reads a file with `extension` as a `hint`.

    The function does what it can. Whether its result fits `hint` is for the caller to check.
    """
    wanted = without_none(hint)
    bare, spec = unwrap(wanted)[0], array_spec(wanted)
    if (crop := crop_in(hint)) and not (spec and _is_image(extension)):
        raise TypeError(f"{crop} is for an image that is declared as a Tensor or an ndarray")
    if bare is bytes:
        return bytes
    if extension in JSON_EXTENSIONS:
        return json_decoder(hint)
    if extension in PICKLE_EXTENSIONS:
        return _refuse_pickle
    if bare is str and extension not in _BINARY_EXTENSIONS:
        return decode_text
    if _is_pillow(bare):
        return open_image
    if spec is not None:
        return _array_decoder(wanted, spec, extension)
    if extension in AUDIO_EXTENSIONS and class_of(bare) is tuple:
        return partial(audiohandler, extension)
    if _is_scalar(wanted) and extension not in _BINARY_EXTENSIONS:
        return _integer if bare is int else partial(_scalar, hint)
    return partial(Decoder(*DEFAULT_HANDLERS).decode_file, f".{extension}")


def media_decoder(hint: Hint) -> Decode | None:
    """Return a function that reads an image or audio file of unknown name as a `hint`.

    The result is None if `hint` is not an array, a Pillow image or a `(waveform, rate)` pair.
    """
    bare = unwrap(wanted := without_none(hint))[0]
    is_pair = class_of(bare) is tuple and any(map(array_spec, get_args(bare)[:1]))
    if not (is_pair or _is_pillow(bare) or array_spec(wanted)):
        return None
    image = field_decoder(hint, "img")
    if crop_in(hint):
        return image
    audio = field_decoder(hint, "wav")
    return lambda data: audio(data) if is_pair or _AUDIO_START.match(data) else image(data)


def _is_image(extension: str) -> bool:
    return extension in ("img", "image") or is_image_extension(extension)


def _is_pillow(hint: Hint) -> bool:
    return isinstance(hint, type) and hint.__module__.startswith("PIL.")


def _array_decoder(hint: Hint, spec: ArraySpec, extension: str) -> Decode:
    tensor = spec.kind is torch.Tensor
    if extension in AUDIO_EXTENSIONS:
        return lambda data: _as_kind((audiohandler(extension, data) or [None])[0], tensor)
    if extension in INTEGER_EXTENSIONS:
        to_array = json_reader(hint).from_plain
        return lambda data: to_array(_integer(data))
    if not _is_image(extension):
        decode_file = Decoder(basichandlers).decode_file
        return lambda data: _as_kind(decode_file(f".{extension}", data), tensor)
    return _image_decoder(hint, spec, tensor)


def _image_decoder(hint: Hint, spec: ArraySpec, tensor: bool) -> Decode:
    dims = spec.shape.dims if spec.shape else (...,)
    rank = None if ... in dims else len(dims)
    flat, crop = rank == 2, crop_in(hint)
    count = 1 if flat else dims[-3 if tensor else -1] if len(dims) >= 3 else None
    dtype = spec.dtype if spec.dtype is not None else _dtype_in_family(hint, spec)
    name = "float32" if dtype is torch.bfloat16 else str(dtype).removeprefix("torch.")
    # Images of one size are stacked next. Others must first be resized.
    sized = crop is not None or all(isinstance(dim, int) for dim in dims[-2:])
    decode = ImageDecoder(
        tensor,
        channels=count if isinstance(count, int) and count in MODES else None,
        dtype=None if dtype is None else np.dtype(name),
        flat=flat,
        maybe_mask=flat,
        frames=rank == 4,
        channels_last=tensor and not sized,
        crop=crop,
    )
    if dtype is torch.bfloat16:  # numpy has no such type.
        return lambda data, seed=None: torch.as_tensor(decode(data, seed), dtype=torch.bfloat16)
    return decode


def _dtype_in_family(hint: Hint, spec: ArraySpec) -> np.dtype[Any] | None:
    """Choose a dtype for a hint such as `NDArray[np.floating]`. None keeps the file's own."""
    annotated: Any = Annotated
    dtypes = map(np.dtype, ("uint8", "float32", "int64"))
    found = next((each for each in dtypes if overlaps(annotated[spec.kind, each], hint)), None)
    return None if found == np.uint8 else found


def _as_kind(value: object, tensor: bool) -> object:
    """Move an array between numpy and torch, which changes neither its dtype nor its shape."""
    if tensor and isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return torch.from_numpy(value.astype(value.dtype.newbyteorder("="), copy=False))
    return value.numpy(force=True) if not tensor and isinstance(value, torch.Tensor) else value


def _is_scalar(hint: Hint) -> bool:
    kinds = [unwrap(member)[0] for member in union_members(hint)]
    return all(isinstance(kind, enum.EnumType) or class_of(kind) in _SCALARS for kind in kinds)


def _integer(data: bytes) -> object:
    try:
        return int(data)
    except ValueError:
        return _scalar(int, data)


def _scalar(hint: Hint, data: bytes) -> object:
    """Convert text such as `0.5`, `true` or an enum's value. If that fails, return the text."""
    text = decode_text(data).strip()
    for member in union_members(hint):
        with suppress(msgspec.ValidationError):
            return msgspec.convert(text, member, strict=False)
    return text or None


def _refuse_pickle(data: bytes) -> object:
    raise ValueError(
        "Unpickling runs code from the file. If you trust it, pass `picklehandler` to `decode`"
    )
