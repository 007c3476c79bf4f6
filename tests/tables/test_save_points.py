"""Resuming and splitting within a file."""

import gzip
import io
import json
import re
import shutil
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from typing import TypedDict

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from torch import Tensor

from typedpipes import DataLoader2
from typedpipes.formats.tables import parquet
from typedpipes.formats.text import lines
from typedpipes.iter import FileLister, IterableWrapper

pytestmark = pytest.mark.usefixtures("often")


class Row(TypedDict):
    n: int
    x: float


class Batch(TypedDict):
    n: Tensor


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(lines, "_CHUNK", 200)
    monkeypatch.setattr(parquet, "_BLOCK_BYTES", 500)


def as_jsonl(numbers):
    return "".join(f'{{"n": {n}, "x": 0.5}}\n' for n in numbers).encode()


def as_csv(numbers, title=""):
    # Rows of two lines, so that chunks end inside them.
    return (title + "n;x;note\r\n" + "".join(f'{n};1,5;"é\n."\r\n' for n in numbers)).encode()


def as_parquet(numbers):
    table = pa.table({"n": numbers, "x": [0.5] * len(numbers)})
    pq.write_table(table, data := io.BytesIO(), row_group_size=70)
    return data.getvalue()


class Served:
    """Stands in for a pipe of one path, to a file that only its parser can look at."""

    def __init__(self, data):
        self.data, self.reads = data, []

    def open_files(self, mode="b"):
        served = self

        class Counted(io.BytesIO):
            def read(self, size=-1):
                served.reads.append(len(chunk := super().read(size)))
                return chunk

        return IterableWrapper(["table"]).map(lambda path: (path, Counted(served.data)))


def binary(paths):
    return paths.open_files("b")


CASES = {
    "bytes": (as_jsonl, lambda paths: binary(paths).readlines(return_path=False, skip_lines=30)),
    "text": (as_jsonl, lambda paths: paths.open_files().readlines(return_path=False)),
    "jsonl": (as_jsonl, lambda paths: paths.open_files().parse_jsonl(into=Row)),
    "gzip": (
        lambda numbers: gzip.compress(as_jsonl(numbers)),
        lambda paths: binary(paths).decompress("gzip").parse_jsonl(),
    ),
    "utf-16": (
        lambda numbers: as_jsonl(numbers).decode().encode("utf-16"),
        lambda paths: binary(paths).parse_jsonl(encoding="utf-16"),
    ),
    "csv": (as_csv, lambda paths: paths.open_files().parse_csv(delimiter=";")),
    "dicts": (as_csv, lambda paths: binary(paths).parse_csv_as_dict(delimiter=";")),
    "records": (
        lambda numbers: as_csv(numbers, "Title\n\n"),
        lambda paths: paths.open_files().parse_csv_as_dict(into=Row),
    ),
    "parquet": (as_parquet, lambda paths: binary(paths).parse_parquet(into=Row)),
    "shuffled rows": (as_parquet, lambda paths: binary(paths).parse_parquet(shuffle=True)),
    "batches": (
        as_parquet,
        lambda paths: binary(paths).parse_parquet(
            into=Batch, batch_size=2, shuffle=True, buffer_size=51
        ),
    ),
}


def loader_of(pipe, **options):
    return DataLoader2(pipe, batch_size=None, seed=0, collate_fn=repr, **options)


def state_after(pipe, count, **options):
    loader = loader_of(pipe, **options)
    assert len(list(islice(loader, count))) == count
    return json.loads(json.dumps(loader.state_dict()))


