import json
import random
import signal
from collections import Counter
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from kit import Doubler, Numbers, load, run_python, run_script, same, write_tar
from torch.utils.data import BatchSampler, ChainDataset, RandomSampler
from torchdata.stateful_dataloader import StatefulDataLoader

from typedpipes import DataLoader2, IterDataPipe
from typedpipes.iter import FileLister, IterableWrapper, SampleMultiplexer
from typedpipes.map import SequenceWrapper

FIXTURES = Path(__file__).parent / "checkpoints"


class ShufflesItself(Numbers):
    def __iter__(self):
        for start in (0, self.count):
            yield from random.sample(range(start, start + self.count), self.count)


class OwnShuffle(Doubler):
    def __iter__(self):
        for block in self.source.batch(2):
            yield from random.sample(block, len(block))


def jitter(n):
    random.random()
    return n


def noisy(n, rng):
    return n + rng.random()


DATASETS = {
    "shuffle": lambda: (
        IterableWrapper(range(13)).random_map(noisy).shuffle(buffer_size=4).prefetch()
    ),
    "uneven": lambda: IterableWrapper([9, 1, 3]).flatmap(range).map(abs),
    "skipping": lambda: IterableWrapper(range(13)).map(lambda n: n // (n % 3), on_error="skip"),
    "user": lambda: Doubler(Numbers(11).shuffle().sharding_filter()),
    "global_random": lambda: ShufflesItself(5).sharding_filter(),
    "sampling": lambda: (
        IterableWrapper(range(30)).filter(lambda _: random.random() < 0.4).map(jitter)
    ),
    "own_shuffle": lambda: (
        OwnShuffle(IterableWrapper(range(12)).sharding_filter()).prefetch().map(jitter)
    ),
    "cropped": lambda: (
        IterableWrapper(range(30))
        .map(lambda n: [n] * random.randint(1, 4))
        .max_token_bucketize(6, buffer_size=4)
        .map(jitter)
    ),
    "cached_laps": lambda: IterableWrapper(range(9)).shuffle().in_memory_cache().cycle(2),
    "map_style": lambda: SequenceWrapper(range(11)).shuffle(),
    "list": lambda: list(range(11)),
}


def through_json(state):
    return json.loads(json.dumps(state))


@pytest.mark.parametrize("name", DATASETS)
@pytest.mark.parametrize(
    "options",
    [{}, {"splits": 3, "shuffle": True}, {"splits": 2, "batch_outside_worker": True}],
    ids=str,
)
def test_every_position_resumes_exactly(name, options):
    def fresh():
        return DataLoader2(DATASETS[name](), 2, collate_fn=same, **options)

    loader = fresh()
    list(loader)
    states, batches = [through_json(loader.state_dict())], []
    for batch in loader:
        batches.append(batch)
        states.append(through_json(loader.state_dict()))
    later = list(loader)
    for position, state in enumerate(states):
        torch.manual_seed(position)
        random.seed(position)
        resumed = fresh()
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        resumed.set_epoch(1)
        assert list(resumed) == batches[position:]
    assert list(resumed) == later


def test_a_resumed_run_can_be_saved_again():
    def fresh():
        return load(IterableWrapper(range(20)).map(str).shuffle(), 2, seed=0)

    pieces, state = [], fresh().state_dict()
    for _ in range(4):
        loader = fresh()
        loader.load_state_dict(state)
        pieces += islice(loader, 5)
        state = loader.state_dict()
    assert pieces == list(fresh())


@pytest.mark.parametrize(
    "rest",
    [
        same,
        lambda p: p.shuffle(buffer_size=7),
        lambda p: p.prefetch().threadpool_map(same).shuffle(buffer_size=7).enumerate(),
    ],
)
def test_functions_are_not_called_for_skipped_elements(rest, often):
    calls = []

    def fresh():
        pipe = Numbers(60).filter(lambda n: n < 40).map(lambda n: calls.append(n) or n)
        return DataLoader2(rest(pipe), 2, collate_fn=same)

    loader = fresh()
    batches = len(list(loader))
    list(islice(loader, batches * 4 // 5))
    calls.clear()
    resumed = fresh()
    resumed.load_state_dict(loader.state_dict())
    assert len(list(resumed)) == batches // 5
    assert 8 <= len(calls) < 12  # Below a shuffle, the last batch is made again.


def test_decoding_is_skipped_and_a_sequence_seeks(tmp_path, often):
    write_tar(tmp_path / "a.tar", {f"{n}.x": b"%d" % n for n in range(10)})
    calls = Counter()
    samples = FileLister(tmp_path).open_files("b").load_from_tar().webdataset()
    decoded = samples.decode(lambda _, data: calls.update([data]) or data).shuffle()
    loader = load(decoded)
    list(islice(loader, 9))
    loader.load_state_dict(loader.state_dict())
    calls.clear()
    assert len(list(loader)) == calls.total() == 1

    huge = load(IterableWrapper(range(10**15)).map(str))
    positions = json.dumps({0: [10**15 - 1, [None, 10**15 - 1, 0], {}, 0]})
    huge.load_state_dict(huge.state_dict() | {"positions": positions})
    assert list(iter(huge)) == [str(10**15 - 1)]


def pipeline(count=10, buffer_size=5, fn=abs):
    return IterableWrapper(range(count)).map(fn).shuffle(buffer_size=buffer_size)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: DataLoader2(pipeline(), 3), "batch_size was None and is now 3"),
        (lambda: load(pipeline(count=11)), r"range\(0, 10\).*range\(0, 11\)"),
        (lambda: load(pipeline(buffer_size=6)), "buffer_size=5.*buffer_size=6"),
        (lambda: load(pipeline(fn=str)), "fn=abs.*fn=str"),
        (lambda: load(pipeline().set_seed(1)), "seed=1"),
        (lambda: load(pipeline().header(3)), "absent and is now header"),
    ],
)
def test_state_from_another_loader_is_refused(other, message):
    with pytest.raises(ValueError, match=message):
        other().load_state_dict(load(pipeline()).state_dict())


