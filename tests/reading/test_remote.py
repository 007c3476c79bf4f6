import gzip
import hashlib
import io
import json
import logging
import os
import pickle
import random
import tarfile
import threading
import time
import traceback
import zlib
from base64 import b64encode
from collections import Counter, defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from filelock import FileLock
from reading.archive_builders import tar_of, zip_of
from torch.utils.data import DataLoader

from typedpipes import DataLoader2
from typedpipes.iter import FileLister, FileOpener, FSSpecFileLister, HttpReader

pytestmark = pytest.mark.usefixtures("often")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.requests.append(self)
        self.server.paths.append(self.path)
        replies = self.server.replies[self.path.partition("?")[0]] or [reply(status=404)]
        (replies.pop(0) if len(replies) > 1 else replies[0])(self)

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *arguments):
        pass


def reply(body=b"", status=200, headers=(), missing=0, stall=False):
    def send(request):
        request.send_response(status)
        for name, value in {"Content-Length": len(body) + missing, **dict(headers)}.items():
            request.send_header(name, str(value))
        request.end_headers()
        request.wfile.write(body)
        if stall:
            request.server.finished.wait()
        request.close_connection = bool(missing)

    return send


def ranged(body, sent=None, **headers):
    """Answer `Range` requests as a file server does, and note in `sent` each reply's size."""

    def send(request):
        first, _, last = request.headers.get("Range", "bytes=0-")[6:].partition("-")
        part = body[int(first) : int(last or len(body)) + 1]
        if sent is not None:
            sent.append(len(part))
        if "Range" not in request.headers:
            return reply(part, headers=headers)(request)
        span = f"bytes {first}-{int(first) + len(part) - 1}/{len(body)}"
        return reply(part, 206 if part else 416, {"Content-Range": span, **headers})(request)

    return send


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.paths, server.replies = [], [], defaultdict(list)
        server.finished = threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.finished.set()
        server.shutdown()


@pytest.fixture
def pauses(monkeypatch):
    pauses = []
    monkeypatch.setattr(time, "sleep", pauses.append)
    return pauses


def fetch(server, *replies, **options):
    server.replies["/a"] = list(replies)
    ((_, body),) = HttpReader([server.url + "/a"], **options).read_from_stream()
    return body


def test_requests_wait_for_a_read_and_share_a_connection(server):
    server.replies["/a"] = [reply(b"hello")]
    pairs = list(HttpReader([server.url + "/a"] * 5))
    assert not server.requests
    assert [pickle.loads(pickle.dumps(body)).read() for _, body in pairs] == [b"hello"] * 5
    assert len({request.client_address for request in server.requests}) == 1


def test_the_body_streams(server):
    server.replies["/a"] = [reply(tar_of({"a": b"1"})[:1024], missing=9999, stall=True)]
    assert next(iter(HttpReader([server.url + "/a"]).load_from_tar()))[1].read() == b"1"


def test_options_reach_the_server(server):
    server.replies["/b"] = [reply(b"moved")]
    options = {"headers": {"X-Mine": "1"}, "params": {"v": 2}, "auth": ("ann", "pw")}
    redirect = reply(status=302, headers={"Location": "/b"})
    assert fetch(server, redirect, **options) == b"moved"
    assert server.paths == ["/a?v=2", "/b"]
    assert server.requests[0].headers["X-Mine"] == "1"
    assert server.requests[0].headers["Authorization"] == "Basic " + b64encode(b"ann:pw").decode()
    with pytest.raises(OSError, match="HTTP 302"):
        fetch(server, redirect, allow_redirects=False)