def resumed(pipe, state, **options):
    loader = loader_of(pipe, **options)
    loader.load_state_dict(state)
    return loader


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("shuffles", "splits"), [(False, 1), (False, 3), (True, 2)])
def test_a_resume_is_exact(tmp_path, case, shuffles, splits):
    write, parse = CASES[case]
    for part in range(2):
        (tmp_path / str(part)).write_bytes(write(range(part * 200, part * 200 + 200)))
    pipe = parse(FileLister(tmp_path))
    pipe = pipe.shuffle(buffer_size=5) if shuffles else pipe
    everything = list(loader_of(pipe, splits=splits))
    for count in (1, 17, len(everything) // 2, len(everything) - 13):
        state = state_after(pipe, count, splits=splits)
        assert list(resumed(pipe, state, splits=splits)) == everything[count:]


@pytest.mark.parametrize("case", ["bytes", "jsonl", "csv", "dicts", "records", "parquet"])
def test_a_resume_does_not_read_what_lies_above(case):
    write, parse = CASES[case]
    served = Served(write(range(3000)))
    pipe = parse(served)
    state = state_after(pipe, 2700)
    served.reads.clear()
    first = {"bytes": "2730", "csv": "2699"}.get(case, "2700")
    assert first in next(iter(resumed(pipe, state)))
    # The longer reads are of Parquet's index.
    assert sum(size for size in served.reads if size < 20_000) < len(served.data) / 5


@pytest.mark.parametrize("case", CASES)
def test_a_changed_file_is_refused_and_a_moved_one_is_not(tmp_path, case):
    write, parse = CASES[case]
    numbers = list(range(1000, 1400))
    (first := tmp_path / "first").mkdir()
    (first / "table").write_bytes(write(numbers))
    state = state_after(parse(FileLister(first)), 150)
    rest = list(resumed(parse(FileLister(first)), state))
    moved = shutil.move(first, tmp_path / "second")
    assert list(resumed(parse(FileLister(moved)), state)) == rest

    pipe = parse(served := Served(write(numbers)))
    state, deleted = state_after(pipe, 150), numbers[:50] + numbers[51:]
    for changed in (deleted, numbers[:20], [*deleted, 2000]):
        served.data = write(changed)
        with pytest.raises(ValueError, match=r"(?s)has changed.*table"):
            list(resumed(pipe, state))


@pytest.mark.parametrize(
    ("op", "write"), [("parse_jsonl", as_jsonl), ("parse_parquet", as_parquet)]
)
def test_a_file_that_was_cut_is_never_skipped(op, write):
    served = Served(write(range(100)))
    pipe = getattr(served.open_files(), op)(on_error="skip")
    state = state_after(pipe, 50)
    served.data = served.data[:300]
    with pytest.raises(ValueError, match=r"source +table"):
        list(resumed(pipe, state))


def test_line_numbers_go_on_after_a_resume(tmp_path):
    (tmp_path / "table").write_bytes(as_jsonl(range(300)) + b"oops\n")
    pipe = FileLister(tmp_path).open_files().parse_jsonl()
    with pytest.raises(ValueError, match="line 301"):
        list(resumed(pipe, state_after(pipe, 250)))


@pytest.mark.parametrize("splits", [2, 7])
def test_splits_share_a_parquet_file_without_converting_a_row_twice(tmp_path, splits):
    (tmp_path / "table").write_bytes(as_parquet(range(205)))
    sizes = []

    class Counted(frozendict[str, Tensor]):
        def __init__(self, columns):
            sizes.append(len(columns["n"]))

    pipe = FileLister(tmp_path).open_files("b").parse_parquet(into=Counted, batch_size=10)
    batches = list(DataLoader2(pipe, batch_size=None, splits=splits, collate_fn=dict))
    assert sorted(n for batch in batches for n in batch["n"].tolist()) == list(range(205))
    assert sorted(sizes) == [5] + [10] * 20


def test_a_remote_file_resumes_by_range(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(lines, "_CHUNK", 1 << 14)
    data, starts = as_jsonl(range(20_000)), []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked = re.fullmatch(r"bytes=(\d+)-\d*", self.headers.get("Range", ""))
            starts.append(start := int(asked[1]) if asked else 0)
            self.send_response(206 if asked else 200)
            self.send_header("Accept-Ranges", "bytes")
            self.send_header("Content-Length", str(len(data) - start))
            if asked:
                self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(data[start:])

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.jsonl"
        pipe = IterableWrapper([url]).open_files().parse_jsonl(into=Row).batch(1000)
        state = state_after(pipe, 18)
        starts.clear()
        first, _ = resumed(pipe, state)
        server.shutdown()
    assert first.startswith("[{'n': 18000,")
    assert starts[-1] > 0.8 * len(data)
