"""Image files to arrays with given channels and dtype."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
lazy from PIL import Image

from typedpipes.formats.decoding.crops import Crop, Pixels, middle, resized
from typedpipes.formats.decoding.image_files import (
    deep_colours,
    frame_count,
    read_header,
    read_region,
    top_level,
    upright,
)
from typedpipes.formats.io.compression import check_decoded_size

MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
"""Pillow's 8-bit mode for each number of channels."""

_DEEP_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")
_LARGE = 128 * 128
_LUMA = (0.299, 0.587, 0.114)
_UINT8 = np.dtype(np.uint8)


@dataclass(eq=False, repr=False)
class ImageDecoder:
    """Decodes an image to a CHW tensor or an HWC array. `None` keeps what the file has.

    Floats span 0 to 1, and `uint8` and `uint16` their whole range. A mask gets the values as they
    are stored, and a palette's indices rather than its colours. Any other integer type is a mask.
    """

    tensor: bool
    channels: int | None = None
    dtype: np.dtype[Any] | None = None
    flat: bool = False
    """Whether to leave out the axis of a single channel."""
    maybe_mask: bool = False
    """Whether the caller wants a bare grid of numbers, which may be labels or grey levels."""
    frames: bool = False
    """Whether to stack the frames or pages along a first axis."""
    channels_last: bool = False
    """Whether a tensor keeps its colours side by side in memory, which a resize is faster on."""
    crop: Crop | None = None

    def __post_init__(self) -> None:
        kind = "u" if self.dtype is None else self.dtype.kind
        self._labels = kind in "iu" and self.dtype not in (None, _UINT8, np.dtype(np.uint16))
        self._as_stored = self._labels or (self.maybe_mask and kind in "iub")

    def __call__(self, data: bytes, seed: int | None = None) -> torch.Tensor | Pixels:
        """Decode one file. A random crop is drawn from `seed`."""
        image = read_header(data)
        count = frame_count(image) if self.frames or image.format == "TIFF" else 1
        if self.frames:
            check_decoded_size(count * image.width * image.height * len(image.getbands()))
            pixels = np.stack([self._frame(data, image, n, seed) for n in range(count)])
        elif count > 1:
            raise ValueError(
                f"This TIFF has {count} pages. To get them all, declare an axis for them, as in "
                'Shape("pages c h w")'
            )
        else:
            pixels = self._frame(data, image, 0, seed)
        return torch.from_numpy(pixels) if self.tensor else pixels

    def _frame(self, data: bytes, image: Image.Image, frame: int, seed: int | None) -> Pixels:
        if frame:
            image.seek(frame)
        pixels = self._hwc(data, image, frame, seed)
        if self.dtype is not None and pixels.dtype != self.dtype:
            pixels = _converted(pixels, self.dtype, rescale=not self._as_stored)
        if self.flat and pixels.shape[2] == 1:
            pixels = pixels[..., 0]
        elif self.tensor:
            pixels = pixels.transpose(2, 0, 1)
        return pixels if self.channels_last else np.ascontiguousarray(pixels)

    def _hwc(self, data: bytes, image: Image.Image, frame: int, seed: int | None) -> Pixels:
        top, format = top_level(image), image.format
        if self.crop is None:
            image, region = upright(image), None
        else:
            image, region = read_region(data, image, self.crop, seed)
        channels = None
        if image.mode in _DEEP_MODES:
            pixels = self._with_channels(_deep_pixels(image)[..., None])
        elif top and top > 255 and (self.dtype != _UINT8 or self._as_stored):
            pixels = self._with_channels(deep_colours(data, image, frame))
        elif format in ("AVIF", "JPEG2000") and self.dtype == np.uint16:
            raise ValueError(f"Pillow reads only 8 bits of this {format} image. Declare uint8")
        elif region is None:
            pixels = self._whole(self._in_mode(image))
        else:
            image = self._in_mode(image.crop(region.box))
            channels = len(image.getbands())
            # Pillow stores a colour in four bytes, and torch resizes four channels fastest.
            pixels = _bytes_of(image, "RGBX" if image.mode == "RGB" else image.mode)
        if self.crop is not None and region is not None:
            if channels is None:
                pixels = pixels[region.top : region.bottom, region.left : region.right]
            pixels = resized(pixels, region.width, region.height, nearest=self._as_stored)
            pixels = middle(pixels[..., :channels], self.crop.size)
        if top and self._as_stored:
            pixels = (pixels * (top / np.iinfo(pixels.dtype).max)).round().astype(pixels.dtype)
        return pixels

    def _in_mode(self, image: Image.Image) -> Image.Image:
        """Convert `image` to one byte for each wanted channel."""
        wanted = MODES[self.channels] if self.channels else None
        if image.mode == wanted:
            return image
        if self._as_stored and image.mode == "1" and wanted in (None, "L"):
            return image.convert("L").point(bool)
        if self._labels and wanted in (None, "L"):
            # Colours are left for the shape check to refuse: their grey level is no label.
            if image.mode in ("P", "RGB", "RGBA"):
                return image
        elif self._as_stored and image.mode == "P" and self.dtype != np.bool_:
            colours = image.getpalette() or []
            if not colours[::3] == colours[1::3] == colours[2::3]:
                raise ValueError(
                    "This image has a colour palette, so it may be a mask or a picture. Declare "
                    "int64 to get its indices, or a channel axis of size 1 to get grey levels"
                )
        return convert(image, wanted or _natural_mode(image))

    def _whole(self, image: Image.Image) -> Pixels:
        bands, (width, height) = image.getbands(), image.size
        if self.tensor and not self.channels_last and len(bands) > 2 and width * height >= _LARGE:
            # Pillow separates the channels three times as fast as numpy.
            planes = bytearray().join([image.tobytes("raw", band) for band in bands])
            return np.ndarray((len(bands), height, width), np.uint8, planes).transpose(1, 2, 0)
        return _bytes_of(image, image.mode)

    def _with_channels(self, pixels: Pixels) -> Pixels:
        """Do for 16- and 32-bit pixels what Pillow's `convert` does, without clipping them."""
        have = pixels.shape[2]
        if self.channels in (None, have) or (self._labels and have > 2 and self.channels == 1):
            return pixels
        colours, alpha = np.split(pixels, [3 if have > 2 else 1], axis=2)
        if self.channels in (3, 4):
            colours = colours if have > 2 else colours.repeat(3, axis=2)
        elif have > 2:
            colours = (colours @ np.array(_LUMA))[..., None].round().astype(pixels.dtype)
        if self.channels in (1, 3):
            return colours
        opaque = np.full_like(pixels[..., :1], 0xFFFF if pixels.dtype == np.uint16 else 1)
        return np.concatenate([colours, alpha if alpha.size else opaque], axis=2)


