"""An observed type passes fresh data from its pipeline, and fails the usual mistakes."""

import dataclasses
import random
import subprocess
import sys
from collections import UserDict
from typing import Any, NamedTuple

import attrs
import cloudpickle
import msgspec
import numpy as np
import pydantic
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from kit import failure_of, load
from PIL import Image
from torchvision import transforms
from torchvision.transforms import v2

from typedpipes import ValidationError, issubinstance
from typedpipes.iter import IterableWrapper
from typedpipes.testing import fake


def photo(index):
    rng = np.random.default_rng(index)
    pixels = rng.integers(256, size=(*rng.integers(20, 40, 2), 3), dtype=np.uint8)
    return {"image": Image.fromarray(pixels), "label": int(rng.integers(10))}


def same(value):
    return value


def vision(indices, *, pixels=None, label=same, record=same):
    pixels = pixels or transforms.ToTensor()
    return (
        IterableWrapper(indices).map(photo)
        .map(transforms.RandomCrop(16), input_col="image")
        .map(pixels, input_col="image")
        .map(label, input_col="label")
        .map(record)
        .batch(8).collate()
    )  # fmt: skip


def then(function):
    return lambda image: function(transforms.functional.to_tensor(image))


def defined(observation):
    exec(observation.source, namespace := {})
    return namespace[observation.name]


@pytest.fixture(scope="module")
def good():
    return vision(range(10**9)).observe(25)


def test_the_source(good):
    assert good.warnings == []
    assert 'Shape("b 3 16 16")' in good.source and "Interval(ge=0, le=1)" in good.source
    assert (
        'label: Annotated[torch.Tensor, Shape("b"), torch.int64, Interval(ge=0, le=9)]'
        in good.source
    )
    assert max(map(len, good.source.splitlines())) <= 100


def test_fresh_data_passes_with_its_short_last_batch(good):
    for hint in good.element_type, defined(good):
        assert len(list(vision(range(1000, 1101)).validate(hint))) == 13


MISTAKES = {
    "unscaled": ({"pixels": then(lambda x: x * 255)}, "0 to 255"),
    "scaled twice": ({"pixels": then(lambda x: x / 255)}, "divided twice"),
    "channels last": ({"pixels": then(lambda x: x.permute(1, 2, 0))}, "channels last"),
    "float64": ({"pixels": then(lambda x: x.double())}, "float64"),
    "nan": ({"pixels": then(lambda x: x.where(x > 0, torch.nan))}, "NaN"),
    "labels from 1": ({"label": lambda n: n + 1}, "runs from 1 to 10"),
    "uint8": ({"pixels": v2.PILToTensor()}, None),
    "a lost key": ({"record": lambda r: {"image": r["image"]}}, None),
    "a new key": ({"record": lambda r: {**r, "id": r["label"]}}, None),
}