CLIPS = [f"clips/{n}/video.mp4" for n in range(5)]


def above(limit):
    return lambda n: n > limit


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (IterableWrapper(CLIPS), IterableWrapper(CLIPS[::-1])),
        tuple(IterableWrapper([SimpleNamespace(n=n)]) for n in range(2)),
        (IterableWrapper(["a", "b"]), IterableWrapper(["b", "a"])),
        (IterableWrapper(np.arange(9)), IterableWrapper(np.arange(9)[::-1])),
        (SequenceWrapper(torch.arange(9)), SequenceWrapper(torch.arange(9).flip(0))),
        (IterableWrapper(frozendict(a=1)), IterableWrapper(frozendict(b=1))),
        (pipeline(fn=lambda n: n + 1), pipeline(fn=lambda n: n + 2)),
        (pipeline(fn=lambda n: (n, True)), pipeline(fn=lambda n: (n, False))),
        (pipeline(fn=above(1)), pipeline(fn=above(2))),
    ],
)
def test_other_data_or_another_lambda_is_another_pipeline(before, after):
    with pytest.raises(ValueError, match="different loader"):
        load(after).load_state_dict(load(before).state_dict())


def write_lines(folder, files=3, lines=20):
    folder.mkdir(exist_ok=True)
    for part in range(files):
        numbers = range(part * lines, (part + 1) * lines)
        (folder / f"{part}.jsonl").write_text("".join(f"{n}\n" for n in numbers))
    return folder


def lines_in(folder):
    return FileLister(folder).open_files().parse_jsonl()


def stopped(loader, count):
    return list(islice(loader, count)), through_json(loader.state_dict())


@pytest.mark.parametrize("name", ["0.jsonl", "1.jsonl", "2.jsonl"])
@pytest.mark.parametrize(
    "source",
    [lines_in, lambda folder: IterableWrapper(sorted(folder.iterdir())).open_files().parse_jsonl()],
)
def test_a_changed_file_is_refused_by_name(tmp_path, name, source):
    _, state = stopped(load(source(write_lines(tmp_path))), 30)
    (tmp_path / name).write_text((tmp_path / name).read_text().partition("\n")[2])
    with pytest.raises(ValueError, match=name):
        load(source(tmp_path)).load_state_dict(state)