def _bytes_of(image: Image.Image, raw_mode: str) -> Pixels:
    data = bytearray(image.tobytes("raw", raw_mode))  # Unlike bytes, it can be written to.
    return np.ndarray((image.height, image.width, len(raw_mode)), np.uint8, data)


def convert(image: Image.Image, mode: str) -> Image.Image:
    """Return `image` in an 8-bit `mode`, with deeper pixels rescaled rather than clipped."""
    if image.mode in _DEEP_MODES:
        image = Image.fromarray(_converted(_deep_pixels(image), _UINT8, rescale=True))
    elif image.mode == "P" and image.has_transparency_data:
        image = image.convert("RGBA")  # Pillow warns about any other step from here.
    return image if image.mode == mode else image.convert(mode)


def _natural_mode(image: Image.Image) -> str:
    colours = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    return colours + "A" * image.has_transparency_data


def _deep_pixels(image: Image.Image) -> Pixels:
    # Pillow widens a 16-bit PGM to mode I.
    sixteen_bits = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
    return np.asarray(image).astype(np.uint16) if sixteen_bits else np.array(image)


def _converted(pixels: Pixels, dtype: np.dtype[Any], *, rescale: bool) -> Pixels:
    result: Pixels
    if dtype.kind == "b":
        result = pixels != 0
    elif pixels.dtype.kind == "u" and dtype.kind == "f":
        exact = np.promote_types(dtype, np.float32)
        result = np.divide(pixels, np.iinfo(pixels.dtype).max, dtype=exact)
    elif rescale and pixels.dtype == np.uint16 and dtype == np.uint8:
        result = (pixels.astype(np.uint32) + 128) // 257
    elif rescale and pixels.dtype == np.uint8 and dtype == np.uint16:
        result = pixels.astype(np.uint16) * 257
    elif dtype.kind == "f" or np.can_cast(pixels.dtype, dtype):
        result = pixels  # A 32-bit image has no set range to scale from.
    else:
        with np.errstate(invalid="ignore"):
            result = pixels.astype(dtype)
        if pixels.dtype.kind == "f" or not np.array_equal(result, pixels):
            raise ValueError(
                f"This image's {pixels.dtype} pixels, from {pixels.min()} to {pixels.max()}, "
                f"don't fit {dtype}. Declare a wider integer type, or float32"
            )
    return result.astype(dtype, copy=False)
