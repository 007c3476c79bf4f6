import pickle
from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, NotRequired, TypedDict

import attrs
import msgspec
import numpy as np
import pydantic
import pytest
import torch
from annotated_types import Ge
from hypothesis import given
from hypothesis import strategies as st
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

from typedpipes import Shape, ValidationError, issubinstance, runtime_validation_enabled
from typedpipes.hints import fields_of
from typedpipes.iter import IterableWrapper

Point = namedtuple("Point", "x y")

LEAVES = [
    int,
    float,
    bool,
    str,
    np.float32,
    np.bool_,
    lambda n: np.full((2, 3), n, np.uint8),
    lambda n: np.array(n),
    lambda n: torch.full((2,), n, dtype=torch.bfloat16),
    torch.tensor,
]
makers = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.tuples(st.sampled_from(range(5)), inner, inner).map(
        lambda parts: (
            lambda n: [
                lambda a, b: (a, b),
                lambda a, b: [a, b],
                lambda a, b: {"a": a, "b": b},
                lambda a, b: OrderedDict(a=a, b=b),
                Point,
            ][parts[0]](parts[1](n), parts[2](n))
        )
    ),
    max_leaves=6,
)


def collated(samples, **options):
    (batch,) = IterableWrapper([samples]).collate(**options)
    return batch


@given(makers, st.integers(1, 4))
def test_it_gives_what_default_collate_gives(make, count):
    samples = [make(n) for n in range(count)]
    assert repr(collated(samples)) == repr(default_collate(samples))


def test_python_numbers_widen_as_in_torch():
    for samples in ([1, 2.5], [2.5, 1], [True, 2], [True, 0.5]):
        assert repr(collated(samples)) == repr(default_collate(samples))
    assert collated([True, 2, np.int64(3)]).tolist() == [1, 2, 3]


@pytest.mark.parametrize("position", [0, 2])
@pytest.mark.parametrize(
    ("usual", "odd", "found"),
    [
        (torch.zeros(2), torch.zeros(2, dtype=torch.float64), "float64"),
        (torch.zeros(2), torch.zeros(2, dtype=torch.uint8), "uint8"),
        (torch.zeros(2), torch.zeros(3), "(3,)"),
        (torch.zeros(2), np.zeros(2, np.float32), "ndarray"),
        (np.zeros(2, np.float32), np.zeros(2), "float64"),
        (np.zeros(2), np.zeros(3), "(3,)"),
        (np.float32(1), np.float64(1), "float64"),
        (1, None, "None"),
        (1, "1", "str"),
        (1, 2**70, "int"),
        ([1, 2], [1], "list"),
    ],
)
def test_an_odd_sample_is_named_with_its_field(usual, odd, found, position):
    samples = [{"x": odd if n == position else usual} for n in range(4)]
    with pytest.raises(ValidationError) as caught:
        collated(samples)
    assert caught.value.path == (position, "x")
    assert found in caught.value.found


def test_uneven_keys_are_an_error_in_either_direction():
    for samples, path in ([{"a": 1, "b": 1}, {"a": 1}], (1, "b")), ([{}, {"b": 1}], (0, "b")):
        with pytest.raises(ValidationError, match="no such field") as caught:
            collated(samples)
        assert caught.value.path == path


def test_what_cannot_be_collated_is_named():
    with pytest.raises(ValidationError, match=r"(?s)\[0\]\['x'\].*None.*collate_fn"):
        collated([{"x": None}, {"x": None}])


@dataclass(frozen=True)
class Sample:
    tokens: list[int]
    weight: float


class Batch(TypedDict):
    tokens: list[list[int]]
    weight: Annotated[torch.Tensor, Shape("n"), torch.float32]
    extra: NotRequired[torch.Tensor]


class Arrays(NamedTuple):
    x: NDArray[np.int64]
    y: torch.Tensor


def test_into_collates_each_field_to_its_declared_type():
    batch = collated([Sample([1], 0.5), Sample([2, 3], 1)], into=Batch)
    assert batch.keys() == {"tokens", "weight"}
    assert batch["tokens"] == [[1], [2, 3]]
    assert batch["weight"].dtype is torch.float32
    arrays = collated([(1, 2), (3, 4)], into=Arrays)
    assert (arrays.x.tolist(), arrays.y.tolist()) == ([1, 3], [2, 4])
    pair = collated([(1, "a")], into=tuple[torch.Tensor, list[str]])
    assert (type(pair), pair[1]) == (tuple, ["a"])