def test_files_may_move_and_a_folder_may_grow_between_epochs(tmp_path):
    loader = load(lines_in(write_lines(tmp_path / "here", files=2)))
    list(loader)
    at_the_edge = loader.state_dict()
    write_lines(tmp_path / "here", files=3)
    first, state = stopped(loader, 30)
    (tmp_path / "here").rename(tmp_path / "there")
    moved = load(lines_in(tmp_path / "there"))
    moved.load_state_dict(state)
    assert first + list(moved) == list(range(60))
    moved.load_state_dict(at_the_edge)
    assert list(moved) == list(range(60))


def test_a_source_that_is_now_shorter_or_draws_by_itself_is_refused():
    class Changing(IterDataPipe):
        numbers = range(30)

        def __iter__(self):
            yield from self.numbers

    _, state = stopped(load(Changing()), 20)
    for Changing.numbers, message in [(range(15), "ends before"), (range(1, 31), "other elements")]:
        loader = load(Changing())
        loader.load_state_dict(state)
        with pytest.raises(RuntimeError, match=rf"(?=.*Changing)(?=.*{message})"):
            list(loader)


def test_an_iterator_that_is_never_read_keeps_the_position():
    first, state = stopped(load(pipeline()), 4)
    loader = load(pipeline())
    loader.load_state_dict(state)
    iter(loader)
    assert loader.state_dict() == state
    assert sorted(first + list(loader)) == list(range(10))


def test_every_state_has_the_same_keys_and_loads_through_torchs_checkpoints(tmp_path):
    import torch.distributed.checkpoint as dcp

    saved, fresh = (load(pipeline(30), splits=2) for _ in range(2))
    first = list(islice(saved, 11))
    with pytest.warns(UserWarning, match="single process"):
        dcp.save({"loader": saved}, checkpoint_id=tmp_path)
        dcp.load({"loader": fresh}, checkpoint_id=tmp_path)
    assert sorted(first + list(fresh)) == list(range(30))


class Cursor(IterDataPipe, kind="whole"):
    made = 0

    def __init__(self, count):
        self.count, self.start = count, 0

    def __iter__(self):
        for self.start in range(self.start + 1, self.count + 1):  # noqa: B020
            Cursor.made += 1
            yield self.start
        self.start = 0

    def state_dict(self):
        return {"start": self.start}

    def load_state_dict(self, state):
        self.start = state["start"]


@pytest.mark.parametrize("stop", [90, 100])
def test_a_class_is_resumed_through_its_state_dict(stop, often):
    first, state = stopped(load(Cursor(100)), stop)
    loader, Cursor.made = load(Cursor(100)), 0
    loader.load_state_dict(state)
    assert first + list(loader) == list(range(1, 101))
    assert Cursor.made <= 101 - stop
    assert "replays" not in Cursor(1).explain()
    assert "replays the epoch up to Numbers(1)" in Numbers(1).map(str).explain()


