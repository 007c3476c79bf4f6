"""One field of a record to a member of a tar sample: the inverse of decoding it."""

import io
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from types import NoneType
from typing import Any

import numpy as np
import torch
lazy import PIL.Image

from typedpipes.formats.archives.samples import Member
from typedpipes.formats.decoding.handlers import (
    AUDIO_EXTENSIONS,
    INTEGER_EXTENSIONS,
    JSON_EXTENSIONS,
)
from typedpipes.formats.decoding.sample_fields import field_decoder
from typedpipes.formats.encoding.values import as_numpy, to_json
from typedpipes.formats.io.extras import import_extra
from typedpipes.formats.io.streams import read_bytes
from typedpipes.hints import Hint, describe, overlaps, union_members, unwrap

type Array = torch.Tensor | np.ndarray[Any, Any]

_OWN_EXTENSIONS = ("txt", "npy", "pt", *JSON_EXTENSIONS, *INTEGER_EXTENSIONS)
# Not all of Pillow's, among which are words that users name tensors with, such as `im`.
_IMAGE_EXTENSIONS = ("png", "jpg", "jpeg", "webp", "avif", "tif", "tiff", "bmp", "ppm", "pgm")
_LOSSY_FORMATS = ("JPEG", "AVIF")


class MemberEncoder:
    """Encodes the values of one field.

    >>> MemberEncoder("ids", list[int]).encode([1, 2]), MemberEncoder("cls", int).encode(7)
    (('.ids.json', b'[1,2]'), ('.cls', b'7'))
    """

    def __init__(self, field: str, hint: Hint) -> None:
        metadata = (item for each in union_members(hint) for item in unwrap(each)[1])
        field = next((item.name for item in metadata if isinstance(item, Member)), field)
        if not isinstance(field, str) or not re.fullmatch(r"\.?[^./\\\0][^/\\\0]*", field):
            raise ValueError(
                f"A field's name becomes part of a file's name, so it must be text with no slash, "
                f"but found {describe(field)}. Rename the field"
            )
        self._hint = hint
        self._named = "." + field.removeprefix(".")
        self._suffix, self._extension = _own_extension(self._named)
        kinds = {unwrap(member)[0] for member in union_members(hint)} - {NoneType}
        self._is_open = bool(kinds & {Any, object})
        self._is_bytes = kinds == {bytes}
        self._is_text = self._is_open or kinds == {str}
        self._admits_numpy = overlaps(hint, np.ndarray)

    def encode(self, value: Any) -> tuple[str, bytes] | None:
        """Return the end of the member's name and its content, or None for no member."""
        extension = self._extension
        if isinstance(value, bytes) and (self._is_bytes or self._is_open):
            return self._suffix, value
        if value is None and self._is_bytes:
            return None  # Any content would be read back as the bytes.
        if hasattr(value, "read"):
            return self._suffix, read_bytes(value)
        if extension in JSON_EXTENSIONS or (type(value) is int and extension in INTEGER_EXTENSIONS):
            return self._suffix, to_json(value)
        if isinstance(value, str) and self._is_text:
            text = value.encode()
            # A reader drops one byte-order mark.
            return self._as("txt"), BOM_UTF8 + text if text.startswith(BOM_UTF8) else text
        if isinstance(value, torch.Tensor | np.ndarray):
            return self._array(value)
        if extension in AUDIO_EXTENSIONS and isinstance(value, tuple):
            return self._suffix, _audio_file(*value, extension=extension)
        if is_image(value):
            extension = extension if extension in _IMAGE_EXTENSIONS else lossless_extension(value)
            return self._as(extension), image_file(value, extension)
        return self._as("json"), to_json(value)

    def _as(self, extension: str) -> str:
        return self._suffix if extension == self._extension else f"{self._named}.{extension}"

    def _array(self, array: Array) -> tuple[str, bytes]:
        if self._extension in _IMAGE_EXTENSIONS:
            return self._suffix, self._picture(array)
        # Where no declared type will turn an array back into a tensor, torch's format says so.
        if isinstance(array, torch.Tensor) and (
            self._extension == "pt"
            or not _numpy_has(array.dtype)
            or (self._extension != "npy" and self._admits_numpy)
        ):
            # A view would be saved with all of its storage.
            alone = array.detach().as_subclass(torch.Tensor).to("cpu", copy=True)
            return self._as("pt"), _saved(lambda file: torch.save(alone, file))
        values = as_numpy(array)
        return self._as("npy"), _saved(lambda file: np.save(file, values, allow_pickle=False))

    def _picture(self, array: Array) -> bytes:
        """Encode pixels as `decode` lays them out: channels first in a tensor, else last."""
        values = pixels = as_numpy(array)
        if pixels.ndim == 3:
            pixels = np.moveaxis(pixels, 0, 2) if isinstance(array, torch.Tensor) else pixels
            pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels
        is_shaped = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 4)
        if is_shaped and (pixels := _stored_pixels(pixels)) is not None:
            data = image_file(PIL.Image.fromarray(pixels), self._extension)
            if values.dtype == np.uint8 or _pillow_format(self._extension) in _LOSSY_FORMATS:
                return data
            decoded: Any = field_decoder(self._hint, self._extension)(data)
            if not self._is_open and np.array_equal(as_numpy(decoded), values):
                return data
        raise ValueError(
            f"A {self._extension} file would not give back {describe(array)}. Convert it to uint8 "
            "pixels, or give the field a name with no image extension to store it as it is"
        )


