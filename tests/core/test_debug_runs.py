import logging
import pickle
import queue
import threading
from dataclasses import dataclass
from typing import Annotated, TypedDict

import pytest
import torch
from annotated_types import Lt, Predicate
from kit import Doubler, Numbers, failure_of, load, same, shout, show, write_tar
from torch.utils.data import DataLoader

from typedpipes import (
    DataLoader2,
    IterDataPipe,
    Shape,
    ValidationError,
    runtime_validation_enabled,
)
from typedpipes.iter import FileLister, IterableWrapper
from typedpipes.map import SequenceWrapper


class Row(TypedDict):
    n: int


class Sample(TypedDict):
    cls: int


def lying(number: int) -> int:
    return "seven" if number == 7 else number


def takes_row(row: Row) -> Row:
    return row


def error_of(iterable, kind=ValidationError):
    with runtime_validation_enabled():
        return failure_of(iterable, kind)


def text_of(error):
    return "\n".join([str(error), *getattr(error, "__notes__", ())])


@pytest.fixture
def rows(tmp_path):
    """Fifty rows, of which the one on line 31 is bad."""
    lines = [f'{{"n": {n}}}' if n != 30 else '{"n": "x"}' for n in range(50)]
    (tmp_path / "rows.jsonl").write_text("\n".join(lines))
    return FileLister(tmp_path).open_files("b").parse_jsonl()


def test_edges_are_checked_before_anything_is_read():
    read = []
    pipe = IterableWrapper(range(3)).filter(lambda n: bool(read.append(n))).map(shout)
    with pytest.raises(TypeError, match="wants str"), runtime_validation_enabled():
        iter(pipe)
    assert read == []


def test_shapes_are_compared_before_anything_is_read():
    def grey(image: Annotated[torch.Tensor, Shape("1 h w")]) -> int: ...

    pipe = Numbers(1).validate(Annotated[torch.Tensor, Shape("3 h w")]).map(grey)
    assert "wants" in str(error_of(pipe, TypeError))


def test_constructor_arguments_are_checked():
    class Scaled(Numbers):
        def __init__(self, count: int) -> None:
            super().__init__(int(count))

    built_outside = Scaled("3")
    assert list(built_outside) == [0, 1, 2]
    assert "`count` of Scaled" in str(error_of(built_outside))
    with pytest.raises(TypeError, match="`count`"), runtime_validation_enabled():
        Scaled("3")


def test_the_producer_is_blamed_with_its_line_and_index():
    pipe = IterableWrapper(range(20)).map(lying).shuffle().batch(4)
    line = test_the_producer_is_blamed_with_its_line_and_index.__code__.co_firstlineno + 1
    error = error_of(pipe)
    assert (error.stage, error.path, error.expected) == ("map(lying)", (), int)
    assert error.details == {
        "stage": f"map(lying), added at test_debug_runs.py:{line}",
        "index": "7",
    }
    twin = pickle.loads(pickle.dumps(error))
    assert (str(twin), twin.stage, twin.path) == (str(error), error.stage, error.path)


def test_what_the_next_function_wants_is_checked_above_a_shuffle():
    error = error_of(IterableWrapper([1, 2, None]).map(same).shuffle().prefetch().map(show))
    assert (error.stage, error.details["index"]) == ("map(same)", "2")
    assert error.details["next"].startswith("map(show)")
    assert error_of(IterableWrapper([{"a": None}]).map(show, input_col="a")).path == ("a",)


