"""Telling which arrays are images, and making thumbnails of them."""

import io
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

THUMBNAIL_SIDE = 56

_CHANNELS = (1, 3, 4)
_LEAST_SIDE = 8


def channels_of(shape: Sequence[int]) -> Literal["first", "last"] | None:
    """Where the channels are, if this is the shape of an image or of a batch of images."""
    if len(shape) not in (3, 4):
        return None
    first, middle, last = shape[-3:]
    if first in _CHANNELS and min(middle, last) >= _LEAST_SIDE:
        return "first"
    return "last" if last in _CHANNELS and min(first, middle) >= _LEAST_SIDE else None


def thumbnail(array: NDArray[Any]) -> bytes:
    """A small PNG of an image, or of the first in a batch. An unusual range is stretched."""
    image = array[0] if array.ndim == 4 else array
    if channels_of(array.shape) == "first":
        image = np.moveaxis(image, 0, -1)
    step = max(1, max(image.shape[:2]) // (2 * THUMBNAIL_SIDE))
    pixels = np.atleast_3d(image)[::step, ::step, :3].astype(float)
    pixels = np.nan_to_num(pixels, posinf=0, neginf=0)
    low, high = pixels.min(), pixels.max()
    if low >= 0 and high <= 1:
        pixels *= 255
    elif low < 0 or not 32 <= high <= 255:  # Normalized, or the labels of a mask.
        pixels = (pixels - low) / (high - low or 1) * 255
    small = Image.fromarray((pixels if pixels.shape[2] == 3 else pixels[..., 0]).astype(np.uint8))
    small.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    small.save(png := io.BytesIO(), "PNG")
    return png.getvalue()