def test_the_environments_proxy_is_used(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", server.url)
    server.replies[server.url + "/a"] = [reply(b"by proxy")]
    assert fetch(server, reply(b"direct")) == b"by proxy"


def test_gzip_encoding_is_decoded_and_checked(server):
    packed, headers = gzip.compress(b"text" * 999), {"Content-Encoding": "gzip"}
    assert fetch(server, reply(packed, headers=headers)) == b"text" * 999
    with pytest.raises(ConnectionError):
        fetch(server, reply(packed[:-12], headers=headers))


@pytest.mark.parametrize("wbits", [15, -15])
def test_deflate_encoding_is_decoded_and_checked(server, wbits):
    packed, headers = zlib.compress(b"text" * 999, wbits=wbits), {"Content-Encoding": "deflate"}
    assert fetch(server, reply(packed, headers=headers)) == b"text" * 999
    with pytest.raises(ConnectionError, match="cut short"):
        fetch(server, reply(packed[:-3], headers=headers))
    twice = reply(gzip.compress(packed), headers={"Content-Encoding": "deflate, gzip"})
    assert fetch(server, twice) == b"text" * 999


@pytest.mark.parametrize("encoding", ["br", "compress", "gzip, other"])
def test_an_encoding_that_cannot_be_decoded_is_an_error(server, monkeypatch, encoding):
    monkeypatch.setattr("urllib3.BaseHTTPResponse.CONTENT_DECODERS", ["gzip"])
    with pytest.raises(OSError, match=f"Content-Encoding '{encoding}'"):
        fetch(server, reply(b"packed", headers={"Content-Encoding": encoding}))


def test_a_part_is_accepted_only_if_it_was_asked_for(server):
    assert fetch(server, reply(b"ab", status=206), headers={"Range": "bytes=0-1"}) == b"ab"
    with pytest.raises(OSError, match="HTTP 206"):
        fetch(server, reply(b"ab", status=206))


@pytest.mark.parametrize("kind", ["ranges", "no ranges", "encoded"])
def test_a_body_seeks_like_a_file(server, kind):
    rng = random.Random(0)
    data = rng.randbytes(400_000)
    encoded = ranged(gzip.compress(data), **{"Content-Encoding": "gzip"})
    server.replies["/a"] = [{"ranges": ranged(data), "no ranges": reply(data)}.get(kind, encoded)]
    for _ in range(12):
        ((_, body),), model = HttpReader([server.url + "/a"]), io.BytesIO(data)
        for _ in range(4):
            move = rng.choice([(rng.randrange(450_000), 0), (-rng.randrange(99), 2), (9, 1)])
            size = rng.choice([-1, 5, 150_000])
            assert (body.seek(*move), body.read(size)) == (model.seek(*move), model.read(size))


def wide_table():
    columns = {name: np.random.default_rng(0).random(50_000) for name in "abcdefghij"}
    pq.write_table(pa.table(columns), file := io.BytesIO(), use_dictionary=False)
    return file.getvalue(), columns["d"].tolist()


def test_one_column_over_http_fetches_little_else(server):
    data, column = wide_table()
    server.replies["/a"] = [ranged(data, sent := [])]
    rows = FileOpener([server.url + "/a"], "b").parse_parquet(columns=["d"])
    assert [row["d"] for row in rows] == column
    assert sum(sent) < len(data) / 5


def test_a_file_that_changes_between_ranges_is_an_error(server):
    server.replies["/a"] = [ranged(bytes(300_000), ETag=tag) for tag in "12"]
    ((_, body),) = HttpReader([server.url + "/a"])
    body.read(1)
    body.seek(200_000)
    with pytest.raises(OSError, match="/a changed on the server"):
        body.read(1)


def test_retry_after_is_bounded_by_the_timeout(server, pauses):
    with pytest.raises(OSError, match=r"Retry-After: 3600.*timeout="):
        fetch(server, reply(status=429, headers={"Retry-After": 3600}), timeout=1)
    assert pauses == [1, 1, 1]


def test_requests_options_and_environment(server, monkeypatch, tmp_path):
    server.replies["/b"] = [reply(b"in")]
    login = reply(status=302, headers={"Location": "/b", "Set-Cookie": "visit=1"})
    assert fetch(server, login, params={"v": 2, "w": None}, verify=tmp_path) == b"in"
    assert server.paths == ["/a?v=2", "/b"]
    assert server.requests[1].headers["Cookie"] == "visit=1"

    server.replies[server.url + "/a"] = [reply(b"by proxy")]
    for name in ("http_proxy", "HTTP_PROXY", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("all_proxy", server.url)
    for no_proxy, body in [("", b"by proxy"), ("127.0.0.0/8", b"direct")]:
        monkeypatch.setenv("no_proxy", no_proxy)
        assert fetch(server, reply(b"direct")) == body
    assert "Cookie" not in server.requests[-1].headers


def test_transient_failures_are_retried(server, pauses):
    def hang_up(request):
        request.close_connection = True

    busy = reply(status=429, headers={"Retry-After": 7})
    assert fetch(server, busy, hang_up, reply(status=503), reply(b"at last")) == b"at last"
    assert pauses[0] == 7
    assert pauses[1] < pauses[2]


@pytest.mark.parametrize(
    ("answer", "error", "tries"),
    [
        (reply(status=404), FileNotFoundError, 1),
        (reply(status=403), PermissionError, 1),
        (reply(status=500), OSError, 3),
        (reply(b"half", missing=4), ConnectionError, 1),
        (reply(b"half", missing=4, stall=True), TimeoutError, 1),
        (lambda request: request.server.finished.wait(), TimeoutError, 3),
    ],
)
def test_failures_name_the_url_but_not_its_secrets(server, pauses, caplog, answer, error, tries):
    server.replies["/a"] = [answer]
    url = server.url.replace("//", "//ann:hunter2@") + "/a?token=hunter2"
    pipe = HttpReader([url], timeout=0.25, retries=2).read_from_stream()
    with caplog.at_level(logging.DEBUG), pytest.raises(error, match=server.url + "/a") as caught:
        list(pipe)
    assert server.paths == ["/a?token=hunter2"] * tries
    assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + caplog.text
    assert b"hunter2" not in pickle.dumps(caught.value)


def test_skip_on_error(server):
    server.replies.update({"/good": [reply(b"1")], "/cut": [reply(b"1", missing=1)]})
    urls = [f"{server.url}/{name}" for name in ("gone", "cut", "good")]
    with pytest.warns(UserWarning, match="skipping") as warned:
        assert list(HttpReader(urls, skip_on_error=True).read_from_stream()) == [(urls[2], b"1")]
    assert len(warned) == 2


def test_archives_over_http_have_clean_keys_and_come_once(server):
    tar = tar_of({"a.cls": b"1"}, "w:gz")
    server.replies.update({"/x.tgz": [reply(tar)], "/x.zip": [reply(zip_of({"a": b"1"}))]})
    url = f"{server.url}/x.tgz?X-Amz-Signature=abc"
    files = FileOpener([url], "b").check_hash({url: hashlib.sha256(tar).hexdigest()})
    assert list(files.load_from_tar().webdataset().decode()) == [
        {"__key__": f"{server.url}/x.tgz/a", ".cls": 1}
    ]
    assert len(list(HttpReader([server.url + "/x.zip"]).load_from_zip())) == 1
    assert len(server.paths) == 2


def test_urls_that_differ_only_in_their_query_stay_apart(server):
    tars = {f"{server.url}/x.tar?key={n}": tar_of({"a.cls": b"%d" % n}) for n in range(2)}
    server.replies["/x.tar"] = [reply(tar) for tar in tars.values()]
    hashes = {url: hashlib.sha256(tar).hexdigest() for url, tar in tars.items()}
    found = list(HttpReader(list(tars)).check_hash(hashes).load_from_tar().webdataset().decode())
    assert [sample[".cls"] for sample in found] == [0, 1]
    assert "key=" not in found[0]["__key__"]


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_remote_tar_resumes_from_its_offset(server, has_ranges):
    tar, sent = tar_of({f"{n}.cls": b"%d" % n for n in range(4000)}), []
    server.replies["/x.tar"] = [ranged(tar, sent) if has_ranges else reply(tar)]
    pipe = FileOpener([server.url + "/x.tar?token=hunter2"], "b").load_from_tar().webdataset()
    first, resumed = (DataLoader2(pipe.decode(), batch_size=None) for _ in range(2))
    assert len(list(islice(first, 3990))) == 3990
    state = first.state_dict()
    assert "hunter2" not in json.dumps(state)
    resumed.load_state_dict(state)
    sent.clear()
    assert [sample[".cls"] for sample in resumed] == list(range(3990, 4000))
    assert sum(size for size in sent if size < len(tar)) < len(tar) / 2
    assert "Range" in server.requests[-1].headers


def test_forked_workers_open_their_own_connections(server):
    server.replies.update({f"/{n}": [reply(b"%d" % n)] for n in range(20)})
    pipe = HttpReader([f"{server.url}/{n}" for n in range(20)]).read_from_stream()
    alone = sorted(pipe)
    assert sorted(map(tuple, DataLoader(pipe, batch_size=None, num_workers=2))) == alone
    assert sorted(Counter(r.client_address for r in server.requests).values()) == [10, 10, 20]


@pytest.fixture
def memory(tmp_path):
    root = f"memory://{tmp_path.name}"
    for name in ("b.txt", "a.txt", "._a.txt", "a/z.txt"):
        fsspec.filesystem("memory").pipe(f"{root}/{name}", name.encode() * 30_000)
    yield root
    fsspec.filesystem("memory").rm(root, recursive=True)


def test_listing_urls(memory):
    found = list(FileLister(memory + "/", "*.txt", recursive=True))
    assert found == [f"{memory}/{name}" for name in ("a.txt", "b.txt", "a/z.txt")]
    assert list(FileLister(memory)) == found[:2]
    assert list(FileLister(found[0])) == found[:1]
    with pytest.raises(FileNotFoundError, match=r"holds a\.txt, b\.txt"):
        list(FileLister(memory, "*.tar"))
    with pytest.raises(FileNotFoundError):
        list(FileLister(memory + "/nowhere", recursive=True))


def test_globs_in_urls(memory):
    assert list(FileLister(f"{memory}/*.txt")) == [f"{memory}/a.txt", f"{memory}/b.txt"]
    assert list(FileLister(f"{memory}/*/z.*")) == [f"{memory}/a/z.txt"]
    with pytest.raises(FileNotFoundError, match="No file matches"):
        list(FileLister(f"{memory}/*.tar"))


@pytest.mark.parametrize("cache", ["", "simplecache::"])
def test_a_key_may_hold_two_colons(memory, cache):
    fsspec.filesystem("memory").pipe(f"{memory.removeprefix('memory:/')}/std::vec/a::b.txt", b"1")
    files = FileLister(f"{cache}{memory}/std::vec").open_files().read_from_stream()
    assert list(files) == [(f"{cache}{memory}/std::vec/a::b.txt", "1")]


def test_two_readers_of_one_url_are_independent(memory):
    pieces = FileOpener([memory + "/a.txt"], "b").read_from_stream(1000)
    assert list(pieces.zip(pieces)) == [(piece, piece) for piece in pieces]


def test_chained_urls(tmp_path):
    (tmp_path / "x.zip").write_bytes(zip_of({"d/a.txt": b"1", "b.txt": b"2"}))
    files = FileLister(f"zip://::file://{tmp_path}/x.zip", "*.txt", recursive=True)
    assert [text for _, text in files.open_files().read_from_stream()] == ["2", "1"]


def test_fsspec_errors_lose_their_credentials():
    url = "memory://ann:hunter2@nowhere/a?token=hunter2"
    for pipe in (FileLister(url), FileOpener([url]).read_from_stream()):
        with pytest.raises(FileNotFoundError) as caught:
            list(pipe)
        assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_an_interrupted_download_is_not_cached(memory, tmp_path, monkeypatch):
    def interrupted(self, source, target, **options):
        with open(target, "wb") as file:
            file.write(b"a.t")
        raise ConnectionError

    options = {"simplecache": {"cache_storage": str(tmp_path)}}
    files = FileOpener([f"simplecache::{memory}/a.txt"], storage_options=options)
    with monkeypatch.context() as patch, pytest.raises(ConnectionError):
        patch.setattr(type(fsspec.filesystem("memory")), "get_file", interrupted)
        list(files.read_from_stream())
    assert not os.listdir(tmp_path)
    assert [text for _, text in files.read_from_stream()] == ["a.txt" * 30_000]


def cached(url, folder, **options):
    options = {"simplecache": {"cache_storage": str(folder), **options}}
    return FileOpener([url], "b", storage_options=options)


def contents(files):
    return [data for _, data in files.read_from_stream()]


def test_a_cut_or_stale_copy_is_fetched_again(memory, tmp_path):
    files = cached(url := f"simplecache::{memory}/a.txt", tmp_path)
    whole = contents(files)
    (copy,) = tmp_path.iterdir()
    copy.write_bytes(b"a.t")
    assert contents(cached(url, tmp_path, check_files=False)) == [b"a.t"]
    assert contents(files) == whole
    fsspec.filesystem("memory").pipe(f"{memory}/a.txt", whole[0].upper())
    assert contents(files) == [whole[0].upper()]


def test_a_copy_that_proves_damaged_is_fetched_again(memory, tmp_path):
    fsspec.filesystem("memory").pipe(f"{memory}/x.tar", tar := tar_of({"a": b"1"}))
    files = cached(url := f"simplecache::{memory}/x.tar", tmp_path)
    for pipe in (files, files.check_hash({url: hashlib.sha256(tar).hexdigest()})):
        contents(files)
        next(tmp_path.iterdir()).write_bytes(b"?" * len(tar))
        with pytest.raises((RuntimeError, tarfile.ReadError)):
            list(pipe.load_from_tar())
        assert contents(pipe.load_from_tar()) == [b"1"]


@pytest.mark.parametrize("chain", ["simplecache::zip://a::{}", "zip://a::simplecache::{}"])
def test_chained_urls_are_cached_apart(memory, tmp_path, chain):
    for n in (b"1", b"2"):
        fsspec.filesystem("memory").pipe(url := f"{memory}/{n.decode()}.zip", zip_of({"a": n}))
        assert contents(cached(chain.format(url), tmp_path)) == [n]
    for copy in tmp_path.iterdir():
        copy.write_bytes(b"")
    assert contents(cached(chain.format(url), tmp_path)) == [b"2"]


def test_abandoned_downloads_are_cleared_and_live_ones_kept(memory, tmp_path):
    for name in ("dead", "live"):
        (tmp_path / f".partial-{name}/files").mkdir(parents=True)
    with FileLock(tmp_path / ".partial-live/lock"):
        contents(cached(f"simplecache::{memory}/a.txt", tmp_path))
    assert [path.name for path in tmp_path.glob(".*")] == [".partial-live"]


@pytest.fixture
def s3(monkeypatch):
    """The storage options of a bucket `data` on a loopback server, with four shards in it."""
    from moto.server import ThreadedMotoServer

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    options = {
        "key": "testing",
        "secret": "testing",
        "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "client_kwargs": {"region_name": "eu-west-1"},
    }
    filesystem = fsspec.filesystem("s3", **options)
    filesystem.mkdir("data")
    for n in range(4):
        filesystem.pipe(f"data/train/{n}.tar", tar_of({"a.cls": b"%d" % n}))
    yield options
    filesystem.rm("data", recursive=True)
    server.stop()


def test_one_column_on_s3_fetches_little_else(s3, monkeypatch):
    import s3fs

    data, column = wide_table()
    fsspec.filesystem("s3", **s3).pipe("data/wide.parquet", data)
    sent, fetch_range = [], s3fs.S3File._fetch_range

    def counted(file, start, end):
        sent.append(len(part := fetch_range(file, start, end)))
        return part

    monkeypatch.setattr(s3fs.S3File, "_fetch_range", counted)
    files = FileOpener(["s3://data/wide.parquet"], "b", storage_options=s3)
    assert [row["d"] for row in files.parse_parquet(columns=["d"])] == column
    assert 0 < sum(sent) < len(data) / 5
    assert [content for _, content in files.read_from_stream()] == [data]


def test_s3_and_its_cache_under_workers(s3, tmp_path):
    def labels(files):
        samples = files.load_from_tar().webdataset().decode()
        return sorted(s[".cls"] for s in DataLoader(samples, batch_size=None, num_workers=2))

    shards = FSSpecFileLister("s3://data/train", "*.tar", **s3)
    assert list(shards) == [f"s3://data/train/{n}.tar" for n in range(4)]
    assert labels(shards.open_files_by_fsspec("rb", **s3)) == [0, 1, 2, 3]

    options = {"s3": s3, "simplecache": {"cache_storage": str(tmp_path)}}
    urls = list(FileLister("simplecache::s3://data/train", storage_options=options))
    # Both workers want each shard at the same time.
    twice = FileOpener(sorted(urls * 2), "b", storage_options=options)
    assert labels(twice) == [0, 0, 1, 1, 2, 2, 3, 3]
    assert len(os.listdir(tmp_path)) == 4
    fsspec.filesystem("s3", **s3).rm("data/train", recursive=True)
    assert labels(twice) == [0, 0, 1, 1, 2, 2, 3, 3]