def test_what_only_passed_through_is_not_checked_again():
    checked = []
    Counted = Annotated[int, Predicate(lambda n: checked.append(n) or True)]

    def make(n: int) -> Counted:
        return n

    def take(n: Counted) -> int:
        return n

    pipe = Numbers(5).map(make).shuffle().prefetch().sharding_filter().map(take)
    with runtime_validation_enabled():
        list(pipe)
    assert checked == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    "route",
    [
        lambda p: p,
        lambda p: p.shuffle(buffer_size=7).map(dict).filter(bool),
        lambda p: p.batch(4).in_batch_shuffle().shuffle().unbatch(),
        lambda p: p.prefetch(3).threadpool_map(dict, scheduled_tasks=5),
        lambda p: p.bucketbatch(3).unbatch(),
        lambda p: p.groupby(lambda row: hash(row["n"]) % 3).unbatch(),
        lambda p: p.fork(2)[1].in_memory_cache(),
        lambda p: IterableWrapper([{"n": 0}]).concat(p).repeat(2),
        lambda p: IterableWrapper([{"n": 0}] * 99).mux(p),
        lambda p: p.enumerate().map(lambda pair: dict(pair[1])),
        lambda p: p.zip(p).unzip(2)[0],
    ],
)
def test_the_source_is_followed_through_ops(rows, route):
    error = error_of(route(rows).map(same).filter(bool).map(takes_row))
    assert error.path == ("n",)
    assert error.details["source"].endswith("rows.jsonl, line 31")


def test_a_collate_error_names_the_source_of_the_odd_sample(rows):
    for batches in (rows.shuffle().batch(8).collate(), DataLoader2(rows, 8)):
        assert error_of(batches).details["source"].endswith("line 31")


def test_a_source_is_never_guessed(rows):
    class Delayed(Doubler):
        def __iter__(self):
            yield from [dict(row) for row in self.source]

    class Declared(Doubler, kind="map"):
        def __iter__(self):
            return map(dict, self.source)

    class OneBehind(Doubler):
        def __iter__(self):
            previous = {"n": 0}
            for row in self.source:
                yield dict(previous)
                previous = row

    class Plus(Doubler):
        """Its results are the same objects as other inputs, because they are small."""

        def __iter__(self):
            yield from [n + 1 for n in self.source]

    numbers = Plus(rows.header(20).map(lambda row: row["n"])).validate(Annotated[int, Lt(9)])
    assert "source" not in error_of(numbers).details
    assert "source" not in error_of(OneBehind(rows).map(takes_row)).details
    assert "source" not in error_of(Delayed(rows).map(takes_row)).details
    assert (
        "source" not in error_of(rows.map_batches(lambda b: map(dict, b), 8).map(takes_row)).details
    )
    assert error_of(Declared(rows).map(takes_row)).details["source"].endswith("line 31")


class Threaded(Doubler):
    """Calls `iter()` on its source in a thread of its own."""

    def __iter__(self):
        results = queue.SimpleQueue()

        def read():
            try:
                results.put(list(self.source))
            except Exception as error:
                results.put(error)

        threading.Thread(target=read).start()
        if isinstance(result := results.get(), Exception):
            raise result
        yield from result


class Liar(IterDataPipe[int]):
    def __iter__(self):
        yield "one"


@pytest.mark.parametrize(
    "wrap",
    [
        Doubler,
        Threaded,
        lambda p: p.prefetch(),
        lambda p: IterableWrapper([0]).flatmap(lambda _: p),
        lambda p: IterableWrapper(lambda: (each for each in p)),
        lambda p: p.enumerate().to_map_datapipe(),
    ],
)
def test_a_debug_run_reaches_every_stage(wrap):
    assert len(list(wrap(Liar()))) == 1
    assert error_of(wrap(Liar())).stage == "Liar()"


def test_map_style_pipes_are_checked():
    pipe = SequenceWrapper(range(9)).map(lying).batch(2)
    assert pipe[3] == [6, "seven"]
    assert error_of(pipe).details["index"] == "7"
    assert error_of(pipe[n] for n in [3]).stage == "map(lying)"
    assert error_of(SequenceWrapper([None]).map(show)).details["next"].startswith("map(show)")


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
@pytest.mark.parametrize("loader", [DataLoader, DataLoader2])
def test_a_debug_run_reaches_workers(loader, method):
    source = SequenceWrapper if method == "spawn" and loader is DataLoader else IterableWrapper
    pipe = source(range(9)).map(lying)
    options = {"num_workers": 1, "multiprocessing_context": method}
    text = str(error_of(loader(pipe, batch_size=None, **options)))
    assert "map(lying), added at test_debug_runs.py" in text
    assert "worker    0" in text


