import json
import random
from collections import Counter
from itertools import islice
from pathlib import Path

import pytest
import torch
from kit import Doubler, Numbers, load, run_script, same, write_tar
from torch.utils.data import BatchSampler, ChainDataset, RandomSampler
from torchdata.stateful_dataloader import StatefulDataLoader

from typedpipes import DataLoader2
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
    "map_style": lambda: SequenceWrapper(range(11)).shuffle(),
    "list": lambda: list(range(11)),
}


def through_json(state):
    return json.loads(json.dumps(state))


@pytest.mark.parametrize("name", DATASETS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_workers": 1},
        {"num_workers": 3, "shuffle": True, "persistent_workers": True},
        {"num_workers": 2, "batch_outside_worker": True},
    ],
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
        lambda p: p.shuffle().validate(int).batch(2).shuffle(buffer_size=3).map(list),
        lambda p: p.prefetch().threadpool_map(same).shuffle(buffer_size=7).enumerate(),
    ],
)
def test_functions_are_not_called_for_skipped_elements(rest):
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
    assert len(calls) == 8


def test_decoding_is_skipped_and_a_sequence_seeks(tmp_path):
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
    huge.load_state_dict({**huge.state_dict(), "delivered": {"0": [10**15 - 1]}})
    assert list(iter(huge)) == [str(10**15 - 1)]


def pipeline(count=10, buffer_size=5, fn=abs):
    return IterableWrapper(range(count)).map(fn).shuffle(buffer_size=buffer_size)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: load(pipeline(), 2), "num_workers was 0 and is now 2"),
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


def test_other_data_or_another_lambda_is_another_pipeline(tmp_path):
    (tmp_path / "a").touch()
    before = [IterableWrapper(["a", "b"]), pipeline(fn=lambda n: n + 1), FileLister(tmp_path)]
    states = [load(pipe).state_dict() for pipe in before]
    (tmp_path / "b").touch()
    after = [IterableWrapper(["b", "a"]), pipeline(fn=lambda n: n + 2), FileLister(tmp_path)]
    for state, pipe in zip(states, after, strict=True):
        with pytest.raises(ValueError, match="different loader"):
            load(pipe).load_state_dict(state)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "other"}, "must be what"),
        ({"version": 2}, "upgrade"),
        ({"seed": None}, "damaged"),
        ({"delivered": {"0": [1, 1]}}, "damaged"),
    ],
)
def test_a_bad_state_is_refused(change, message):
    loader = load(pipeline())
    with pytest.raises(ValueError, match=message):
        loader.load_state_dict(loader.state_dict() | change)


def test_a_state_is_small_and_holds_no_secrets():
    urls = IterableWrapper([f"https://me:hunter2@localhost/{n}" for n in range(100_000)])
    text = json.dumps(load(urls.open_files(storage_options={"key": "hunter2"})).state_dict())
    assert len(text) < 600 and "hunter2" not in text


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
@pytest.mark.parametrize("name", ["shuffle", "uneven", "user"])
def test_torchdatas_stateful_loader(name, workers):
    def fresh(seed):
        torch.manual_seed(seed)
        return StatefulDataLoader(DATASETS[name](), 2, collate_fn=same, num_workers=workers)

    loader = fresh(0)
    steps = [(batch, loader.state_dict()) for batch in loader]
    for position, (_, state) in enumerate(steps, 1):
        resumed = fresh(position)
        resumed.load_state_dict(state)
        assert list(resumed) == [batch for batch, _ in steps[position:]]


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
