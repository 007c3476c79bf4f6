"""Random hints, each paired with a strategy for its values."""

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict

import torch
import typeguard
from annotated_types import Ge, Lt
from hypothesis import given, settings
from hypothesis import strategies as st

from typedpipes.hints import (
    Shape,
    compile_loop,
    guarantees,
    issubinstance,
    issubtype,
    mismatch,
    overlaps,
)


class Case(NamedTuple):
    hint: Any
    values: st.SearchStrategy

    def __repr__(self):
        return repr(self.hint)


def one_of(hint, *values):
    return Case(hint, st.sampled_from(values))


def record(a, b, optional):
    fields = {"a": a.hint, "b": NotRequired[b.hint] if optional else b.hint}
    hint = TypedDict("Record", fields)
    if optional:
        return Case(hint, st.fixed_dictionaries({"a": a.values}, optional={"b": b.values}))
    return Case(hint, st.fixed_dictionaries({"a": a.values, "b": b.values}))


def several(item):
    return st.lists(item.values, max_size=2)


def keyed(item):
    return st.dictionaries(st.sampled_from("ab"), item.values)


def compound(cases):
    return st.one_of(
        cases.map(lambda c: Case(list[c.hint], several(c))),
        cases.map(lambda c: Case(Sequence[c.hint], several(c) | several(c).map(tuple))),
        cases.map(lambda c: Case(tuple[c.hint, ...], several(c).map(tuple))),
        cases.map(lambda c: Case(dict[str, c.hint], keyed(c))),
        cases.map(lambda c: Case(Mapping[str, c.hint], keyed(c))),
        st.builds(lambda a, b: Case(a.hint | b.hint, a.values | b.values), cases, cases),
        st.builds(pair, cases, cases),
        st.builds(record, cases, cases, st.booleans()),
    )


def pair(a, b):
    return Case(tuple[a.hint, b.hint], st.tuples(a.values, b.values))


def shaped(spec, *shapes):
    return one_of(Annotated[torch.Tensor, Shape(spec)], *map(torch.zeros, shapes))


PLAIN = [
    one_of(int, 0, 1, -5),
    one_of(bool, True, False),
    one_of(float, 0.5, 2),
    one_of(str, "", "a"),
    one_of(type(None), None),
    one_of(Literal["a", 7], "a", 7),
]
# typeguard does not look at these.
REFINED = [
    one_of(Annotated[int, Ge(0)], 0, 9),
    one_of(Annotated[float, Lt(1)], 0.5, -1),
    shaped("2 3", (2, 3)),
    shaped("_ 3", (1, 3), (2, 3)),
    shaped("... 3", (3,), (2, 3)),
]
UNKNOWN = one_of(Any, 1, "a", None, [0.5])


def cases(leaves):
    return st.recursive(st.sampled_from(leaves), compound, max_leaves=4)


def near(leaves):
    """Two hints of one structure, which are far more often related than two random ones."""
    leaf = st.sampled_from(leaves)

    def grow(pairs):
        return st.one_of(
            pairs.map(
                lambda p: [
                    Case(list[p[0].hint], several(p[0])),
                    Case(Sequence[p[1].hint], several(p[1])),
                ]
            ),
            st.builds(lambda p, q: list(map(pair, p, q, strict=False)), pairs, pairs),
            st.builds(
                lambda p, q, o: list(map(record, p, q, o, strict=False)),
                pairs,
                pairs,
                st.tuples(st.booleans(), st.booleans()),
            ),
            st.builds(
                lambda p, c: [p[0], Case(p[1].hint | c.hint, p[1].values | c.values)], pairs, leaf
            ),
        )

    related = st.recursive(leaf.map(lambda c: [c, c]) | st.tuples(leaf, leaf), grow, max_leaves=3)
    return related | st.tuples(cases(leaves), cases(leaves))


def typeguard_accepts(value, hint):
    try:
        every = typeguard.CollectionCheckStrategy.ALL_ITEMS
        typeguard.check_type(value, hint, collection_check_strategy=every)
    except typeguard.TypeCheckError:
        return False
    return True


@settings(max_examples=250)
@given(near(PLAIN), st.data())
def test_the_check_the_loop_the_explanation_and_typeguard_agree(two, data):
    value, hint = data.draw(two[0].values), two[1].hint
    verdict = typeguard_accepts(value, hint)
    assert issubinstance(value, hint) == verdict
    assert len(list(compile_loop(hint)([value], id))) == verdict
    if not verdict:
        error = mismatch(value, hint)
        if error.found.startswith("no such key"):
            assert error.path[-1] not in functools.reduce(operator.getitem, error.path[:-1], value)
        else:
            part = functools.reduce(operator.getitem, error.path, value)
            assert not typeguard_accepts(part, error.expected)


@settings(max_examples=250)
@given(near(PLAIN + REFINED), st.data())
def test_every_value_of_a_subtype_passes(two, data):
    a, b = two
    value = data.draw(a.values)
    assert issubinstance(value, a.hint)
    assert overlaps(a.hint, b.hint) == overlaps(b.hint, a.hint)
    if issubtype(a.hint, b.hint):
        assert issubinstance(value, b.hint)
        assert overlaps(a.hint, b.hint)


@settings(max_examples=250)
@given(near([*PLAIN, *REFINED, UNKNOWN]), st.data())
def test_a_guarantee_holds_for_every_value_that_passes(two, data):
    a, b = two
    value = data.draw(a.values)
    assert issubinstance(value, a.hint)
    if guarantees(a.hint, b.hint):
        assert issubinstance(value, b.hint)
        assert issubtype(a.hint, b.hint)