def test_a_normal_run_names_the_member_and_the_worker(tmp_path):
    write_tar(tmp_path / "0.tar", {"a.cls": b"1"})
    write_tar(tmp_path / "1.tar", {"b.cls": b"2", "c.cls": b"oops"})
    samples = FileLister(tmp_path).open_files("b").load_from_tar().webdataset()
    with pytest.raises(Exception) as caught:
        list(load(samples.decode(into=Sample), 2))
    assert "1.tar/c.cls, worker 1" in text_of(caught.value)


def test_a_functions_exception_keeps_its_type_and_gains_a_note(rows):
    pipe = rows.shuffle().map(lambda row: row["n"] + 1)
    with pytest.raises(TypeError, match="can only concatenate") as caught:
        list(pipe)
    assert "map(<lambda>), added at test_debug_runs.py" in caught.value.__notes__[0]
    (note,) = error_of(pipe, TypeError).__notes__
    assert "line 31" in note and "index" in note


def test_messages_stay_short_and_plain():
    error = error_of(IterableWrapper([{"__key__": "\x1b[2J", "n": "x" * 10**6}]).validate(Row))
    assert len(str(error)) < 500
    assert "\x1b" not in str(error)


@pytest.mark.parametrize(
    "op",
    [
        lambda p, on_error: p.map(lambda n: 6 // n, on_error=on_error),
        lambda p, on_error: p.flatmap(lambda n: [6 // n], on_error=on_error),
        lambda p, on_error: p.threadpool_map(lambda n: 6 // n, on_error=on_error),
        lambda p, on_error: p.random_map(lambda n, rng: 6 // n, on_error=on_error),
        lambda p, on_error: p.map_batches(lambda b: [6 // b[0]], 1, on_error=on_error),
        lambda p, on_error: p.map(lambda n: 6 // n if n else None).validate(int, on_error=on_error),
    ],
)
def test_on_error(op, caplog):
    source = IterableWrapper([1, 0, 2])
    seen = []
    assert list(op(source, seen.append)) == list(op(source, "skip")) == [6, 3]
    assert len(seen) == 1 and "added at" in text_of(seen[0])
    assert "Skipped 1 record in all" in caplog.messages[-1]
    with pytest.raises(TypeError):
        len(op(source, "skip"))
    with pytest.raises(KeyError):
        list(op(source, lambda error: {}[0]))
    with pytest.raises(ValueError, match="`on_error`"):
        op(source, "ignore")


def test_skipping_is_logged_with_sources_at_a_limited_rate(caplog):
    samples = IterableWrapper([{"__key__": f"shard/{n}"} for n in range(5000)] + [{"n": 0}])
    with caplog.at_level(logging.WARNING, "typedpipes"):
        assert list(samples.validate(Row, on_error="skip")) == [{"n": 0}]
    assert "shard/0" in caplog.messages[0]
    assert len(caplog.messages) < 30
    assert "Skipped 5000 records" in caplog.messages[-1]


def test_a_debug_run_lets_a_skipping_stage_skip():
    with runtime_validation_enabled():
        assert list(IterableWrapper(["a", 1]).map(shout, on_error="skip")) == ["A"]


def test_an_input_that_a_users_op_yields_later_keeps_its_source(rows):
    class Late(Doubler):
        def __iter__(self):
            previous = {"n": 0}
            for row in self.source:
                yield previous
                previous = row

    assert error_of(Late(rows).map(takes_row)).details["source"].endswith("line 31")


def test_a_frozen_exception_keeps_its_type():
    @dataclass(frozen=True)
    class Frozen(Exception):
        code: int

    def fail(code):
        raise Frozen(code)

    errors = []
    list(Numbers(1).map(fail, on_error=errors.append))
    assert errors == [Frozen(0)] and "map(fail" in errors[0].__notes__[0]


def test_valid_but_unusual_pipelines_pass():
    with runtime_validation_enabled():
        assert len(list(IterableWrapper([torch.ones(2)]).collate())) == 1
        lines = IterableWrapper([("f", b"a"), ("f", b"b")])
        assert list(lines.lines_to_paragraphs(b"".join)) == [("f", b"ab")]