def _own_extension(name: str) -> tuple[str, str]:
    """The member's name and its extension, if the field is named for one: `.seg.png`, `.cls`."""
    *_, last = re.split("[._]", name)
    stem, extension = name[: -len(last) - 1], last.lower()
    if extension in _IMAGE_EXTENSIONS or extension in AUDIO_EXTENSIONS:
        return f"{stem}.{last}", extension
    return name, extension if name.endswith(f".{last}") and last in _OWN_EXTENSIONS else ""


def is_image(value: object) -> bool:
    """Whether `value` is one of Pillow's images."""
    return hasattr(value, "getbands") and isinstance(value, PIL.Image.Image)


def lossless_extension(image: PIL.Image.Image) -> str:
    """The usual kind of file that keeps all of an image's pixels."""
    return "png" if image.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16") else "tiff"


def image_file(image: PIL.Image.Image, extension: str) -> bytes:
    """Return the bytes of an image file, which is lossless where the format allows."""
    kind = _pillow_format(extension)
    options = {"quality": 95} if kind in _LOSSY_FORMATS else {"lossless": True, "exact": True}
    return _saved(lambda file: image.save(file, kind, **options))


def _pillow_format(extension: str) -> str:
    return PIL.Image.registered_extensions()[f".{extension}"]


def _stored_pixels(pixels: np.ndarray[Any, Any]) -> Any:
    """Floats from 0 to 1 as bytes, and integers in the narrowest type that Pillow can save."""
    low, high = pixels.min(), pixels.max()
    if pixels.dtype.kind == "f":
        return np.rint(pixels * 255).astype(np.uint8) if low >= 0 and high <= 1 else None
    if low >= 0 and high <= 0xFF and pixels.dtype != np.uint16:
        return pixels.astype(np.uint8)
    return pixels.astype(np.uint16) if low >= 0 and high <= 0xFFFF and pixels.ndim == 2 else None


def _audio_file(waveform: Array, rate: int, *, extension: str) -> bytes:
    soundfile = import_extra("soundfile", "soundfile")
    subtype = {"wav": "FLOAT", "flac": "PCM_24"}.get(extension)
    frames = as_numpy(waveform).T
    return _saved(lambda file: soundfile.write(file, frames, rate, subtype, format=extension))


def _numpy_has(dtype: torch.dtype) -> bool:
    return str(dtype).removeprefix("torch.") in np.sctypeDict


def _saved(save: Callable[[io.BytesIO], object]) -> bytes:
    save(file := io.BytesIO())
    return file.getvalue()
