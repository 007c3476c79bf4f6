"""Crops that an annotation asks of the image decoder."""

import math
from dataclasses import KW_ONLY, dataclass
from random import Random
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from typedpipes.hints import Hint, union_members, unwrap

type Pixels = NDArray[Any]
type Size = int | tuple[int, int]

_ATTEMPTS = 10


class Region(NamedTuple):
    """A rectangle of an image, and the size that it is to be resized to."""

    left: int
    top: int
    right: int
    bottom: int
    width: int
    height: int

    @property
    def box(self) -> tuple[int, int, int, int]:
        """The rectangle, as Pillow takes it."""
        return self.left, self.top, self.right, self.bottom

    @property
    def shrinkage(self) -> float:
        """How many times smaller the result is, along the axis that shrinks less."""
        return min((self.right - self.left) / self.width, (self.bottom - self.top) / self.height)

    def scaled_down(self, factor: int, left_margin: int, top_margin: int) -> Region:
        """The same region of an image that was given margins and made `factor` times smaller."""
        left, right = (round((x + left_margin) / factor) for x in (self.left, self.right))
        top, bottom = (round((y + top_margin) / factor) for y in (self.top, self.bottom))
        return Region(left, top, right, bottom, self.width, self.height)


@dataclass(frozen=True)
class RandomResizedCrop:
    """Ask `decode` for a random part of an image, resized to `size`.

    >>> from typing import Annotated
    >>> Photo = Annotated[torch.Tensor, torch.uint8, RandomResizedCrop(224)]

    The part is drawn as torchvision's transform of this name draws it, and the resize is bilinear
    and antialiased. A mask is resized by nearest neighbour. Images of one size in one sample get
    the same part, so a photo and its mask stay aligned. Fields that name the same member get
    different parts.

    Args:
        size: The height and width of the result, or one number for both.
        scale: The least and the greatest share of the image's area that the part covers.
        ratio: The least and the greatest ratio of the part's width to its height.
    """

    size: Size
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    def __post_init__(self) -> None:
        _sides(self.size)
        for name, bounds in (("scale", self.scale), ("ratio", self.ratio)):
            if not (isinstance(bounds, tuple) and len(bounds) == 2 and 0 < bounds[0] <= bounds[1]):
                raise ValueError(f"`{name}` must be (low, high), above 0, but got {bounds!r}")

    def region(self, width: int, height: int, seed: int | None) -> Region:
        """Draw the part of an image of this size.

        Args:
            width: The image's width.
            height: The image's height.
            seed: The seed of the draws.
        """
        if seed is None:
            raise TypeError("A RandomResizedCrop needs the draws of .decode(into=...): use that op")
        rng, (narrowest, widest) = Random(seed), self.ratio
        for _ in range(_ATTEMPTS):
            area = width * height * rng.uniform(*self.scale)
            ratio = math.exp(rng.uniform(math.log(narrowest), math.log(widest)))
            across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < across <= width and 0 < down <= height:
                left = int(rng.random() * (width - across + 1))
                top = int(rng.random() * (height - down + 1))
                break
        else:  # The largest central part whose ratio is allowed.
            across = max(1, min(width, round(height * widest)))
            down = max(1, min(height, round(width / narrowest)))
            left, top = (width - across) // 2, (height - down) // 2
        return Region(left, top, left + across, top + down, *_sides(self.size))


@dataclass(frozen=True)
class CenterCrop:
    """Ask `decode` for the middle of an image, after an optional resize.

    >>> from typing import Annotated
    >>> Photo = Annotated[torch.Tensor, torch.uint8, CenterCrop(224, resize=256)]

    This is torchvision's `Resize(256)` followed by its `CenterCrop(224)`. An image that is smaller
    than `size` is padded with zeros.

    Args:
        size: The height and width of the result, or one number for both.
        resize: The length that the shorter side is first resized to. None keeps the image's size.
    """

    size: Size
    _: KW_ONLY
    resize: int | None = None

    def __post_init__(self) -> None:
        _sides(self.size)
        if self.resize is not None and not (isinstance(self.resize, int) and self.resize >= 1):
            raise ValueError(f"`resize` must be >= 1, or None, but got {self.resize!r}")

    def region(self, width: int, height: int, seed: int | None) -> Region:
        """Return the part of an image of this size whose middle is wanted.

        Args:
            width: The image's width.
            height: The image's height.
            seed: Not used.
        """
        if self.resize is not None:
            across, down = (self.resize * side // min(width, height) for side in (width, height))
            return Region(0, 0, width, height, across, down)
        across, down = map(min, _sides(self.size), (width, height), strict=True)
        left, top = round((width - across) / 2), round((height - down) / 2)
        return Region(left, top, left + across, top + down, across, down)


type Crop = RandomResizedCrop | CenterCrop


def crop_in(hint: Hint) -> Crop | None:
    """Return the crop that `hint` is annotated with, if any."""
    metadata = (item for each in union_members(hint) for item in unwrap(each)[1])
    crops = {item for item in metadata if isinstance(item, RandomResizedCrop | CenterCrop)}
    if len(crops) > 1:
        raise TypeError(f"A field can have one crop, but this one has {len(crops)}")
    return next(iter(crops), None)


def resized(pixels: Pixels, width: int, height: int, *, nearest: bool) -> Pixels:
    """Resize HWC pixels, keeping their dtype."""
    if pixels.shape[:2] == (height, width):
        return pixels
    if nearest:
        rows = (np.arange(height) + 0.5) * pixels.shape[0] / height
        columns = (np.arange(width) + 0.5) * pixels.shape[1] / width
        picked: Pixels = pixels[rows.astype(int)[:, None], columns.astype(int)]
        return picked
    source = pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32)
    batch = torch.from_numpy(source).unsqueeze(0).permute(0, 3, 1, 2)
    batch = torch.nn.functional.interpolate(batch, (height, width), mode="bilinear", antialias=True)
    result: Pixels = batch.numpy()[0].transpose(1, 2, 0)
    if result.dtype != pixels.dtype:
        result = result.round().astype(pixels.dtype)
    return result


def middle(pixels: Pixels, size: Size) -> Pixels:
    """Cut or pad HWC pixels to `size`, evenly on both sides."""
    width, height = _sides(size)
    lacking = [max(0, height - pixels.shape[0]), max(0, width - pixels.shape[1]), 0]
    if any(lacking):
        pixels = np.pad(pixels, [(count // 2, count - count // 2) for count in lacking])
    top, left = round((pixels.shape[0] - height) / 2), round((pixels.shape[1] - width) / 2)
    return pixels[top : top + height, left : left + width]


def _sides(size: Size) -> tuple[int, int]:
    """Return the width and the height."""
    sides = size if isinstance(size, tuple) else (size, size)
    if len(sides) != 2 or not all(isinstance(side, int) and side >= 1 for side in sides):
        raise ValueError(f"`size` must be a number >= 1, or (height, width), but got {size!r}")
    return sides[1], sides[0]
