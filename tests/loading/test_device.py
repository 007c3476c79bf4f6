"""Batches of every record type reach a device, in turn with their source's errors."""

import ast
from collections import OrderedDict, UserDict, defaultdict
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType, SimpleNamespace
from typing import Any, NamedTuple

import attrs
import msgspec
import pydantic
import pytest
import torch
from torch.nn.utils.rnn import pack_sequence

from typedpipes.loading import device
from typedpipes.loading.device import OneAhead, on_device

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = ["cpu", "meta", pytest.param("cuda", marks=needs_gpu)]


class Named(NamedTuple):
    x: Any


@dataclass(frozen=True)
class Frozen:
    x: Any


@dataclass(frozen=True, slots=True)
class Slotted:
    x: Any


@attrs.frozen
class Attrs:
    x: Any


class Model(pydantic.BaseModel, frozen=True):
    x: Any


class Struct(msgspec.Struct, frozen=True):
    x: Any


class Encoding(UserDict):
    def to(self, device):
        raise AssertionError("This would edit the batch")


def moved(batch, target):
    ((found, note),) = on_device(iter([(batch, batch)]), target)
    assert note is batch
    return found


@pytest.mark.parametrize("target", DEVICES)
@pytest.mark.parametrize(
    "record",
    [
        *(Named, Frozen, Slotted, Attrs, Model, Struct, SimpleNamespace),
        *(dict, frozendict, OrderedDict, Encoding),
        lambda x: defaultdict(list, x=x),
        lambda x: MappingProxyType({"x": x}),
    ],
)
def test_a_record_keeps_its_class_and_is_not_edited(record, target):
    def field(batch):
        return batch.x if hasattr(batch, "x") else batch["x"]

    batch = record(x=[(torch.ones(2), "text"), None])
    found = moved(batch, target)
    assert type(found) is type(batch)
    assert repr(field(found)) == repr([(torch.ones(2, device=target), "text"), None])
    assert field(batch)[0][0].is_cpu


@pytest.mark.parametrize("target", DEVICES)
def test_a_class_with_its_own_to_decides_what_moves(target):
    found = moved({"packed": pack_sequence([torch.ones(2)])}, target)["packed"]
    assert (found.data.device.type, found.batch_sizes.device.type) == (target, "cpu")


@pytest.mark.parametrize(
    "deliver",
    [
        lambda pairs: on_device(pairs, "meta"),
        lambda pairs: OneAhead(pairs, lambda batch: lambda: batch),
        pytest.param(lambda pairs: on_device(pairs, "cuda"), marks=needs_gpu),
    ],
)
def test_an_error_arrives_in_its_turn_and_the_rest_follow(deliver):
    pairs = deliver(map(lambda n: (6 // n, n), [1, 2, 0, 0, 3]))  # noqa: C417
    assert [next(pairs), next(pairs)] == [(6, 1), (3, 2)]
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            next(pairs)
    assert (list(pairs), list(pairs)) == ([(2, 3)], [])


def test_the_next_copy_starts_before_a_batch_is_handed_over():
    events = []

    def start(batch):
        events.append(f"copy {batch}")
        return lambda: events.append(f"use {batch}")

    list(OneAhead(zip("abc", range(3), strict=True), start))
    assert events == ["copy a", "copy b", "use a", "copy c", "use b", "use c"]


@needs_gpu
def test_a_slow_step_reads_its_own_batch_after_that_is_dropped():
    pairs = ((torch.full((2_000_000,), n), n) for n in range(30))
    checks = []
    for batch, n in on_device(pairs, "cuda"):
        torch.cuda._sleep(20_000_000)
        checks.append((batch == n).all())
    assert torch.stack(checks).all()


def test_the_module_stands_alone():
    tree = ast.parse(Path(device.__file__).read_text(), feature_version=(3, 12))
    imports = [each for each in ast.walk(tree) if isinstance(each, ast.Import | ast.ImportFrom)]
    assert not [each for each in imports if "typedpipes" in ast.unparse(each)]
