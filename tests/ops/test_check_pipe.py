import gzip
import hashlib
import os
import random
import threading
import zipfile
from collections.abc import Iterator

import pytest
from kit import Doubler, Numbers, show, write_tar

import typedpipes
from typedpipes import IterDataPipe, MapDataPipe
from typedpipes.graph import list_dps, traverse_dps
from typedpipes.iter import FileLister, FileLoader, IterableWrapper, SampleMultiplexer, Sampler
from typedpipes.map import SequenceWrapper
from typedpipes.testing import check_pipe

N = IterableWrapper(range(12))
M = SequenceWrapper(range(12))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    import pyarrow.parquet

    root = tmp_path_factory.mktemp("files")
    for n in range(3):
        write_tar(
            root / f"{n}.tar", {f"{key}.{ext}": b"1" for key in "ab" for ext in ("cls", "txt")}
        )
        with zipfile.ZipFile(root / f"{n}.zip", "w") as archive:
            archive.writestr("a.txt", "text")
        (root / f"{n}.gz").write_bytes(gzip.compress(b"text"))
        (root / f"{n}.csv").write_text(f"a,b\n{n},2\n\n3,4\n")
        (root / f"{n}.json").write_text(f'{{"a": {n}}}')
        (root / f"{n}.jsonl").write_text(f'{{"a": {n}}}\n{{"a": 9}}\n')
        pyarrow.parquet.write_table(pyarrow.table({"a": [n, 9]}), root / f"{n}.parquet")
    return root


@pytest.fixture(scope="module")
def server(folder):
    from functools import partial
    from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{httpd.server_port}"
        httpd.shutdown()


def files(root, kind, mode="b"):
    return FileLister(root, f"*.{kind}").open_files(mode)


def hashes(root):
    return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in root.iterdir()}


OPS = {
    "map": lambda _: N.map(show),
    "random_map": lambda _: N.random_map(lambda n, rng: n + 0 * rng.integers(9).item()),
    "threadpool_map": lambda _: N.threadpool_map(show),
    "starmap": lambda _: N.enumerate().starmap(max),
    "flatmap": lambda _: N.flatmap(range),
    "map_batches": lambda _: N.map_batches(reversed, 5),
    "filter": lambda _: N.filter(bool).validate(int).header(7).enumerate(),
    "batch": lambda _: N.shuffle(buffer_size=4).batch(5).in_batch_shuffle(),
    "drop_last": lambda _: N.batch(5, drop_last=True).unbatch().sharding_filter(),
    "collate": lambda _: IterableWrapper([[1, 2], [3]]).collate(),
    "rows2columnar": lambda _: IterableWrapper([[{"a": 1}], [{"a": 2}]]).rows2columnar(),
    "pack": lambda _: N.map(range).pack(5),
    "bucketbatch": lambda _: N.bucketbatch(2, batch_num=2, bucket_num=2, sort_key=sorted),
    "max_token_bucketize": lambda _: N.max_token_bucketize(20, int),
    "sampler": lambda _: Sampler(N),
    "concat": lambda _: N.concat(N).mux_longest(N).cycle(2).repeat(2),
    "zip": lambda _: N.zip(N.mux(N)).zip_longest(N.header(2)),
    "mixing": lambda _: SampleMultiplexer({N: 1, N.map(show): 2}),
    "zip_with_iter": lambda _: N.zip_with_iter(N.shuffle(), int),
    "zip_with_map": lambda _: N.zip_with_map(M, int),
    "fork": lambda _: IterDataPipe.zip(*N.fork(2)).unzip(2)[1],
    "demux": lambda _: IterDataPipe.concat(*N.demux(2, lambda n: n % 2)),
    "random_split": lambda _: N.random_split({"a": 2, "b": 1}, 0, target="a"),
    "split_by_key": lambda _: N.split_by_key(int, {"a": 2, "b": 1})[0],
    "groupby": lambda _: N.groupby(lambda n: n % 3, keep_key=True),
    "set_length": lambda _: N.filter(bool).set_length(11).prefetch().in_memory_cache(),
    "to_map": lambda _: N.enumerate().to_map_datapipe().validate(int),
    "map_style": lambda _: M.map(show).shuffle().concat(M).zip(M).batch(5).to_iter_datapipe(),
    "fsspec": lambda d: IterableWrapper([d]).list_files_by_fsspec().open_files_by_fsspec("b"),
    "shard_expand": lambda d: FileLoader(IterableWrapper([f"{d}/{{0..2}}.csv"]).shard_expand()),
    "tar": lambda d: files(d, "tar").load_from_tar().group_by_key(2),
    "zip_archive": lambda d: files(d, "zip").load_from_zip().routed_decode(),
    "webdataset": lambda d: files(d, "tar").read_from_tar().webdataset().decode(),
    "decompress": lambda d: files(d, "gz").check_hash(hashes(d)).decompress().read_from_stream(),
    "lines": lambda d: files(d, "csv", "r").readlines().lines_to_paragraphs(),
    "csv": lambda d: files(d, "csv").parse_csv().concat(files(d, "csv").parse_csv_as_dict()),
    "json": lambda d: files(d, "json").parse_json_files().concat(files(d, "jsonl").parse_jsonl()),
    "parquet": lambda d: files(d, "parquet").parse_parquet(),
}


