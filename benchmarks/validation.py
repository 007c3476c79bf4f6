"""`.validate()` beside the validation libraries, each inside a generator over the same values."""

import random
from collections.abc import Iterator
from itertools import batched, starmap
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import msgspec
import pydantic
import torch
import typeguard
from annotated_types import Ge, Le, MinLen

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
    # msgspec analyses a bare hint again on each call, and a Struct's field only once.
    own = MsgspecReview if hint is Review else hint
    holder = msgspec.defstruct("Holder", [("value", own)], array_like=True, gc=False)
    few = values[: len(values) // SLOW]
    contestants = {
        OURS: lambda: IterableWrapper(values).validate(hint),
        "pydantic": lambda: (validate(value, strict=True) for value in values),
        "msgspec": lambda: (convert(value, own) for value in values),
        "msgspec, in a Struct": lambda: (convert((value,), holder).value for value in values),
        "typeguard": lambda: (check(value, hint, **every_item) for value in few),
    }
    if hint is Picture:
        del contestants["msgspec, in a Struct"]

        def with_shapes(pictures: Iterator[Any]) -> Iterator[Any]:
            return (each for each in pictures if is_picture(each["image"]) is not None)

        contestants["msgspec"] = lambda: (
            each for each in values if is_picture(convert(each, BarePicture)["image"]) is not None
        )
        contestants["typeguard"] = lambda: with_shapes(
            check(each, BarePicture, **every_item) for each in few
        )
    return Race(
        f"validate: {name}",
        len(values),
        "element",
        contestants,
        shortened={"typeguard": SLOW},
    )


class Document(TypedDict):
    id: int
    text: str
    title: str | None
    score: float | None
    language: NotRequired[str]


class Turn(TypedDict):
    role: Literal["system", "user", "assistant"]
    content: str


class Tokens(TypedDict):
    input_ids: list[int]
    attention_mask: list[int]
    label: int


class Review(TypedDict):
    stars: Annotated[int, Ge(1), Le(5)]
    text: Annotated[str, MinLen(1)]


class MsgspecReview(TypedDict):
    stars: Annotated[int, msgspec.Meta(ge=1, le=5)]
    text: Annotated[str, msgspec.Meta(min_length=1)]


def varied() -> Iterator[tuple[str, Any, list[Any]]]:
    """Hints of the kinds that datasets have, each with 200 values."""
    rng, each = random.Random(0), range(200)

    def floats(count: int) -> list[float]:
        return [rng.random() for _ in range(count)]

    def ints(count: int) -> list[int]:
        return [rng.randrange(50_000) for _ in range(count)]

    def document(n: int) -> Document:
        title, score = (None, None) if n % 3 else ("a title", n / 7)
        optional: Any = {"language": "en"} if n % 2 else {}
        return Document(id=n, text=f"text {n}", title=title, score=score, **optional)

    def tokens(n: int) -> Tokens:
        return Tokens(input_ids=ints(50 + n), attention_mask=[1] * (50 + n), label=n % 2)

    turns = [Turn(role="user", content="hi"), Turn(role="assistant", content="hello")]
    yield "a float", float, floats(200) * 2000
    yield "an optional string", str | None, [str(n) if n % 4 else None for n in each] * 2000
    yield "optional fields", Document, list(map(document, each)) * 400
    yield "bounded fields", Review, [Review(stars=1 + n % 5, text="fine") for n in each] * 500
    yield "50 floats", list[float], [floats(50) for _ in each] * 100
    yield "300 floats", list[float], [floats(300) for _ in each] * 25
    yield "128 ints", list[int], [ints(128) for _ in each] * 50
    yield "30 words", list[str], [list(map(str, ints(30))) for _ in each] * 150
    yield "a tokenized text", Tokens, list(map(tokens, each)) * 20
    yield "a chat of 6 turns", list[Turn], [turns * 3 for _ in each] * 100
    yield (
        "10 scores",
        dict[str, float],
        [dict(zip("abcdefghij", floats(10), strict=True)) for _ in each] * 200,
    )
    yield (
        "17 points",
        list[tuple[float, float]],
        [list(batched(floats(34), 2, strict=True)) for _ in each] * 50,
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
    yield from starmap(race, varied())
