import gc
import io
import itertools
import json
import random
import tracemalloc
from dataclasses import dataclass
from html.parser import HTMLParser
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from kit import Numbers, eventually, resources, write_tar
from rich.cells import cell_len

from typedpipes import DataLoader2, IterDataPipe
from typedpipes.core.inspect.observing import watching
from typedpipes.iter import FileLister, IterableWrapper
from typedpipes.map import SequenceWrapper


def sample(n):
    return {"image": torch.full((3, 8, 8), n % 256, dtype=torch.uint8), "label": n * 7 % 4}


def warnings_of(pipe, **options):
    return "\n".join(pipe.observe(**options).warnings)


def test_each_stage_shows_its_counts_and_what_it_changed():
    pipe = Numbers(100).map(sample).filter(lambda s: s["label"] < 3).shuffle()
    pipe = pipe.map(lambda s: {"image": s["image"] / 255, "id": s["label"]}).batch(5).collate()
    stages = pipe.observe().stages
    counts = [(stage.elements_in, stage.elements_out) for stage in stages]
    assert counts == [(None, 100), (100, 100), (100, 75), (75, 75), (75, 75), (75, 15), (15, 15)]
    assert [stage.is_unchanged for stage in stages[2:5]] == [True, True, False]
    assert stages[4]["image"].changed == ["dtype", "range"]
    assert (stages[4]["id"].changed, stages[4].removed) == (["new"], ["label"])
    image = stages[-1]["image"]
    assert (image.dtype, image.changed) == ("float32", ["shape"])
    assert image.shape == [(5, 5), (3, 3), (8, 8), (8, 8)]
    assert image.range == (0, pytest.approx(99 / 255))


def test_a_stage_that_fixes_a_length_has_changed_it():
    packed = Numbers(99).map(lambda n: [n] * (1 + n % 9)).pack(4)
    assert packed.observe(limit=50).stages[-1][""].changed == ["shape"]


def test_a_loader_and_a_map_style_pipe():
    data = SequenceWrapper(range(40)).map(sample)
    stages = data.map(lambda s: s["image"].float()).observe(limit=3).stages
    assert [stage.elements_out for stage in stages[:3]] == [3, 3, 3]
    assert (stages[1]["image"].range, stages[2][""].dtype) == ((0, 2), "float32")
    observation = DataLoader2(data, 16, shuffle=True, num_workers=2).observe(limit=2)
    assert observation.stages[-1]["label"].shape == [(16, 16)]
    assert len(list(DataLoader2(data, 16).as_pipe().validate(observation.element_type))) == 3


def test_a_filter_that_drops_nearly_everything():
    assert "5 of 500 elements" in warnings_of(Numbers(500).filter(lambda n: n % 100 == 0))
    assert not warnings_of(Numbers(500).filter(lambda n: n % 3 == 0))
    assert not warnings_of(Numbers(5000).shuffle().header(30).batch(30).map(sum))


def test_an_endless_pipe_that_never_yields(monkeypatch):
    monkeypatch.setattr(watching, "PATIENCE", 500)
    endless = IterableWrapper(itertools.count)
    observation = endless.filter(lambda n: n < 3).observe()
    assert "without yielding one" in observation.stages[1].warnings[-1]
    assert (observation.stages[1].elements_out, observation.complete) == (3, False)
    assert endless.shuffle(buffer_size=2000).observe(limit=5).stages[1].elements_out == 5


