from __future__ import annotations

import dataclasses
import datetime
import functools
import gc
import pickle
import warnings
import weakref
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict

import cloudpickle
import pytest
from annotated_types import Gt, Predicate

from typedpipes.hints import (
    annotations_of,
    fields_of,
    issubinstance,
    record_kind,
    remember_scope,
    resolve,
    union_members,
    unwrap,
)

if TYPE_CHECKING:
    import pandas
    from pandas import DataFrame

Tree = int | list["Tree"]


class Partial(TypedDict):
    frames: list[DataFrame]
    series: pandas.Series[int] | None
    label: NotRequired[int]


@dataclasses.dataclass
class Event:
    Kind = Literal["a", "b"]

    kind: Kind
    datetime: datetime.date = None
    tags: list[str] = dataclasses.field(default_factory=list)

    def retag(self, kind: Kind) -> None: ...


def test_an_unknown_name_spoils_only_itself_and_warns_once():
    with pytest.warns(UserWarning, match="'DataFrame', 'pandas'.*Partial") as caught:
        assert issubinstance({"frames": [1], "series": 1}, Partial)
        assert not issubinstance({"frames": 1, "series": 1}, Partial)
        assert not issubinstance({"frames": [], "series": 1, "label": "a"}, Partial)
        assert fields_of(Partial)["frames"].hint == list[Any]
    assert len(caught) == 1


def test_strict_raises_until_the_name_exists():
    def make() -> Later: ...

    with pytest.raises(NameError, match="Later"):
        annotations_of(make, strict=True)

    class Later: ...

    assert annotations_of(make, strict=True) == {"return": Later}


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("dict[str, 'int' | None]", dict[str, int | None]),
        ("Literal['int']", Literal["int"]),
        ("Annotated[int, 'str', Gt(0), Missing(1)]", Annotated[int, "str", Gt(0)]),
        ("Literal[Missing.A]", Any),
        ("datetime.missing", Any),
        ("datetime.date[int]", datetime.date),
        ("a list of words", Any),
    ],
)
def test_resolve(text, hint):
    with warnings.catch_warnings(action="ignore"):
        assert resolve(text, test_resolve) == hint


def test_a_lambda_in_an_annotation_sees_its_scope():
    hint = resolve("Annotated[int, Predicate(lambda n: n < most)]", test_resolve, {"most": 3})
    assert isinstance(unwrap(hint)[1][0], Predicate)
    assert [issubinstance(n, hint) for n in (2, 3)] == [True, False]


def test_a_resolved_recursive_alias_can_be_pickled():
    hint = pickle.loads(pickle.dumps(resolve("Tree", test_resolve)))
    assert [issubinstance(value, hint) for value in ([[1]], [["a"]])] == [True, False]


def test_wraps_and_partials_are_followed():
    def scale(x: float, by: int) -> Annotated[float, Gt(0)]: ...

    wrapper = functools.wraps(scale)(lambda *args: scale(*args))
    hints = annotations_of(functools.partial(wrapper, by=2))
    assert hints == {"x": float, "by": int, "return": Annotated[float, Gt(0)]}


def test_a_class_body_is_in_scope_but_hides_nothing():
    assert {name: field[:2] for name, field in fields_of(Event).items()} == {
        "kind": (Literal["a", "b"], True),
        "datetime": (datetime.date, False),
        "tags": (list[str], False),
    }
    assert annotations_of(Event.retag)["kind"] == Literal["a", "b"]


def make_reader():
    class Inner(NamedTuple):
        n: int

    class Outer(TypedDict):
        inner: list[Inner]

    def read() -> Outer: ...

    unrelated = Event("a")
    remember_scope(read, locals())
    return read, weakref.ref(unrelated)


def test_a_remembered_scope_outlives_its_function_and_keeps_no_more():
    read, unrelated = make_reader()
    gc.collect()
    assert unrelated() is None
    for reader in (read, pickle.loads(cloudpickle.dumps(read))):
        outer = annotations_of(reader, strict=True)["return"]
        (inner,) = fields_of(outer)["inner"].hint.__args__
        assert record_kind(inner) == "namedtuple"
        assert not issubinstance({"inner": [inner("a")]}, outer)


def test_local_records_resolve_while_their_function_runs():
    class Node(TypedDict):
        leaf: Leaf
        next: Node | None

    class Leaf(TypedDict):
        n: int

    assert issubinstance({"leaf": {"n": 1}, "next": None}, Node)
    assert not issubinstance({"leaf": {"n": 1}, "next": {"leaf": {}, "next": None}}, Node)


def test_what_is_not_a_record_has_no_fields():
    assert [(record_kind(h), fields_of(h)) for h in (dict, Event | None)] == [(None, None)] * 2


def test_metadata_on_a_union_moves_to_its_members():
    assert union_members(Annotated[int | None, Gt(0)]) == (Annotated[int, Gt(0)], type(None))
    assert union_members(Annotated[int, Gt(0)]) == (Annotated[int, Gt(0)],)
