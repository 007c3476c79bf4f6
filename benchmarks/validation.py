"""`.validate()` beside the validation libraries, each inside a generator over the same values."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, TypedDict

import msgspec
import pydantic
import torch
import typeguard

from benchmarks.datasets import Row, rows
from benchmarks.racing import OURS, Race
from typedpipes import Shape
from typedpipes.iter import IterableWrapper

SLOW = 50


class Box(TypedDict):
    x: float
    y: float
    label: int


class Scene(TypedDict):
    id: int
    boxes: list[Box]


class Picture(TypedDict):
    image: Annotated[torch.Tensor, Shape("3 h w"), torch.float32]
    label: int


def is_picture(image: torch.Tensor) -> torch.Tensor:
    """What the peers need, since none of them knows shapes."""
    shape = image.shape
    if len(shape) != 3 or shape[0] != 3 or image.dtype is not torch.float32:
        raise ValueError(shape)
    return image


@pydantic.with_config(arbitrary_types_allowed=True)
class PydanticPicture(TypedDict):
    image: Annotated[torch.Tensor, pydantic.AfterValidator(is_picture)]
    label: int


class BarePicture(TypedDict):
    image: torch.Tensor
    label: int


def race(name: str, hint: Any, values: list[Any]) -> Race:
    validate = pydantic.TypeAdapter(
        PydanticPicture if hint is Picture else hint
    ).validator.validate_python
    convert, check = msgspec.convert, typeguard.check_type
    every_item = {"collection_check_strategy": typeguard.CollectionCheckStrategy.ALL_ITEMS}
    few = values[: len(values) // SLOW]
    contestants = {
        OURS: lambda: IterableWrapper(values).validate(hint),
        "pydantic": lambda: (validate(value, strict=True) for value in values),
        "msgspec": lambda: (convert(value, hint) for value in values),
        "typeguard": lambda: (check(value, hint, **every_item) for value in few),
    }
    if hint is Picture:

        def with_shapes(pictures: Iterator[Any]) -> Iterator[Any]:
            return (each for each in pictures if is_picture(each["image"]) is not None)

        contestants["msgspec"] = lambda: (
            each for each in values if is_picture(convert(each, BarePicture)["image"]) is not None
        )
        contestants["typeguard"] = lambda: with_shapes(
            check(each, BarePicture, **every_item) for each in few
        )
    targets = {"pydantic": 0.9, "msgspec": 0.9, "typeguard": 50}
    return Race(
        f"validate: {name}",
        len(values),
        "element",
        contestants,
        targets=targets,
        shortened={"typeguard": SLOW},
    )


def races(_: Path) -> Iterator[Race]:
    # A thousand distinct values stay in the cache, as a record that was just decoded does.
    boxes = [Box(x=n / 2, y=n / 3, label=n) for n in range(20)]
    yield race("an int", int, list(range(1000)) * 500)
    yield race("a pair", tuple[int, str], [(n, str(n)) for n in range(1000)] * 200)
    yield race("a 5-field TypedDict", Row, list(rows(1000)) * 100)
    yield race("512 ints", list[int], [list(range(n, n + 512)) for n in range(100)] * 50)
    yield race("20 nested records", Scene, [Scene(id=n, boxes=boxes) for n in range(10_000)])
    pictures = [Picture(image=torch.zeros(3, 4, 4), label=n) for n in range(1000)] * 50
    yield race("a shaped tensor", Picture, pictures)