def test_into_validates_and_never_casts_a_tensor():
    with pytest.raises(ValidationError, match=r"(?s)\['weight'\].*float64"):
        collated([{"tokens": [], "weight": torch.tensor(1.0).double()}], into=Batch)
    with pytest.raises(ValidationError, match=r"\[1\]\['weight'\]"):
        collated([{"tokens": [], "weight": 1.0}, {"tokens": []}], into=Batch)


def test_a_dataclass_keeps_its_class():
    batch = collated([Sample([1], 0.5), Sample([2], 1.5)])
    assert (type(batch), batch.weight.tolist()) == (Sample, [0.5, 1.5])


@attrs.frozen
class AttrsSample:
    label: int


class ModelSample(pydantic.BaseModel, frozen=True):
    label: int


class StructSample(msgspec.Struct, frozen=True):
    label: int


@dataclass(frozen=True, slots=True)
class DataSample:
    label: int


class TupleSample(NamedTuple):
    label: int


RECORDS = [AttrsSample, ModelSample, StructSample, DataSample, TupleSample]


@pytest.mark.parametrize("record", RECORDS)
def test_every_record_collates_and_passes_its_debug_run(record):
    samples = [record(label=1), record(label=2)]
    batches = IterableWrapper(samples).validate(record).batch(2).collate()
    with runtime_validation_enabled():
        (batch,) = pickle.loads(pickle.dumps(batches))
    assert (type(batch), batch.label.tolist(), samples[0].label) == (record, [1, 2], 1)
    assert not issubinstance(samples[0], batches.element_type)
    assert collated(samples, into=TypedDict("B", {"label": Tensor}))["label"].tolist() == [1, 2]


def test_a_frozendict_stays_one():
    samples = [frozendict(n=1), frozendict(n=2)]
    assert type(collated(samples)) is frozendict
    assert type(collated([{"n": 1}], into=frozendict[str, Tensor])) is frozendict


def test_a_batch_class_runs_its_own_validators():
    class Checked(pydantic.BaseModel, arbitrary_types_allowed=True):
        label: Tensor

        @pydantic.field_validator("label")
        def _sorted(cls, label):
            return label.sort().values

    assert collated([{"label": 2}, {"label": 1}], into=Checked).label.tolist() == [1, 2]


def test_torchs_table_of_handlers_is_used(monkeypatch):
    class Tagged(Tensor): ...

    for cls in (DataSample, Tagged, dict):
        monkeypatch.setitem(default_collate_fn_map, cls, lambda batch, collate_fn_map: len(batch))
    tagged = torch.zeros(1).as_subclass(Tagged)
    assert collated([(DataSample(1), tagged, OrderedDict())] * 3) == [3, 3, 3]
    assert IterableWrapper([]).validate(DataSample).batch(2).collate().element_type is Any


def test_tensordicts():
    from tensordict import TensorDict

    samples = [TensorDict({"x": torch.zeros(2)}) for _ in range(3)]
    with runtime_validation_enabled():
        for batch in samples, torch.stack(samples):
            assert collated(batch).batch_size == (3,)
    batch = collated([{"x": torch.zeros(2)}] * 2, into=TensorDict)
    assert (batch.batch_size, batch["x"].shape) == ((2,), (2, 2))


def test_a_tensor_subclass_is_kept_with_its_attributes():
    from torchvision.tv_tensors import BoundingBoxes, Image

    def sample(size):
        boxes = BoundingBoxes([[0, 0, 1, 1]], format="XYXY", canvas_size=(size, size))
        return Image(torch.zeros(3, 2, 2)), boxes

    images, boxes = collated([sample(2)] * 2, into=tuple[Image, BoundingBoxes])
    assert (type(images), images.shape, boxes.canvas_size) == (Image, (2, 3, 2, 2), (2, 2))
    with pytest.raises(ValidationError, match="equal attributes"):
        collated([sample(2), sample(3)], into=tuple[Image, BoundingBoxes])


