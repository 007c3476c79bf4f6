"""A pipeline that works passes its debug run, unless an annotation of the user's own is wrong."""

import functools
import inspect
import io
import pickle
import sys
import warnings
from typing import Annotated, TypedDict

import numpy as np
import PIL.Image
import pytest
import torch
from kit import failure_of, same, shout
from torch import Tensor
from torchvision import transforms, tv_tensors
from torchvision.transforms import functional, v2

from typedpipes import Shape, ValidationError, runtime_validation_enabled
from typedpipes.iter import IterableWrapper
from typedpipes.map import SequenceWrapper


def debug_run(pipe):
    with runtime_validation_enabled():
        return list(pipe)


def photo(_=None) -> PIL.Image.Image:
    return PIL.Image.fromarray(np.arange(768, dtype=np.uint8).reshape(16, 16, 3))


def samples():
    pixels = functional.pil_to_tensor(photo()).contiguous()
    size = {"canvas_size": (16, 16)}
    boxes = tv_tensors.BoundingBoxes([[1.0, 1, 9, 9]], format="XYXY", **size)
    points = tv_tensors.KeyPoints([[1.0, 2]], **size)
    jpeg = io.BytesIO()
    photo().save(jpeg, "JPEG")
    return [
        *(photo(), np.array(photo()), pixels, pixels / 255, tv_tensors.Image(pixels)),
        *(
            tv_tensors.Video(pixels.expand(2, -1, -1, -1)),
            tv_tensors.Mask(pixels[0]),
            boxes,
            points,
        ),
        {"image": tv_tensors.Image(pixels), "boxes": boxes, "labels": torch.tensor([1])},
        (pixels.expand(2, -1, -1, -1) / 255, torch.tensor([0, 1])),
        *(torch.tensor([[1.0, 1, 9, 9]]), torch.tensor([[1.0, 2]])),
    ]


CORNERS = [[0, 0], [15, 0], [15, 15], [0, 15]]
# A value for each parameter that has no usable default, by its name.
ARGUMENTS = {
    **dict.fromkeys(["top", "left", "i", "j", "padding", "num_samples", "min_size"], 1),
    **dict.fromkeys(["height", "width", "h", "w", "bits", "num_classes"], 4),
    **dict.fromkeys(["size", "output_size", "target_size"], (8, 8)),
    **dict.fromkeys(["angle", "degrees", "quality"], 10),
    **dict.fromkeys(["gamma", "threshold", "scale"], 1.0),
    **dict.fromkeys(["mean", "std"], (0.5, 0.5, 0.5)),
    **dict.fromkeys(["translate", "shear"], (0, 0)),
    **dict.fromkeys(["startpoints", "endpoints"], CORNERS),
    **{
        f"{name}_factor": 0.3
        for name in ["brightness", "contrast", "saturation", "hue", "sharpness"]
    },
    "max_size": 20,
    "clamping_mode": "soft",
    "kernel_size": [3, 3],
    "canvas_size": (16, 16),
    "format": tv_tensors.BoundingBoxFormat.XYXY,
    "new_format": tv_tensors.BoundingBoxFormat.XYWH,
    "dtype": torch.float32,
    "v": torch.tensor(0),
    "lambd": same,
    "transforms": [same],
    "permutation": [2, 0, 1],
    "displacement": torch.zeros(1, 16, 16, 2),
    "transformation_matrix": torch.eye(768),
    "mean_vector": torch.zeros(768),
}


def callables_of(module):
    for name, member in vars(module).items():
        is_public = name[0] != "_" and getattr(member, "__module__", "").startswith("torchvision")
        is_base = name in (
            "Transform",
            "RandomTransforms",
            "InterpolationMode",
            "AutoAugmentPolicy",
        )
        is_transform = inspect.isclass(member) or module in (functional, v2.functional)
        if is_public and callable(member) and is_transform and not is_base:
            yield name, member


