"""A use of each op, written once for both libraries wherever torchdata 0.9 has it too."""

import gzip
import hashlib
import io
import json
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow
import pyarrow.parquet
import soundfile
import torch

from benchmarks import datasets


class Case(NamedTuple):
    #: Takes a function that wraps data as a pipe, and the data.
    build: Callable[[Any, Any], Any]
    #: Which of `inputs` it reads.
    data: str = "numbers"
    #: For an op that torchdata lacks: plain Python over the same data.
    plain: Callable[[Any], Iterable[Any]] | None = None
    #: The libraries may give the elements in different orders.
    unordered: bool = False


def inputs(folder: Path, count: int, server: str) -> dict[str, list[Any]]:
    """The data of all cases, with about `count` elements, or a tenth of that in files."""
    folder.mkdir()
    few = max(count // 10, 4)

    def files(extension: str, data: bytes, number: int = few) -> list[str]:
        paths = [folder / f"{n:06}.{extension}" for n in range(number)]
        for path in paths:
            path.write_bytes(data)
        return list(map(str, paths))

    def saved(save: Callable[[io.BytesIO], object]) -> bytes:
        save(file := io.BytesIO())
        return file.getvalue()

    with zipfile.ZipFile(folder / "a.zip", "w") as archive:
        for n in range(few):
            archive.writestr(f"{n}.txt", "text " * 20)
    table = pyarrow.Table.from_pylist(list(datasets.rows(count)))
    pyarrow.parquet.write_table(table, folder / "a.parquet")
    texts = files("txt", b"text " * 20)
    return {
        "numbers": list(range(count)),
        "pairs": [(n, str(n)) for n in range(count)],
        "rows": list(datasets.rows(count)),
        "tokens": [list(range(1 + n % 23)) for n in range(count)],
        "named": [(f"{n // 2}.{'ab'[n % 2]}", "line" * bool(n % 5)) for n in range(count)],
        "lines": [("file", "line" * bool(n % 5)) for n in range(count)],
        "patterns": [f"shard-{{000000..{count:06}}}.tar"],
        "folder": [str(folder)],
        "urls": [f"{server}/{folder.name}/{os.path.basename(path)}" for path in texts[:200]],
        "txt": texts,
        "json": files("json", json.dumps(list(datasets.rows(3))).encode()),
        "gz": files("gz", gzip.compress(b"text " * 200)),
        "npy": files("npy", saved(lambda file: np.save(file, np.arange(64)))),
        "pt": files("pt", saved(lambda file: torch.save(torch.arange(64), file)), few // 4),
        "png": files("png", datasets.photos(32, 32, "png")(0)["png"]),
        "wav": files(
            "wav", saved(lambda file: soundfile.write(file, np.zeros(800), 8000, format="WAV"))
        ),
        "csv": [datasets.write_csv(folder / "a.csv", count)],
        "tiny csv": files("csv", b"a,b\n1,2\n3,4\n5,6\n"),
        "jsonl": [datasets.write_jsonl(folder / "a.jsonl", count)],
        "parquet": [str(folder / "a.parquet")],
        "tar": datasets.write_shards(folder / "tar", few, datasets.small_members),
        "zip": [str(folder / "a.zip")],
    }


def halved(n: int) -> int:
    return n // 2


def is_even(n: int) -> bool:
    return n % 2 == 0


def drawn(n: int, rng: np.random.Generator) -> int:
    return n + int(rng.random())


def joined(branches: list[Any]) -> Any:
    return branches[0].zip(*branches[1:])


def packed(sequences: list[list[int]]) -> Iterator[list[int]]:
    tokens = chain.from_iterable(sequences)
    while block := list(islice(tokens, 128)):
        yield block


def grouped(pairs: list[tuple[str, str]]) -> Iterator[list[tuple[str, str]]]:
    groups: dict[str, list[tuple[str, str]]] = {}
    for pair in pairs:
        group = groups.setdefault(key := os.path.splitext(pair[0])[0], [])
        group.append(pair)
        if len(group) == 2:
            yield sorted(groups.pop(key))


def each_opened(read: Callable[[Any], Iterable[Any]]) -> Callable[[list[str]], Iterator[Any]]:
    def plain(paths: list[str]) -> Iterator[Any]:
        for path in paths:
            with open(path, "rb") as file:
                yield from read(file)

    return plain


def audio(file: Any) -> list[Any]:
    samples, rate = soundfile.read(file, dtype="float32", always_2d=True)
    return [(file.name, (torch.from_numpy(samples.T), rate))]


def decoded(wrap: Any, paths: list[str]) -> Any:
    return wrap(paths).open_files("b").routed_decode()


def with_audio(wrap: Any, paths: list[str]) -> Any:
    from typedpipes.decoders import audiohandler

    return wrap(paths).open_files("b").routed_decode(audiohandler)


def hashed(wrap: Any, paths: list[str]) -> Any:
    digest = hashlib.sha256(b"text " * 20).hexdigest()
    return wrap(paths).open_files("b").check_hash(dict.fromkeys(paths, digest)).read_from_stream()


CASES = {
    "map": Case(lambda w, d: w(d).map(halved)),
    "map input_col": Case(lambda w, d: w(d).map(halved, 0), "pairs"),
    "filter": Case(lambda w, d: w(d).filter(is_even)),
    "flatmap": Case(lambda w, d: w(d).flatmap(), "pairs"),
    "map_batches": Case(lambda w, d: w(d).map_batches(sorted, 8)),
    "threadpool_map": Case(lambda w, d: w(d).threadpool_map(halved, max_workers=2)),
    "random_map": Case(
        lambda w, d: w(d).random_map(drawn),
        plain=lambda d: (drawn(n, np.random.default_rng([0, n])) for n in d),
    ),
    "batch": Case(lambda w, d: w(d).batch(8)),
    "unbatch": Case(lambda w, d: w(d).unbatch(), "tokens"),
    "starmap": Case(lambda w, d: w(d).starmap(slice), "pairs", lambda d: starmap(slice, d)),
    "collate": Case(lambda w, d: w(d).batch(8).collate(), "rows"),
    "rows2columnar": Case(lambda w, d: w(d).batch(8).rows2columnar(), "rows"),
    "pack": Case(lambda w, d: w(d).pack(128), "tokens", packed),
    "shuffle": Case(lambda w, d: w(d).shuffle(buffer_size=100), unordered=True),
    "in_batch_shuffle": Case(
        lambda w, d: w(d).batch(8).in_batch_shuffle().unbatch(), unordered=True
    ),
    "bucketbatch": Case(lambda w, d: w(d).bucketbatch(8, sort_key=sorted)),
    "max_token_bucketize": Case(lambda w, d: w(d).max_token_bucketize(128), "tokens"),
    "groupby": Case(lambda w, d: w(d).groupby(halved, group_size=2)),
    "group_by_key": Case(lambda w, d: w(d).group_by_key(2), "named", grouped),
    "lines_to_paragraphs": Case(lambda w, d: w(d).lines_to_paragraphs(), "lines"),
    "concat": Case(lambda w, d: w(d).concat(w(d))),
    "zip": Case(lambda w, d: w(d).zip(w(d))),
    "zip_longest": Case(lambda w, d: w(d).zip_longest(w(d[:5]))),
    "mux": Case(lambda w, d: w(d).mux(w(d))),
    "mux_longest": Case(lambda w, d: w(d).mux_longest(w(d[:5]))),
    "SampleMultiplexer": Case(lambda w, d: w.mixed({w(d): 1, w(d): 2}), unordered=True),
    "Sampler": Case(lambda w, d: w.sampled(w(d))),
    "zip_with_iter": Case(lambda w, d: w(d).zip_with_iter(w(d), abs)),
    "zip_with_map": Case(lambda w, d: w(d).zip_with_map(w.indexed(d), abs)),
    "fork": Case(lambda w, d: joined(w(d).fork(2))),
    "demux": Case(lambda w, d: joined(w(d).demux(2, is_even))),
    "unzip": Case(lambda w, d: joined(w(d).unzip(2)), "pairs"),
    "random_split": Case(lambda w, d: w(d).random_split({"a": 4, "b": 1}, 0, target="a")),
    "sharding_filter": Case(lambda w, d: w(d).sharding_filter()),
    "header": Case(lambda w, d: w(d).header(len(d) // 2)),
    "cycle": Case(lambda w, d: w(d).cycle(2)),
    "repeat": Case(lambda w, d: w(d).repeat(2)),
    "enumerate": Case(lambda w, d: w(d).enumerate()),
    "set_length": Case(lambda w, d: w(d).set_length(len(d))),
    "prefetch": Case(lambda w, d: w(d[:1000]).prefetch()),
    "in_memory_cache": Case(lambda w, d: w(d).in_memory_cache().cycle(2)),
    "to_map_datapipe": Case(lambda w, d: w(d).to_map_datapipe().to_iter_datapipe(), "pairs"),
    "map-style map": Case(lambda w, d: w.indexed(d).map(halved).to_iter_datapipe()),
    "map-style batch": Case(lambda w, d: w.indexed(d).batch(8).to_iter_datapipe()),
    "map-style concat": Case(lambda w, d: w.indexed(d).concat(w.indexed(d)).to_iter_datapipe()),
    "map-style zip": Case(lambda w, d: w.indexed(d).zip(w.indexed(d)).to_iter_datapipe()),
    "map-style shuffle": Case(lambda w, d: w.indexed(d).shuffle(), unordered=True),
    "list_files": Case(lambda w, d: w(d).list_files("*.txt"), "folder", unordered=True),
    "shard_expand": Case(lambda w, d: w(d).shard_expand(), "patterns"),
    "open_files": Case(lambda w, d: w(d).open_files("b").read_from_stream(), "txt"),
    "open_files text": Case(lambda w, d: w(d).open_files().read_from_stream(), "txt"),
    "read_from_http": Case(lambda w, d: w(d).read_from_http().read_from_stream(), "urls"),
    "load_from_tar": Case(
        lambda w, d: w(d).open_files("b").load_from_tar().read_from_stream(), "tar"
    ),
    "load_from_zip": Case(
        lambda w, d: w(d).open_files("b").load_from_zip().read_from_stream(), "zip"
    ),
    "decompress": Case(lambda w, d: w(d).open_files("b").decompress().read_from_stream(), "gz"),
    "check_hash": Case(hashed, "txt"),
    "webdataset": Case(lambda w, d: w(d).webdataset(), "named"),
    "readlines": Case(lambda w, d: w(d).open_files().readlines(), "jsonl"),
    "parse_csv": Case(lambda w, d: w(d).open_files().parse_csv(), "csv"),
    "parse_csv, tiny files": Case(lambda w, d: w(d).open_files().parse_csv(), "tiny csv"),
    "parse_csv_as_dict": Case(lambda w, d: w(d).open_files().parse_csv_as_dict(), "csv"),
    "parse_json_files": Case(lambda w, d: w(d).open_files().parse_json_files(), "json"),
    "parse_jsonl": Case(
        lambda w, d: w(d).open_files("b").parse_jsonl(),
        "jsonl",
        each_opened(lambda file: map(json.loads, file)),
    ),
    "parse_parquet": Case(
        lambda w, d: w(d).open_files("b").parse_parquet(),
        "parquet",
        each_opened(lambda file: pyarrow.parquet.read_table(file).to_pylist()),
    ),
    "decode txt": Case(
        decoded, "txt", each_opened(lambda file: [(file.name, file.read().decode())])
    ),
    "decode json": Case(decoded, "json", each_opened(lambda file: [(file.name, json.load(file))])),
    "decode pt": Case(decoded, "pt", each_opened(lambda file: [(file.name, torch.load(file))])),
    "decode npy": Case(decoded, "npy", each_opened(lambda file: [(file.name, np.load(file))])),
    "decode wav": Case(with_audio, "wav", each_opened(audio)),
}