class Photo(TypedDict):
    image: Annotated[Tensor, Shape("3 b w"), torch.uint8]
    box: Annotated[NDArray[np.float32], Shape("4")]
    label: int
    name: NotRequired[str]


def test_the_type_stays_exact_through_the_default_collate():
    sample = {"image": torch.zeros(3, 5, 6).byte(), "box": np.zeros(4, np.float32), "label": 1}
    batches = IterableWrapper([sample] * 2).validate(Photo).batch(2).collate()
    fields = fields_of(batches.element_type)
    assert fields["image"].hint == Annotated[Tensor, Shape("batch 3 b w"), torch.uint8]
    assert fields["box"].hint == Annotated[Tensor, Shape("batch 4"), torch.float32]
    assert fields["label"].hint == Annotated[Tensor, Shape("batch"), torch.int64]
    (batch,) = batches
    assert issubinstance(batch, batches.element_type)
    assert not issubinstance(batch | {"label": batch["label"][:1]}, batches.element_type)


def test_integers_in_a_float_field_pass_a_debug_run():
    with runtime_validation_enabled():
        assert len(list(IterableWrapper([1, 2, 1, 2.5]).validate(float).batch(2).collate())) == 2


class Tokens(TypedDict):
    ids: Annotated[Tensor, Shape("b t"), torch.int32]
    mask: Annotated[Tensor, Shape("b t"), torch.bool]


def test_lists_are_rows_in_the_declared_dtype():
    samples = [{"ids": [4, 9, 2], "mask": [1, 1, 1], "text": ""}, {"ids": [7], "mask": [True]}]
    batch = collated(samples, into=Tokens, pad={"ids": -100, "mask": 0})
    assert {name: value.tolist() for name, value in batch.items()} == {
        "ids": [[4, 9, 2], [7, -100, -100]],
        "mask": [[True, True, True], [True, False, False]],
    }
    assert collated(samples[:1] * 2, into=Tokens)["ids"].shape == (2, 3)


@given(
    st.lists(st.integers(0, 5), min_size=1, max_size=5),
    st.sampled_from([(), (2,), (2, 3), (3000,)]),
    st.sampled_from([torch.int64, torch.uint8, torch.float32, torch.bfloat16, torch.bool]),
    st.sampled_from(["tensors", "arrays", "lists", "lists of tensors"]),
)
def test_padding_gives_what_pad_sequence_gives(lengths, inner, dtype, form):
    rows = [(torch.rand(length, *inner) * 100).to(dtype) for length in lengths]
    convert = {"lists": Tensor.tolist, "lists of tensors": list}.get(form, Tensor.clone)
    if form == "arrays" and dtype is not torch.bfloat16:
        convert = Tensor.numpy
    hint = Annotated[Tensor, Shape(" ".join(["b t", *map(str, inner)])), dtype]
    batch = collated(list(map(convert, rows)), into=hint, pad=1)
    assert torch.equal(batch, pad_sequence(rows, batch_first=True, padding_value=1))


def test_every_ragged_dimension_is_padded():
    expected = [[[1, 2], [0, 0]], [[3, 0], [4, 0]]]
    rows = [[[1, 2]], [[3], [4]]]
    for convert in (list, np.array, torch.tensor):
        assert collated(list(map(convert, rows)), into=Tensor, pad=0).tolist() == expected


def test_padding_keeps_gradients_and_devices():
    rows = [torch.ones(n, requires_grad=True) for n in (1, 2)]
    collated(rows, into=Tensor, pad=0).sum().backward()
    assert rows[1].grad.tolist() == [1, 1]
    assert collated([row.to("meta") for row in rows], into=Tensor, pad=0).is_meta


def test_a_fixed_size_is_padded_only_on_request():
    hint = dict[str, Annotated[Tensor, Shape("b 3")]]
    for row in [1], torch.tensor([1]):
        assert collated([{"x": row}], into=hint, pad={"x": 0})["x"].tolist() == [[1, 0, 0]]
    with pytest.raises(ValidationError, match=r"fixes this size at 3.*pad=\{'x': 0\}"):
        collated([{"x": [1]}], into=hint, pad=0)
    photos = [torch.zeros(3, 2, 2), torch.zeros(1, 2, 2)]
    with pytest.raises(ValidationError, match="fixes this size at 3"):
        collated(photos, into=Annotated[Tensor, Shape("b 3 h w")], pad=0)