@pytest.mark.parametrize(
    "rest",
    [
        lambda p: p.filter(lambda n: n % 3 > 0).flatmap(lambda n: [n, n]),
        lambda p: p.shuffle(buffer_size=10).batch(2).shuffle(buffer_size=5),
        lambda p: SampleMultiplexer({p.cycle(): 3, IterableWrapper("ab").cycle(): 1}).header(9000),
        lambda p: p.bucketbatch(2, batch_num=4, bucket_num=2, sort_key=sorted).in_batch_shuffle(),
        lambda p: p.map(lambda n: [n] * (n % 5)).pack(7),
        lambda p: p.map(lambda n: n + random.random()).prefetch().enumerate().concat(p),
        lambda p: p.map_batches(reversed, 3).zip(IterableWrapper(range(9999))),
    ],
)
def test_the_work_to_resume_does_not_depend_on_the_position(tmp_path, rest, often):
    calls = []

    def fresh():
        numbers = lines_in(tmp_path).map(lambda n: calls.append(n) or n)
        return load(rest(numbers), splits=2, seed=0)

    write_lines(tmp_path, files=2, lines=1500)
    loader = fresh()
    whole = list(iter(loader))
    loader.set_epoch(0)
    _, state = stopped(loader, stop := len(whole) * 9 // 10)
    resumed = fresh()
    resumed.load_state_dict(state)
    calls.clear()
    batches = iter(resumed)
    assert next(batches) == whole[stop] and len(calls) < 250
    assert list(batches) == whole[stop + 1 :]
    assert len(json.dumps(state)) < 2000


def test_token_buckets_resume_with_only_the_elements_that_they_hold(often):
    calls = []

    def fresh():
        cropped = IterableWrapper(range(500)).map(
            lambda n: calls.append(n) or [n] * random.randint(1, 9)
        )
        return load(cropped.max_token_bucketize(20, buffer_size=10), seed=0)

    whole, (_, state), resumed = list(fresh()), stopped(fresh(), 100), fresh()
    resumed.load_state_dict(state)
    calls.clear()
    batches = iter(resumed)
    assert next(batches) == whole[100] and len(calls) < 30
    assert list(batches) == whole[101:]


def test_torchvisions_random_transforms_give_the_same_pixels():
    from torchvision.transforms import v2

    def fresh(workers):
        augment = v2.Compose(
            [v2.RandomResizedCrop(4), v2.RandomHorizontalFlip(), v2.ColorJitter(0.5)]
        )
        images = IterableWrapper(torch.linspace(0, 1, 24 * 192).view(24, 3, 8, 8))
        return DataLoader2(
            images.map(augment).shuffle(buffer_size=5), 2, num_workers=workers, splits=2, seed=0
        )

    whole, (_, state), resumed = list(fresh(0)), stopped(fresh(2), 7), fresh(1)
    resumed.load_state_dict(state)
    torch.testing.assert_close(list(resumed), whole[7:], rtol=0, atol=1e-6)


def test_the_trainers_generators_are_left_alone():
    loader = load(
        IterableWrapper(range(20)).map(jitter).filter(lambda _: torch.rand(()) < 2), seed=0
    )
    random.seed(0)
    before = random.getstate(), torch.get_rng_state().tolist()
    assert len(list(loader)) == 20
    assert (random.getstate(), torch.get_rng_state().tolist()) == before


def test_a_trainer_that_is_killed_goes_on_from_its_last_checkpoint(tmp_path):
    write_lines(tmp_path / "data", lines=100)
    (tmp_path / "train.py").write_text("""
import json, os, pathlib, random, sys
from typedpipes import DataLoader2
from typedpipes.iter import FileLister

rows = FileLister("data").shuffle().open_files().parse_jsonl()
pipe = rows.map(lambda n: n + random.random()).shuffle(buffer_size=20)
loader = DataLoader2(pipe, 4, num_workers=int(sys.argv[1]), splits=4, seed=0)
saved, seen = pathlib.Path("checkpoint.json"), []
if saved.exists():
    seen, state = json.loads(saved.read_text())
    loader.load_state_dict(state)
for batch in loader:
    seen += batch.tolist()
    if sys.argv[2] == "die" and len(seen) == 160:
        saved.write_text(json.dumps([seen, loader.state_dict()]))
    if sys.argv[2] == "die" and len(seen) > 200:
        os.kill(os.getpid(), 9)
loader.set_epoch(0)
print(seen == [n for batch in loader for n in batch.tolist()], len(seen))
""")
    assert run_python("train.py", 2, "die", cwd=tmp_path).returncode == -signal.SIGKILL
    assert run_python("train.py", 1, "live", cwd=tmp_path).stdout == "True 300\n"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "other"}, "must be what"),
        ({"version": 3}, "upgrade"),
        ({"seed": None}, "damaged"),
        ({"positions": '{"1": [1, null, {}, 0]}'}, "damaged"),
    ],
)
def test_a_bad_state_is_refused(change, message):
    loader = load(pipeline())
    with pytest.raises(ValueError, match=message):
        loader.load_state_dict(loader.state_dict() | change)


def test_a_state_is_small_and_holds_no_secrets():
    urls = IterableWrapper([f"https://me:hunter2@localhost/{n}" for n in range(100_000)])
    text = json.dumps(load(urls.open_files(storage_options={"key": "hunter2"})).state_dict())
    assert len(text) < 700 and "hunter2" not in text


def test_resume_in_a_new_process_from_an_edited_script(tmp_path):
    script = """
        import itertools, json, pathlib, sys
        from kit import load
        from typedpipes.iter import IterableWrapper
        if __name__ == "__main__":
            loader = load(IterableWrapper(range(10)).map(lambda n: n * 2).shuffle())
            saved = pathlib.Path("state.json")
            if saved.exists():
                loader.load_state_dict(json.loads(saved.read_text()))
            print(*itertools.islice(loader, int(sys.argv[1])))
            saved.write_text(json.dumps(loader.state_dict()))
    """
    first = run_script(tmp_path, script, 4).split()
    rest = run_script(tmp_path, "\n\n        x = 1" + script, 99, name="moved.py").split()
    assert (len(rest), sorted(map(int, first + rest))) == (6, list(range(0, 20, 2)))