def test_constant_fields_and_batches_of_one_class():
    rows = Numbers(160).map(lambda n: {"label": n // 40, "split": "train", "weight": 1})
    text = warnings_of(rows.batch(8).collate())
    assert "split never changes" in text and "weight is always 1" in text
    assert "label holds a single class in 20 of 20 batches" in text
    assert "single class" not in warnings_of(rows.shuffle().batch(8).collate())
    assert "single class" in warnings_of(Numbers(160).map(lambda n: n // 40).batch(8))


def test_only_the_first_nan_and_a_float64_that_stays_are_flagged():
    arrays = Numbers(30).map(lambda n: np.array([n, n or np.nan]))
    (warning,) = arrays.map(lambda array: torch.tensor(array).float()).observe().warnings
    assert warning == "map(<lambda>): element first holds NaN or infinity here, in 1 of its values."


def test_data_that_contradicts_the_declared_type():
    def parse(n) -> int:
        return n if n % 10 else None

    (warning,) = Numbers(50).map(parse).shuffle().observe().warnings
    assert warning.startswith("map(parse): 5 of its elements contradict its declared type")


def test_an_error_is_shown_with_what_led_to_it():
    observation = Numbers(9).map(lambda n: torch.zeros(1 + n // 5)).batch(4).collate().observe()
    assert observation.stages[1][""].shape == [(1, 2)]
    assert "The pipe failed after 1 element." in str(observation)
    with pytest.raises(type(observation.error)):
        _ = observation.element_type


def test_nothing_to_observe():
    with pytest.raises(ValueError, match="yielded nothing"):
        _ = Numbers(0).observe().element_type
    with pytest.raises(ValueError, match="`limit` must be"):
        Numbers(0).observe(limit=0)


def test_memory_does_not_grow_with_the_limit():
    def peak(limit):
        pipe = IterableWrapper(itertools.count).map(lambda n: {f"key{n}": n, "text": str(n)})
        gc.collect()
        tracemalloc.start()
        pipe.observe(limit=limit)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak(6000) < 1.2 * peak(1500)


def noisy(n):
    return n, random.random(), np.random.normal(), torch.rand(()).item()


def double_in_place(row):
    row["x"] *= 2
    return row["x"].tolist()


@dataclass
class Row:
    x: int


def bump(row):
    row.x += 1
    return row.x


class Stateful(IterDataPipe):
    def __init__(self):
        self.epoch, self.seen, self.rng = 0, set(), np.random.default_rng(0)
        self.ids = itertools.count()

    def __iter__(self):
        self.epoch += 1
        for n in range(20):
            if n not in self.seen:
                self.seen.add(n)
                yield self.epoch, next(self.ids), self.rng.random()


def closing_read(pair):
    with pair[1] as stream:
        return stream.read()


def branches():
    left, right = IterableWrapper(iter(range(20))).fork(2)
    return left.zip(right.map(noisy))


def own_generators():
    python, numpy = random.Random(0), np.random.default_rng(0)
    jitter = SimpleNamespace(rng=np.random.RandomState(0))
    return Numbers(9).map(lambda n: (python.random(), numpy.random(), jitter.rng.rand()))


def sampled():
    sampler = torch.utils.data.RandomSampler(range(20), generator=torch.Generator().manual_seed(0))
    return DataLoader2(range(20), 2, sampler=sampler, collate_fn=list)


PIPES = {
    "a function's generators": own_generators,
    "a sampler's generator": sampled,
    "a loader": lambda: DataLoader2(IterableWrapper(range(20)), 2, True, collate_fn=list),
    "global generators": lambda: IterableWrapper(range(20)).shuffle().map(noisy),
    "a generator": lambda: IterableWrapper(n for n in range(20)).shuffle(),
    "an iterator's elements": lambda: IterableWrapper(iter([{"x": np.ones(2)}])).map(
        double_in_place
    ),
    "a list's elements": lambda: IterableWrapper([{"x": torch.ones(2)}]).map(double_in_place),
    "records": lambda: IterableWrapper([Row(1), Row(2)]).map(bump),
    "an empty cache": lambda: IterableWrapper(iter(range(3))).map(noisy).in_memory_cache(),
    "a user's state": Stateful,
    "a stream of lines": lambda: IterableWrapper(io.StringIO("a\nb\n")),
    "streams as elements": lambda: IterableWrapper([("a", io.BytesIO(b"x"))]).map(closing_read),
    "branches": branches,
    "map-style": lambda: SequenceWrapper([Row(1), Row(2)]).map(bump).map(noisy),
    "a loaded stream": lambda: IterableWrapper(iter([(0, "a")])).to_map_datapipe(),
    "a thread": lambda: IterableWrapper(iter(range(20))).prefetch(4),
}


@pytest.mark.parametrize("make", PIPES.values(), ids=PIPES)
def test_a_later_run_is_not_disturbed(make):
    def run(observations):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        pipe = make()
        for limit in observations:
            assert pipe.observe(limit=limit).error is None
        return list(pipe)

    assert run([5, 7]) == run([]) != []


def test_a_full_cache_is_read_and_kept():
    cached = IterableWrapper(iter([{"x": np.ones(2)}])).in_memory_cache()
    list(cached)
    assert cached.map(double_in_place).observe().stages[-1][""].range == (2, 2)
    assert [row["x"].tolist() for row in cached] == [[1, 1]]


def test_streams_are_left_unread_and_files_are_closed(tmp_path):
    write_tar(tmp_path / "a.tar", {f"{n}.cls": b"%d" % n for n in range(9)})
    before = resources()
    pipe = FileLister(tmp_path).open_files("b").load_from_tar().webdataset().decode()
    assert pipe.observe(limit=3).stages[-1].elements_out == 3
    assert eventually(lambda: resources() <= before)


HOSTILE = "<img src=x onerror=alert(1)>\x1b[2J"


def test_text_fits_a_terminal():
    def load(n):
        return {"名前" * 30: np.zeros((n, 100 + n, 1000 + n, 2, 2)), HOSTILE: 1, "x": n}

    load.__name__ = "long" * 30
    text = str(Numbers(3).map(load).observe())
    assert max(map(cell_len, text.splitlines())) <= 80
    assert "\x1b" not in text and "(0-2, 100-102, 1000-1002, 2, 2)" in " ".join(text.split())


def test_html_has_pictures_and_no_markup_of_the_users():
    def fail(row):
        raise ValueError(HOSTILE)

    fail.__name__ = HOSTILE
    rows = Numbers(30).map(lambda n: {**sample(n), HOSTILE: type(HOSTILE, (), {})()})
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(rows.batch(30).map(fail).observe()._repr_html_())
    sources = [attributes["src"] for tag, attributes in tags if tag == "img"]
    assert sources and all(source.startswith("data:image/png;base64,") for source in sources)
    assert "svg" in dict(tags)


def test_json():
    observation = IterableWrapper([{"x": 1.5}, {"x": float("nan")}, {}]).observe()
    (stage,) = json.loads(json.dumps(observation.to_dict(), allow_nan=False))["stages"]
    (field,) = stage["fields"]
    assert (field["range"], field["nonfinite"], field["optional"]) == ([1.5, 1.5], 1, True)