def ready_to_call(member):
    parameters = list(inspect.signature(member).parameters.values())[not inspect.isclass(member) :]
    wanted = [p.name for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
    wanted += [p.name for p in parameters if p.name in ("num_classes", "new_format")]
    values = {name: ARGUMENTS[name] for name in wanted}
    if member.__name__ == "ElasticTransform":
        values["sigma"] = 1.0
    if "lambd" in values:
        return member(same)
    return member(**values) if inspect.isclass(member) else functools.partial(member, **values)


def works(transform, sample):
    try:
        torch.default_generator.manual_seed(0)
        transform(sample)
    except Exception:
        return False
    return True


@pytest.mark.filterwarnings("ignore::UserWarning:torchvision", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "module", [transforms, functional, v2, v2.functional], ids=lambda m: m.__name__
)
def test_every_transform_of_torchvision_passes_with_whatever_it_accepts(module):
    never_ran, candidates = [], samples()[::-1]
    for name, member in callables_of(module):
        if name == "register_kernel":
            continue
        transform = ready_to_call(member)
        by_type = {type(each): each for each in candidates if works(transform, each)}
        never_ran += [name] * (not by_type)
        for kind, sample in by_type.items():
            pipe = IterableWrapper([sample]).validate(kind).map(transform)
            torch.default_generator.manual_seed(0)
            assert len(debug_run(pipe.batch(1))) == 1, name
    assert never_ran == []


def test_a_wrong_type_from_an_installed_package_does_not_bind_later_stages():
    def width(image: PIL.Image.Image) -> int:
        return image.width

    def mean(image: Tensor) -> float:
        return image.mean().item()

    rotate = functools.partial(functional.rotate, angle=5)
    for source in IterableWrapper(range(2)), SequenceWrapper(range(2)):
        rotated = source.map(photo).map(rotate)
        assert rotated.element_type is Tensor
        assert debug_run(rotated.map(width).check_types()) == [16, 16]
        with pytest.raises(ValidationError, match="subtype of Tensor"):
            debug_run(rotated.map(mean))


def test_a_pickled_pipe_knows_which_annotations_bind():
    pipe = IterableWrapper(range(2)).map(lambda _: PIL.Image.new("RGB", (8, 8)))
    pipe = pipe.map(functional.hflip).map(lambda image: image.size)
    assert debug_run(pickle.loads(pickle.dumps(pipe))) == [(8, 8)] * 2


def test_an_annotation_explains_a_call_that_fails():
    error = failure_of(IterableWrapper([{"x": "a.jpg"}]).map(functional.hflip, "x"), TypeError)
    assert "annotated to take Tensor at ['x'], but got str 'a.jpg'" in error.__notes__[0]
    assert "annotated" not in failure_of(IterableWrapper([1]).map(lambda n: n / 0)).__notes__[0]


def test_a_tokenizer_and_its_collator_pass():
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import DataCollatorWithPadding, PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({"[PAD]": 0, "a": 1, "b": 2}, "[PAD]"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, pad_token="[PAD]")
    texts = IterableWrapper(["a b", "b"]).validate(str)
    with warnings.catch_warnings(action="error"):
        (batch,) = debug_run(
            texts.map(tokenizer).batch(2).collate(DataCollatorWithPadding(tokenizer))
        )
    assert batch["input_ids"].tolist() == [[1, 2], [2, 0]]


LIBRARY = """
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING
from typedpipes import IterDataPipe, argument_validation
if TYPE_CHECKING:
    from elsewhere import Unknown

@dataclass
class Result:
    score: int = None

def loose(number: str, like: Unknown = None) -> str: return number
@argument_validation
def strict(text: str) -> str: return text

class Rows:
    def __iter__(self) -> Iterator[str]: yield 1
class Texts(IterDataPipe[str]):
    def __iter__(self): yield 1
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "some_library.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(folder)
    yield __import__("some_library")
    del sys.modules["some_library"]


@pytest.mark.filterwarnings("error")
def test_only_a_declared_contract_binds_in_an_installed_package(library):
    def scored(_) -> library.Result:
        return library.Result()

    def following(number: int) -> int:
        return number + 1

    numbers = IterableWrapper(range(1))
    assert debug_run(numbers.map(library.loose).map(following)) == [1]
    assert debug_run(IterableWrapper(library.Rows()).map(following)) == [2]
    assert len(debug_run(numbers.map(scored).map(same).shuffle())) == 1
    with pytest.raises(TypeError, match="wants str"):
        numbers.map(library.strict).check_types()
    for pipe in library.Texts(), numbers.map(scored).validate(library.Result):
        with pytest.raises(ValidationError):
            debug_run(pipe)


def test_a_decorator_may_change_what_a_function_takes():
    assert debug_run(IterableWrapper([["a"]]).map(np.vectorize(shout))) == ["A"]
    for keeps_types in functools.cache, torch.no_grad():
        with pytest.raises(TypeError, match="wants str"):
            IterableWrapper(range(1)).map(keeps_types(shout)).check_types()


def test_a_generic_function_may_change_the_dtype():
    Single, Half = (Annotated[Tensor, Shape("2"), t] for t in (torch.float32, torch.float16))

    class Row(TypedDict):
        x: Single

    def halved[T: Tensor](x: T) -> T:
        return x.half()

    def all_halved[T](row: T) -> T:
        return {key: value.half() for key, value in row.items()}

    def total(x: Half) -> float:
        return x.sum().item()

    rows = IterableWrapper([{"x": torch.ones(2)}]).validate(Row)
    tensors = rows.map(lambda row: row["x"]).validate(Single).map(halved)
    assert tensors.element_type is Tensor
    assert debug_run(tensors.map(total)) == [2]
    assert debug_run(rows.map(all_halved).map(total, "x")) == [{"x": 2}]


def test_a_built_in_op_takes_numpy_integers():
    assert debug_run(IterableWrapper(range(2)).batch(np.int64(2))) == [[0, 1]]