@pytest.mark.parametrize(
    ("field", "odd", "path", "message"),
    [
        ("ids", [1], (2, "ids"), r"pad=\{'ids': 0\}"),
        ("ids", [1, 2.5], (2, "ids", 1), "float 2.5"),
        ("ids", [2**31, 1], (2, "ids", 0), "can hold it"),
        ("ids", [1, None], (2, "ids", 1), "None"),
        ("ids", "ab", (2, "ids"), "str"),
        ("mask", [1, 2], (2, "mask", 1), "can hold it"),
    ],
)
def test_a_bad_row_is_named(field, odd, path, message):
    usual = {"ids": [1, 2], "mask": [1, 1]}
    with pytest.raises(ValidationError, match=message) as caught:
        collated([usual, usual, usual | {field: odd}], into=Tokens)
    assert caught.value.path == path


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pad": 0}, "`pad` needs `into`"),
        ({"into": Tokens, "pad": "0"}, "`pad` must be a number"),
        ({"into": Tokens, "pad": {"idz": 0}}, r"'idz'.*\['ids', 'mask'\]"),
        ({"into": Tokens, "pad": -100}, "torch.bool cannot hold"),
        ({"into": Tokens, "pad": 0.5}, "torch.int32 cannot hold"),
    ],
)
def test_a_bad_pad_is_named(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        collated([{"ids": [1], "mask": [1]}, {"ids": [], "mask": []}], **options)


def test_a_bad_value_in_a_padded_row_is_named():
    with pytest.raises(ValidationError, match="can hold it") as caught:
        collated([[1], [2, 0.5]], into=Annotated[Tensor, torch.int64], pad=0)
    assert caught.value.path == (1, 1)


def test_extra_items_are_collated_to_their_type():
    class Open(TypedDict, extra_items=Tensor):
        name: list[str]

    samples = [{"name": "a", "ids": [1]}, {"name": "b", "ids": [2, 3]}]
    batch = collated(samples, into=Open, pad=0)
    assert (batch["name"], batch["ids"].tolist()) == (["a", "b"], [[1, 0], [2, 3]])
    with pytest.raises(ValidationError, match=r"\[0\]\['ids'\]"):
        collated([{"name": "a"}, samples[1]], into=Open)


def test_a_field_that_may_be_none():
    assert collated([(None, 1)], into=tuple[Tensor | None, Tensor | None])[0] is None


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"lable": Tensor}, "has the field 'lable'"),
        ({"name": Tensor}, r"str at \['name'\]"),
        ({"image": Annotated[Tensor, torch.float32]}, "uint8"),
        ({"image": Annotated[Tensor, Shape("3 h w")]}, "does not stack"),
    ],
)
def test_a_batch_that_the_samples_cannot_make_is_found_before_any_data(fields, message):
    batches = IterableWrapper([]).validate(Photo).batch(2)
    batches.collate(into=TypedDict("Fine", {"image": Tensor, "name": list[str]})).check_types()
    with pytest.raises(TypeError, match=message):
        batches.collate(into=TypedDict("Wrong", fields)).check_types()


def test_only_integers_are_widened():
    tokens = IterableWrapper([np.uint16([1, 60000]), np.uint16([2])]).validate(NDArray[np.uint16])
    wide = tokens.batch(2).collate(into=Annotated[Tensor, torch.int64], pad=-100).check_types()
    assert next(iter(wide)).tolist() == [[1, 60000], [2, -100]]
    for dtype in torch.int16, torch.float32:
        with pytest.raises(ValidationError, match="uint16"):
            collated([np.uint16([1])], into=Annotated[Tensor, dtype])


def test_a_value_out_of_range_is_traced_to_its_sample():
    hint = dict[str, Annotated[Tensor, Ge(0)]]
    with pytest.raises(ValidationError) as caught:
        collated([{"x": [0, 1]}, {"x": [1, -1]}], into=hint)
    assert caught.value.path == (1, "x")
