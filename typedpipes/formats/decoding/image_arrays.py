"""Image files to arrays with given channels and dtype."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray

from typedpipes.formats.decoding.image_files import open_image

if TYPE_CHECKING:
    from PIL.Image import Image

type Pixels = NDArray[Any]

MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
"""Pillow's 8-bit mode for each number of channels."""

_DEEP_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")
_LARGE = 128 * 128


@dataclass(eq=False, repr=False)
class ImageDecoder:
    """Decodes an image to a CHW tensor or an HWC array. `None` keeps what the file has.

    Floats span 0 to 1, and `uint8` and `uint16` their whole range. Any other integer type is for
    labels: it gets the values as they are stored, and a palette's indices rather than its colours.
    """

    tensor: bool
    channels: int | None = None
    dtype: np.dtype[Any] | None = None
    flat: bool = False
    """Whether to leave out the axis of a single channel."""
    maybe_mask: bool = False
    """Whether the caller has left it open if a palette's indices or its grey levels are wanted."""

    def __call__(self, data: bytes) -> torch.Tensor | Pixels:
        """Decode one file."""
        image = open_image(data, metadata=False)
        if image.mode in _DEEP_MODES:
            pixels = self._from_deep(image)
        else:
            pixels = self._from_bytes(self._in_mode(image))
        if self.dtype is not None and pixels.dtype != self.dtype:
            pixels = _converted(pixels, self.dtype)
        if self.flat and pixels.shape[0 if self.tensor else 2] == 1:
            pixels = pixels.squeeze(0 if self.tensor else 2)
        return torch.from_numpy(pixels) if self.tensor else pixels

    def _in_mode(self, image: Image) -> Image:
        """Convert `image` to one byte for each wanted channel."""
        wanted = MODES[self.channels] if self.channels else None
        if image.mode == wanted:
            return image
        if self.dtype is not None and _is_for_labels(self.dtype) and wanted in (None, "L"):
            if image.mode == "1":
                return image.convert("L").point(bool)
            # Colours are left for the shape check to refuse: their grey level is no label.
            if image.mode in ("P", "RGB", "RGBA"):
                return image
        elif self.maybe_mask and image.mode == "P" and self.dtype in (None, np.uint8):
            colours = image.getpalette() or []
            if not colours[::3] == colours[1::3] == colours[2::3]:
                raise ValueError(
                    "This image has a colour palette, so it may be a mask or a picture. Declare "
                    "int64 to get its indices, or a channel axis of size 1 to get grey levels"
                )
        return convert(image, wanted or _natural_mode(image))

    def _from_bytes(self, image: Image) -> Pixels:
        bands, (width, height) = image.getbands(), image.size
        if self.tensor and len(bands) > 2 and width * height >= _LARGE:
            # Pillow separates the channels three times as fast as numpy.
            planes = bytearray().join([image.tobytes("raw", band) for band in bands])
            return np.ndarray((len(bands), height, width), np.uint8, planes)
        return self._laid_out(np.ndarray((height, width, len(bands)), np.uint8, image.tobytes()))

    def _from_deep(self, image: Image) -> Pixels:
        """Take the one channel of a 16- or 32-bit image, which Pillow's `convert` would clip."""
        grey = _deep_pixels(image)
        planes = [grey] * (3 if self.channels in (3, 4) else 1)
        if self.channels in (2, 4):
            planes.append(np.full_like(grey, 0xFFFF if grey.dtype == np.uint16 else 1))
        return np.stack(planes, 0 if self.tensor else 2)

    def _laid_out(self, hwc: Pixels) -> Pixels:
        # A contiguous copy can be written to, and stacks ten times as fast as a transposed view.
        return (hwc.transpose(2, 0, 1) if self.tensor else hwc).copy()


def convert(image: Image, mode: str) -> Image:
    """Return `image` in an 8-bit `mode`, with deeper pixels rescaled rather than clipped."""
    if image.mode in _DEEP_MODES:
        import PIL.Image

        image = PIL.Image.fromarray(_converted(_deep_pixels(image), np.dtype(np.uint8)))
    elif image.mode == "P" and image.has_transparency_data:
        image = image.convert("RGBA")  # Pillow warns about any other step from here.
    return image if image.mode == mode else image.convert(mode)


def _natural_mode(image: Image) -> str:
    colours = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    return colours + "A" * image.has_transparency_data


def _deep_pixels(image: Image) -> Pixels:
    # Pillow widens a 16-bit PGM to mode I.
    sixteen_bits = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
    return np.asarray(image).astype(np.uint16) if sixteen_bits else np.asarray(image)


def _is_for_labels(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu" and dtype not in (np.uint8, np.uint16)


def _converted(pixels: Pixels, dtype: np.dtype[Any]) -> Pixels:
    result: Pixels
    if dtype.kind == "b":
        result = pixels != 0
    elif pixels.dtype.kind == "u" and dtype.kind == "f":
        exact = np.promote_types(dtype, np.float32)
        result = np.divide(pixels, np.iinfo(pixels.dtype).max, dtype=exact)
    elif pixels.dtype == np.uint16 and dtype == np.uint8:
        result = (pixels.astype(np.uint32) + 128) // 257
    elif pixels.dtype == np.uint8 and dtype == np.uint16:
        result = pixels.astype(np.uint16) * 257
    elif dtype.kind == "f" or np.can_cast(pixels.dtype, dtype):
        result = pixels  # A 32-bit image has no set range to scale from.
    else:
        with np.errstate(invalid="ignore"):
            result = pixels.astype(dtype)
        if pixels.dtype.kind == "f" or not np.array_equal(result, pixels):
            raise ValueError(
                f"This image's {pixels.dtype} pixels, from {pixels.min()} to {pixels.max()}, "
                f"don't fit {dtype}. Ask for float32"
            )
    return result.astype(dtype, copy=False)