def stored_loader():
    """The loader of the stored checkpoints. It has every op whose draws a checkpoint replays."""
    numbers = IterableWrapper(list(range(40))).map(lambda n: n * 2).shuffle(buffer_size=8)
    indexed = SequenceWrapper(range(100, 110)).shuffle().to_iter_datapipe()
    mixed = SampleMultiplexer({numbers: 3, indexed: 1}).bucketbatch(3).in_batch_shuffle().unbatch()
    pipe = mixed.random_map(lambda n, rng: [n, rng.bit_generator.random_raw() % 100]).shuffle()
    return DataLoader2(pipe, 4, num_workers=2, collate_fn=same)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.json")), ids=lambda path: path.name)
def test_stored_checkpoints_still_resume(path):
    stored = json.loads(path.read_text())
    loader = stored_loader()
    loader.load_state_dict(stored["state"])
    assert [list(loader), list(loader)] == [stored["rest"], stored["next_epoch"]]


@pytest.mark.filterwarnings("ignore:.*set_vital")
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "name", ["shuffle", "uneven", "user", "global_random", "sampling", "cropped"]
)
def test_torchdatas_stateful_loader(name, workers):
    def fresh(seed):
        torch.manual_seed(seed)
        return StatefulDataLoader(DATASETS[name](), 2, collate_fn=same, num_workers=workers)

    loader = fresh(0)
    steps = [(batch, loader.state_dict()) for batch in loader]
    for position, (_, state) in list(enumerate(steps, 1))[:: 1 + workers]:
        resumed = fresh(position)
        resumed.load_state_dict(state)
        assert list(resumed) == [batch for batch, _ in steps[position:]]


@pytest.mark.filterwarnings("ignore:.*set_vital")
def test_a_state_of_torchdatas_loader_from_when_a_plain_pipe_had_none_of_its_own():
    pipe = IterableWrapper(range(12)).map(jitter)
    stopped_early, resumed = (StatefulDataLoader(pipe, None) for _ in range(2))
    list(islice(stopped_early, 7))
    state = stopped_early.state_dict()
    state["fetcher_state"]["dataset_iter_state"] = None
    resumed.load_state_dict(state)
    assert list(resumed) == [7, 8, 9, 10, 11]


def test_the_epoch_after_a_resume_is_whole():
    class Undeclared(Cursor):
        def __iter__(self):
            return super().__iter__()

    first, state = stopped(load(Undeclared(100).shuffle()), 60)
    loader = load(Undeclared(100).shuffle())
    loader.load_state_dict(state)
    assert sorted(first + list(loader)) == sorted(loader) == list(range(1, 101))


@pytest.mark.parametrize("warm", [True, False])
def test_a_state_loads_whether_or_not_a_cache_is_full(warm):
    def fresh(is_full):
        cached = IterableWrapper(range(40)).filter(bool).in_memory_cache()
        list(cached if is_full else ())
        return load(cached.shuffle(), splits=2, seed=0)

    whole, (first, state), loader = list(fresh(warm)), stopped(fresh(warm), 15), fresh(not warm)
    loader.load_state_dict(state)
    assert first + list(loader) == whole


def test_an_iterable_dataset_that_shuffles_resumes():
    def fresh():
        halves = [IterableWrapper(range(start, start + 20)).shuffle() for start in (0, 20)]
        return load(ChainDataset(halves))

    stopped, resumed = fresh(), fresh()
    first = list(islice(stopped, 25))
    resumed.load_state_dict(stopped.state_dict())
    assert sorted(first + list(resumed)) == list(range(40))


def test_other_samplers_are_refused():
    def by_batch(size):
        return DataLoader2(range(8), batch_sampler=BatchSampler(range(8), size, False))

    with pytest.raises(ValueError, match="different loader"):
        by_batch(4).load_state_dict(by_batch(2).state_dict())
    loader = DataLoader2(range(8), sampler=RandomSampler(range(8), generator=torch.Generator()))
    with pytest.raises(ValueError, match="own `generator`"):
        loader.load_state_dict(loader.state_dict())