@pytest.mark.parametrize("name", OPS)
def test_built_in_ops_keep_every_promise(name, folder):
    check_pipe(lambda: OPS[name](folder))


def over_http(server):
    return IterableWrapper([f"{server}/{n}.csv" for n in range(3)]).read_from_http()


def test_http_keeps_every_promise(server):
    # The server is in this process, so its sockets would count as open files.
    check_pipe(lambda: over_http(server), skip=["files"])


def test_every_built_in_op_is_among_those(folder, server):
    pipes = [make(folder) for make in OPS.values()] + [over_http(server)]
    seen = {type(each) for pipe in pipes for each in list_dps(traverse_dps(pipe))}
    public = [*vars(typedpipes.iter).values(), *vars(typedpipes.map).values()]
    ops = {op for op in public if isinstance(op, type(IterDataPipe))} - {IterDataPipe, MapDataPipe}
    assert ops - seen == set()


def test_a_users_op_and_an_endless_pipe():
    check_pipe(lambda: Doubler(Numbers(9)))
    check_pipe(
        lambda: Doubler(N.sharding_filter()).random_map(lambda n, r: r.random()).batch(5).collate()
    )
    check_pipe(lambda: N.cycle(), skip=["shards"], limit=50)
    with pytest.raises(ValueError, match="`skip`"):
        check_pipe(lambda: N, skip=["typo"])


class WrongType(IterDataPipe[int]):
    def __iter__(self) -> Iterator[int]:
        yield "one"


class OneShot(Numbers):
    def __iter__(self):
        while self.count:
            self.count -= 1
            yield self.count


class SharedCursor(Numbers):
    def __iter__(self):
        self.cursor = 0
        while self.cursor < self.count:
            self.cursor += 1
            yield self.cursor


class WrongLength(Numbers):
    def __len__(self):
        return self.count + 1


class Locked(Numbers):
    def __init__(self, count):
        self.count, self.lock = count, threading.Lock()


class FalseClaim(Numbers, splits_itself=True):
    pass


class OwnEntropy(Numbers):
    def __iter__(self):
        yield from random.SystemRandom().sample(range(self.count), self.count)


class Leaky(Numbers):
    def __iter__(self):
        self.file = open(os.devnull)  # noqa: SIM115
        yield from range(self.count)
        self.file.close()


@pytest.mark.parametrize(
    ("make", "promise", "skip"),
    [
        (WrongType, "types", []),
        (lambda: OneShot(5), "second_pass", []),
        (lambda: SharedCursor(5), "independent", []),
        (lambda: WrongLength(5), "len", []),
        (lambda: Locked(5), "pickle", []),
        (lambda: FalseClaim(5), "shards", []),
        (lambda: OwnEntropy(50), "resume", ["second_pass", "independent", "pickle", "shards"]),
        (lambda: Leaky(5), "files", []),
    ],
)
def test_each_promise_can_be_broken(make, promise, skip):
    with pytest.raises(AssertionError, match=f'broke the promise "{promise}"'):
        check_pipe(make, skip=skip)
