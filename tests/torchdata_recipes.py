"""Each of torchdata 0.9's ops that the manual gives a recipe for, beside that recipe.

Run this file with a Python that has torchdata 0.9, to record what its ops give:

    python tests/torchdata_recipes.py > tests/torchdata_recipes.json
"""

import asyncio
import bz2
import gzip
import json
import lzma
import os
import tempfile
from operator import itemgetter
from pathlib import Path

ROWS = [(0, 1, (2, 3)), (4, 5, (6, 7))]


def files(library, *names):
    """Compressed files in the current folder, opened."""
    for name in names:
        codec = {"bz2": bz2, "xz": lzma, "gz": gzip}[name.rpartition(".")[2]]
        Path(name).write_bytes(codec.compress(name.encode()))
    return library.iter.IterableWrapper(names).open_files("b")


def read(pipe):
    return [(path, stream.read()) for path, stream in pipe]


def numbers(library, count=5):
    return library.iter.IterableWrapper(range(count))


def rows(library):
    return library.iter.IterableWrapper(ROWS)


def named(library):
    return library.iter.IterableWrapper([{"a": 1}, {"a": 2}])


async def negated(n):
    await asyncio.sleep(0)
    return -n


def saved(library):
    for path, data in library.iter.IterableWrapper([("./a.bin", b"1")]):
        Path(path).write_bytes(data)
        yield path


def old_loader(library, pipe):
    from torchdata.dataloader2 import DataLoader2

    return DataLoader2(pipe)


def arrays(library):
    import numpy as np

    return library.iter.IterableWrapper([np.arange(2), (1, "a")])


#: For each op: what torchdata ran, and what typedpipes runs in its place.
RECIPES = {
    "load_from_bz2": (
        lambda m: read(files(m, "a.txt.bz2").load_from_bz2()),
        lambda m: read(
            files(m, "a.txt.bz2").decompress().map(lambda p: p.removesuffix(".bz2"), input_col=0)
        ),
    ),
    "load_from_xz": (
        lambda m: read(files(m, "a.txt.xz").load_from_xz()),
        lambda m: read(
            files(m, "a.txt.xz").decompress().map(lambda p: p.removesuffix(".xz"), input_col=0)
        ),
    ),
    "extract": (
        lambda m: read(files(m, "a.txt.gz", "b.xz").extract()),
        lambda m: read(files(m, "a.txt.gz", "b.xz").decompress()),
    ),
    "round_robin_demux": (
        lambda m: [list(branch) for branch in numbers(m).round_robin_demux(2)],
        lambda m: [
            list(branch.map(itemgetter(1)))
            for branch in numbers(m).enumerate().demux(2, lambda pair: pair[0] % 2)
        ],
    ),
    "add_index": (
        lambda m: named(m).add_index(),
        lambda m: named(m).enumerate().map(lambda pair: {**pair[1], "index": pair[0]}),
    ),
    "async_map_batches": (
        lambda m: numbers(m).async_map_batches(negated, 2),
        lambda m: numbers(m).threadpool_map(lambda n: asyncio.run(negated(n))),
    ),
    "drop": (lambda m: rows(m).drop(1), lambda m: rows(m).map(lambda row: row[:1] + row[2:])),
    "slice": (lambda m: rows(m).slice(0, 2), lambda m: rows(m).map(lambda row: row[0:2])),
    "flatten": (lambda m: rows(m).flatten(2), lambda m: rows(m).map(lambda r: (*r[:2], *r[2]))),
    "shuffled_flatmap": (
        lambda m: sorted(numbers(m).shuffled_flatmap(range)),
        lambda m: sorted(numbers(m).flatmap(range).shuffle()),
    ),
    "save_to_disk": (
        lambda m: [
            (path, Path(path).read_bytes())
            for path in m.iter.IterableWrapper([("./a.bin", b"1")]).save_to_disk("wb")
        ],
        lambda m: [(path, Path(path).read_bytes()) for path in saved(m)],
    ),
    "map-style in_memory_cache": (
        lambda m: m.map.SequenceWrapper("ab").in_memory_cache(),
        lambda m: m.map.SequenceWrapper(list(m.map.SequenceWrapper("ab"))),
    ),
    "map-style unzip": (
        lambda m: [list(column) for column in m.map.SequenceWrapper(ROWS).unzip(3)],
        lambda m: [list(m.map.SequenceWrapper(ROWS).map(itemgetter(n))) for n in range(3)],
    ),
    "DataLoader2": (
        lambda m: old_loader(m, arrays(m)),
        lambda m: m.DataLoader2(arrays(m), batch_size=None, collate_fn=lambda element: element),
    ),
}


