"""Each op that torch's DataPipes have too gives their result."""

import copy
import io
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import datapipes as theirs

import typedpipes as ours

pytestmark = pytest.mark.filterwarnings("ignore")

numbers = st.lists(st.integers(0, 9), max_size=25)
sizes = st.integers(1, 5)


def agree(build, *data, kind="iter"):
    def outcome(library):
        module = getattr(library, kind)
        wrap = module.IterableWrapper if kind == "iter" else module.SequenceWrapper
        with warnings.catch_warnings(action="ignore"):
            pipes = build(module, *(wrap(copy.deepcopy(each)) for each in data))
            return [result_of(pipe) for pipe in (pipes if isinstance(pipes, list) else [pipes])]

    def result_of(pipe):
        try:
            length = len(pipe)
        except TypeError:
            length = None
        try:
            elements = list(pipe) if kind == "iter" else [pipe[n] for n in range(length)]
        except RuntimeError:
            return "error"
        return repr([list(each) if isinstance(each, list) else each for each in elements]), length

    assert outcome(ours) == outcome(theirs)


@given(numbers, sizes, st.booleans())
def test_one_input(data, size, flag):
    agree(lambda _, p: p.map(str), data)
    agree(lambda _, p: p.filter(lambda n: n > size), data)
    agree(lambda _, p: p.batch(size, flag), data)
    agree(lambda _, p: p.batch(size).batch(2).unbatch(2 if flag else -1), data)
    agree(lambda _, p: p.batch(size).unbatch(int(flag)).map(repr), data)
    agree(
        lambda _, p: p.map(lambda n: {"n": n, "pair": (n / 2, str(n))}).batch(size).collate(), data
    )
    agree(lambda _, p: p.batch(size).collate(collate_fn=sum), data)
    agree(lambda _, p: p.shuffle(buffer_size=size).batch(99).map(sorted), data)
    agree(lambda _, p: p.shuffle().set_shuffle(False).sharding_filter(), data)
    agree(lambda module, p: module.Sampler(p), data)
    agree(lambda _, p: p.fork(size), data)
    agree(lambda _, p: p.demux(size, lambda n: n % size if n else None, drop_none=True), data)


@given(numbers, numbers, numbers)
def test_several_inputs(a, b, c):
    for op in ("concat", "zip", "mux"):
        agree(lambda _, p, q, r, op=op: getattr(p, op)(q, r), a, b, c)


@given(numbers, sizes, st.data())
def test_manual_sharding(data, total, draw):
    number = draw.draw(st.integers(0, total - 1))

    def build(_, pipe):
        marked = pipe.sharding_filter()
        marked.apply_sharding(total, number)
        return marked

    agree(build, data)


@given(
    st.sampled_from([tuple, list, lambda row: dict(enumerate(row))]),
    st.integers(0, 2) | st.lists(st.integers(0, 2), min_size=1, unique=True),
    st.sampled_from([None, 0, 2, [1], -1]),
)
def test_columns(kind, input_col, output_col):
    rows = [kind([1, 2, 3]), kind([4, 5, 6])]
    if output_col != -1 or not isinstance(rows[0], dict):
        agree(lambda _, p: p.map(lambda *n: -sum(n), input_col, output_col), rows)
    agree(lambda _, p: p.filter(lambda *n: n[0] > 3, input_col), rows)


@given(st.lists(st.integers(0, 9), max_size=200), sizes, sizes, st.integers(0, 6), st.booleans())
def test_groupby(data, size, least, room, drop):
    agree(lambda _, p: p.groupby(lambda n: n % size, keep_key=True).map(repr), data)
    options = {"group_size": size, "guaranteed_group_size": min(least, size)}
    options |= {"buffer_size": size + room, "drop_remaining": drop}
    agree(lambda _, p: p.groupby(int, **options), data)


@given(st.lists(st.integers(), min_size=1, max_size=9), numbers, sizes, st.booleans())
def test_map_style(a, b, size, flag):
    agree(lambda _, p: p.map(str).batch(size, flag), a, kind="map")
    agree(lambda _, p, q: p.concat(q), a, b, kind="map")
    agree(lambda _, p, q: p.zip(q), a, b, kind="map")
    assert sorted(ours.map.SequenceWrapper(a).shuffle()) == sorted(
        theirs.map.SequenceWrapper(a).shuffle()
    )


@given(st.lists(st.binary(min_size=1, max_size=9), max_size=3), st.none() | sizes)
def test_streams(contents, chunk):
    agree(
        lambda _, p: p.map(lambda b: ("f", io.BytesIO(b))).read_from_stream(chunk).filter(bool),
        contents,
    )


def test_files(tmp_path):
    for name, text in {"a.txt": "one", "b.json": "[2]", "c.cls": "3", "d.bin": "4"}.items():
        (tmp_path / name).write_text(text)
    paths = sorted(map(str, tmp_path.iterdir()))
    agree(lambda _, p: p.list_files(["*.txt", "*.cls"]).batch(9).map(sorted), [str(tmp_path)])
    agree(lambda _, p: p.open_files().map(lambda file: file.read(), 1).filter(bool), paths)