@pytest.mark.parametrize(("mistake", "warning"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_fails_the_type_and_is_flagged_where_it_was_made(good, mistake, warning):
    pipe = vision(range(160), **mistake)
    for hint in good.element_type, defined(good):
        failure_of(pipe.validate(hint), ValidationError)
    if warning:
        (flagged,) = (stage for stage in pipe.observe().stages if stage.warnings)
        assert warning in flagged.warnings[0]
        assert flagged.stage.startswith("map(<lambda>")


def test_normalizing_unscaled_pixels():
    def normalized(indices, scale):
        steps = [v2.ToImage(), v2.ToDtype(torch.float32, scale), v2.Normalize([0.45], [0.22])]
        return vision(indices, pixels=v2.Compose(steps))

    hint = normalized(range(80), True).observe().element_type
    assert list(normalized(range(80, 160), True).validate(hint))
    failure_of(normalized(range(80), False).validate(hint), ValidationError)
    assert "0 to 255" in normalized(range(80), False).observe().warnings[0]


def test_a_tokenizer_and_its_collator():
    import transformers

    words = [f"w{number}" for number in range(3000)]
    vocabulary = {word: n for n, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", *words])}
    tokenizer = transformers.BertTokenizer(vocab=vocabulary)

    def review(index):
        rng = random.Random(index)
        return " ".join(rng.choices(words, k=rng.randint(3, 30))), rng.randrange(2)

    def batches(indices, first_label=0):
        return (
            IterableWrapper(indices).map(review)
            .map(lambda pair: {**tokenizer(pair[0]), "label": pair[1] + first_label})
            .batch(8).collate(transformers.DataCollatorWithPadding(tokenizer))
        )  # fmt: skip

    observation = batches(range(1000)).observe(20)
    assert observation.warnings == []
    assert observation.source.count('Shape("b n")') == 3
    assert len(list(batches(range(1000, 1203)).validate(defined(observation)))) == 26
    failure_of(
        batches(range(99), first_label=1).validate(observation.element_type), ValidationError
    )


def test_a_collated_tuple_keeps_its_columns_apart():
    def pairs(shift):
        def pair(index):
            return torch.rand(4), random.Random(index).randrange(3) + shift

        return IterableWrapper(range(203)).map(pair).batch(4).collate()

    observation = pairs(0).observe(40)
    assert [field.name for field in observation.stages[-1].fields] == ["[0]", "[1]"]
    assert max(map(len, observation.source.splitlines())) <= 100
    assert len(list(pairs(0).validate(defined(observation)))) == 51
    failure_of(pairs(1).validate(observation.element_type), ValidationError)


def test_sizes_that_move_together_share_a_name():
    def sample(n, mask_height=None):
        return torch.zeros(3, 9 + n % 5, 9 + n % 7), torch.zeros(
            mask_height or 9 + n % 5, 9 + n % 7
        )

    hint = IterableWrapper(range(30)).map(sample).observe().element_type
    assert issubinstance(sample(33), hint)
    assert not issubinstance(sample(33, mask_height=9), hint)


DRAWS = {
    "sorted labels": lambda rng, n: n // 90,
    "a running id": lambda rng, n: n,
    "a running time": lambda rng, n: n / 500,
    "many classes": lambda rng, n: int(rng.integers(1000)),
    "a count": lambda rng, n: int(rng.poisson(3)),
    "a long tail": lambda rng, n: float(rng.lognormal(3, 2)),
    "normal": lambda rng, n: rng.normal(size=4),
    "ignored labels": lambda rng, n: np.where(
        rng.random(9) < 0.5, -100, rng.integers(9999, size=9)
    ),
    "token ids": lambda rng, n: rng.integers(50000, size=rng.integers(1, 9)).tolist(),
    "spectrograms": lambda rng, n: rng.lognormal(-3, 2, (1, 8, 8)),
    "dark images": lambda rng, n: rng.random((1, 8, 8)) * (n % 300 != 299),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_the_beginning_of_the_data_does_not_narrow_the_type(draw):
    pipe = IterableWrapper(range(1500)).map(lambda n: draw(np.random.default_rng(n), n))
    assert len(list(pipe.validate(pipe.observe().element_type))) == 1500


class Named(NamedTuple):
    x: Any


@dataclasses.dataclass
class Data:
    x: Any


@attrs.define
class Attrs:
    x: Any


class Model(pydantic.BaseModel):
    x: Any


class Struct(msgspec.Struct):
    x: Any


@pytest.mark.parametrize("record", [dict, Named, Data, Attrs, Model, Struct, frozendict, UserDict])
def test_every_kind_of_record(record):
    observation = IterableWrapper(range(20)).map(lambda _: record(x=torch.rand(5))).observe()
    assert observation.stages[-1]["x"].shape == [(5, 5)]
    for hint in observation.element_type, defined(observation):
        assert issubinstance(record(x=torch.rand(5)), hint)
        assert not issubinstance(record(x=torch.rand(5) + 1), hint)


def test_the_type_reaches_workers_and_can_be_faked(good):
    hint = cloudpickle.loads(cloudpickle.dumps(good.element_type))
    assert len(list(load(vision(range(32)).validate(hint), 2))) == 4
    assert [batch["image"].shape for batch in fake(hint, 1, b=5)] == [(5, 3, 16, 16)]


def test_the_source_passes_strict_mypy(good, tmp_path):
    others = IterableWrapper([(Data(np.zeros(2)), [1.5], Image.new("L", (2, 2)))]).observe()
    (tmp_path / "a.py").write_text(good.source)
    (tmp_path / "b.py").write_text(others.source)
    command = [sys.executable, "-m", "mypy", "--strict", "--no-site-packages", "."]
    command += ["--ignore-missing-imports"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "no issues found in 2 source files" in result.stdout


ODD = [
    *(torch.zeros(0, 3), torch.ones(2, dtype=torch.bfloat16), torch.eye(2).to_sparse()),
    *(torch.ones(2, device="meta"), torch.ones(1, requires_grad=True), torch.tensor(1j)),
    *(
        torch.tensor([True]),
        torch.tensor([7], dtype=torch.uint16),
        torch.full((1, 8, 8), torch.inf),
    ),
    *(
        np.array(["a"]),
        np.array([None]),
        np.array([2**64 - 1], np.uint64),
        np.array([1e308, -1e308]),
    ),
    *(np.float32(2), np.float64(-1), np.int8(-3), np.bool_(True), np.ma.array([1, 2], mask=[0, 1])),
    *(
        Image.new("1", (3, 3)),
        Image.new("P", (1, 40)),
        {1},
        object(),
        range(3),
        iter(""),
        b"",
        10**400,
    ),
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(ODD),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=10).map(tuple)
        | st.dictionaries(st.sampled_from(["a", "a b", "int", 1]), inner, max_size=3)
    ),
    max_leaves=8,
)


@settings(max_examples=200)
@given(st.lists(VALUES, min_size=1, max_size=4))
def test_whatever_was_observed_passes(values):
    observation = IterableWrapper(values).observe()
    assert observation.error is None
    for hint in observation.element_type, defined(observation):
        assert all(issubinstance(value, hint) for value in values)
    assert max(map(len, str(observation).splitlines())) <= 80
    assert observation._repr_html_().endswith("</div>")