def text(name, content):
    Path(name).write_text(content)
    return [name]


def opened(library, name, content, mode="r"):
    return library.iter.IterableWrapper(text(name, content)).open_files(mode)


def pairs(library):
    return library.iter.IterableWrapper([(0, "a"), (1, "b"), (2, "c")])


#: Ops that torch's own DataPipes lack, and that are called alike in both libraries.
THE_SAME = {
    "bucketbatch": lambda m: sorted(map(len, numbers(m, 9).bucketbatch(2, batch_num=2))),
    "cycle": lambda m: numbers(m, 2).cycle(2),
    "decompress": lambda m: read(files(m, "a.gz", "b.bz2", "c.xz").decompress()),
    "enumerate": lambda m: numbers(m).enumerate(3),
    "flatmap": lambda m: rows(m).flatmap(list, input_col=2),
    "header": lambda m: numbers(m, 20).header(),
    "in_batch_shuffle": lambda m: map(sorted, numbers(m).batch(2).in_batch_shuffle()),
    "in_memory_cache": lambda m: numbers(m).in_memory_cache(),
    "lines_to_paragraphs": lambda m: opened(m, "p", "a\nb\n\nc").readlines().lines_to_paragraphs(),
    "map_batches": lambda m: numbers(m).map_batches(lambda some: [sum(some)], 2),
    "max_token_bucketize": lambda m: map(
        list, m.iter.IterableWrapper(["1", "11", "1", "1111", "111"]).max_token_bucketize(5)
    ),
    "mux_longest": lambda m: numbers(m, 2).mux_longest(numbers(m)),
    "parse_csv": lambda m: opened(m, "t.csv", 'a,b\n1,"2,3"\n').parse_csv(skip_lines=1),
    "parse_csv_as_dict": lambda m: opened(m, "t.csv", "a,b\n1,2\n").parse_csv_as_dict(),
    "parse_json_files": lambda m: opened(m, "j.json", '{"a": [1]}').parse_json_files(),
    "prefetch": lambda m: numbers(m).prefetch(2),
    "random_split": lambda m: map(
        list, numbers(m, 10).random_split(total_length=10, weights={"a": 0.7, "b": 0.3}, seed=0)
    ),
    "readlines": lambda m: opened(m, "l", "a\r\nb\n", "b").readlines(decode=True),
    "repeat": lambda m: numbers(m, 2).repeat(2),
    "rows2columnar": lambda m: map(dict, named(m).batch(2).rows2columnar()),
    "set_length": lambda m: [len(numbers(m).filter(bool).set_length(4))],
    "shard_expand": lambda m: m.iter.IterableWrapper(["s-{08..10}.tar"]).shard_expand(),
    "threadpool_map": lambda m: rows(m).threadpool_map(str, input_col=1),
    "to_map_datapipe": lambda m: [pairs(m).to_map_datapipe()[1]],
    "unzip": lambda m: map(list, rows(m).unzip(3, columns_to_skip=[1])),
    "webdataset": lambda m: m.iter.IterableWrapper([("d/a.x", 1), ("d/a.y.z", 2)]).webdataset(),
    "zip_longest": lambda m: numbers(m, 1).zip_longest(numbers(m, 2), fill_value=-1),
    "zip_with_iter": lambda m: numbers(m, 3).zip_with_iter(pairs(m), int, itemgetter(0), True),
    "zip_with_map": lambda m: numbers(m, 3).zip_with_map(pairs(m).to_map_datapipe(), int),
}
RECIPES |= {name: (run, run) for name, run in THE_SAME.items()}

if __name__ == "__main__":
    from torchdata import datapipes

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        results = {name: repr(list(theirs(datapipes))) for name, (theirs, _) in RECIPES.items()}
    print(json.dumps(results, indent=2))
