import copy
import errno
import gc
import gzip
import io
import os
import pickle
import threading
from collections import namedtuple
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from reading.archive_builders import Trickle, tar_of
from torch.utils.data import DataLoader

from typedpipes import runtime_validation_enabled
from typedpipes.formats.io.chunks import stream_of
from typedpipes.formats.io.faults import is_machine_fault
from typedpipes.formats.io.lazy_streams import LazyStream
from typedpipes.formats.io.streams import holds_stream, with_own_streams
from typedpipes.iter import FileLister, FileOpener, IterableWrapper, ShardExpander, StreamWrapper


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("d/b.txt", "d/a.txt", "d/c.csv", "d/._a.txt", "d/a/z.txt", "d/__MACOSX/y.txt"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{name}\nline two\n")


@pytest.fixture
def open_files():
    """A function that lists what is open in this folder, with no help from the cycle collector."""
    gc.disable()
    yield lambda: [f.path for f in psutil.Process().open_files() if os.getcwd() in f.path]
    gc.enable()


def test_listing():
    assert list(FileLister("d")) == ["d/a.txt", "d/b.txt", "d/c.csv"]
    assert list(FileLister(Path("d"), "*.txt", recursive=True)) == [
        "d/a.txt",
        "d/b.txt",
        "d/a/z.txt",
    ]
    assert list(FileLister(["d/a", "d/c.csv"], ["z*", "*.csv"])) == ["d/a/z.txt", "d/c.csv"]
    assert list(IterableWrapper(["d/a"]).list_files(abspath=True)) == [os.path.abspath("d/a/z.txt")]
    assert len(FileLister("d", length=3).open_files()) == 3


def test_a_mask_that_matches_nothing_says_what_is_there():
    with pytest.raises(FileNotFoundError, match=r"\*\.tar.*d holds a.txt, b.txt, c.csv, a/z.txt"):
        list(FileLister("d", "*.tar"))


@pytest.mark.parametrize(
    ("build", "error", "text"),
    [
        (lambda: FileLister("nowhere"), FileNotFoundError, "nowhere"),
        (lambda: FileLister("d", [3]), TypeError, "`masks`"),
        (lambda: FileOpener(["a"], "w"), ValueError, "`mode`"),
        (lambda: FileOpener(["a"], "b", "utf-8"), ValueError, "`encoding`"),
        (lambda: FileOpener(["a"], encoding="klingon"), LookupError, "klingon"),
        (lambda: FileOpener("a.txt"), TypeError, r"\['a.txt'\]"),
        (lambda: FileOpener(["a"]).read_from_stream(0), ValueError, "`chunk`"),
        (lambda: list(FileOpener(["nowhere"])), FileNotFoundError, "nowhere"),
        (lambda: list(FileOpener(["d"])), IsADirectoryError, "d"),
        (lambda: list(FileOpener([3])), TypeError, "path or URL"),
        (lambda: list(ShardExpander(["{3..1}"])), ValueError, "backwards"),
        (lambda: list(ShardExpander(["{01..100}"])), ValueError, "same width"),
        (lambda: next(iter(ShardExpander(["{0..9999}{0..9999}"]))), ValueError, "limit"),
    ],
)
def test_bad_arguments(build, error, text):
    with pytest.raises(error, match=text):
        build()


def test_shard_expand():
    patterns = ["a{0..1}{09..10}", "{7..7}", "plain{x}"]
    assert list(ShardExpander(patterns)) == ["a009", "a010", "a109", "a110", "7", "plain{x}"]


@pytest.mark.parametrize(("mode", "kind"), [("b", bytes), ("r", str)])
def test_types_hold_in_a_debug_run(mode, kind):
    files = FileLister("d").open_files(mode)
    assert files.element_type == tuple[str, IO[kind]]
    assert files.read_from_stream().element_type == tuple[str, kind]
    with runtime_validation_enabled():
        contents = files.validate(files.element_type).read_from_stream()
        assert {type(content) for _, content in contents} == {kind}


def test_shuffling_holds_no_file_open(open_files):
    pairs = list(FileOpener(["d/a.txt"] * 1500).shuffle())
    assert not open_files()
    assert {stream.read() for _, stream in pairs} == {"d/a.txt\nline two\n"}
    assert not open_files()


def test_break_leaves_nothing_open(open_files):
    Path("x.tar").write_bytes(tar_of({f"{n}.txt": bytes(9000) for n in range(99)}))
    for pipe in (
        FileOpener(["x.tar"] * 3, "b").load_from_tar().webdataset().decode(),
        FileOpener(["x.tar"] * 3).read_from_stream(5),
    ):
        for _ in pipe:
            assert open_files()
            break
        assert not open_files()
    assert list(islice(FileLister("d").open_files().map(lambda pair: pair[1].read(1)), 2))
    assert not open_files()


def test_text_is_strict_utf8_unless_told():
    Path("bom").write_bytes("é\r\n".encode("utf-8-sig"))
    Path("latin").write_bytes(b"ok\n" * 5000 + "café\n".encode("latin-1"))
    assert list(FileOpener(["bom"]).read_from_stream()) == [("bom", "é\n")]
    for read in (list, lambda stream: stream.read()):
        with pytest.raises(UnicodeDecodeError, match=r"latin, line 5001.*encoding="):
            read(next(iter(FileOpener(["latin"])))[1])
    ((_, text),) = FileOpener(["latin"], encoding="latin-1").read_from_stream()
    assert text.endswith("café\n")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe():
    os.mkfifo("fifo")
    threading.Thread(target=Path("fifo").write_bytes, args=[tar_of({"a": b"1"})]).start()
    assert list(FileOpener(["fifo"], "b").load_from_tar().read_from_stream()) == [("fifo/a", b"1")]


@pytest.mark.parametrize("mode", ["b", "r"])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_from_the_same_place(mode, clone):
    ((_, stream),) = FileOpener(["d/a.txt"], mode)
    next(stream)
    assert clone(stream).read() == stream.read() in ("line two\n", b"line two\n")


def test_both_branches_of_a_fork_get_the_bytes():
    left, right = FileLister("d").open_files("b").fork(2)
    pairs = list(left.read_from_stream().zip(right.read_from_stream()))
    assert [one for one, other in pairs if one == other and one[1]] == [one for one, _ in pairs]


steps = st.tuples(st.just("read"), st.integers(-1, 90_000)) | st.tuples(
    st.just("seek"), st.integers(0, 200_000)
)


@given(st.lists(steps | st.just(("seek", -7, io.SEEK_END)) | st.just(("readline",))), st.booleans())
def test_a_lazy_stream_acts_like_its_bytes(steps, source_seeks):
    data = bytes(range(251)) * 600
    lazy = LazyStream(lambda: io.BytesIO(data) if source_seeks else stream_of([data]), "lazy")
    model = io.BytesIO(data)
    for method, *arguments in steps:
        assert getattr(lazy, method)(*arguments) == getattr(model, method)(*arguments)
        assert lazy.tell() == model.tell()


def test_with_own_streams():
    Pair = namedtuple("Pair", "path files")
    with open("d/a.txt", "rb") as binary, open("d/a.txt") as text:
        streams = [binary, text, io.StringIO("x"), StreamWrapper(io.BytesIO(b"y"))]
        element = Pair("p", {"all": streams})
        twin = with_own_streams(element)
        assert type(twin) is Pair
        assert [each.read() for each in twin.files["all"]] == [each.read() for each in streams]
    with pytest.raises(TypeError, match="read_from_stream"):
        with_own_streams([Trickle(b"")])


def test_an_element_without_streams_is_left_alone():
    element = {"a": [1, (2, b"3")]}
    element["a"].append(element)
    assert not holds_stream(element)
    assert with_own_streams(element) is element


def test_stream_wrapper_feeds_the_readers_and_closes_its_file():
    file = io.BytesIO(tar_of({"a": b"1"}))
    members = IterableWrapper([("x", StreamWrapper(file))]).load_from_tar().read_from_stream()
    with runtime_validation_enabled():
        assert list(members) == [("x/a", b"1")]
    assert file.closed


def test_streams_in_memory_serve_every_epoch_and_empty_files_are_kept():
    contents = IterableWrapper([("a", io.BytesIO(b"1")), ("b", io.BytesIO())]).read_from_stream()
    assert list(contents) == list(contents) == [("a", b"1"), ("b", b"")]


def test_linked_folders_are_listed_once():
    Path("e/real").mkdir(parents=True)
    Path("e/real/r.txt").touch()
    for name, target in {"a": "../d/a", "b": "../d/a", "inner": "real", "up": ".."}.items():
        Path("e", name).symlink_to(target)
    assert list(FileLister("e", recursive=True)) == ["e/a/z.txt", "e/real/r.txt"]


def test_a_root_may_be_a_glob():
    assert list(FileLister("d/*.txt")) == ["d/a.txt", "d/b.txt"]
    assert list(FileLister("d/**/*.txt")) == ["d/a.txt", "d/a/z.txt", "d/b.txt"]
    assert sorted(FileLister("d/**")) == sorted(FileLister("d", recursive=True))
    Path("d/[a].txt").touch()
    assert list(FileLister("d/[a].txt")) == ["d/[a].txt"]
    with pytest.raises(FileNotFoundError, match=r"d/\*\.gz"):
        list(FileLister("d/*.gz"))


def test_compressed_text_names_decompress():
    Path("a.gz").write_bytes(gzip.compress(b"text"))
    with pytest.raises(UnicodeDecodeError, match=r"a\.gz is gzip data.*decompress\(\)"):
        list(FileOpener(["a.gz"]).read_from_stream())


@pytest.mark.parametrize("mode", ["b", "r"])
def test_fileno_stays_valid_until_the_stream_closes(mode, open_files):
    ((_, stream),) = FileOpener(["d/a.txt"], mode)
    descriptor = stream.fileno()
    assert len(stream.read()) == os.fstat(descriptor).st_size
    stream.close()
    assert not open_files()


def wrapped_array(n):
    wrapper = StreamWrapper(np.full(2, n))
    wrapper.label = n
    return wrapper


def test_a_wrapped_array_crosses_workers_and_forks():
    pipe = IterableWrapper(range(4)).map(wrapped_array)
    loaded = list(DataLoader(pipe, batch_size=None, num_workers=1, collate_fn=copy.deepcopy))
    for wrappers in (loaded, *map(list, pipe.fork(2))):
        assert [(w.label, w.tolist()) for w in wrappers] == [(n, [n, n]) for n in range(4)]


def test_a_machine_fault_is_found_behind_a_librarys_error():
    try:
        try:
            raise OSError(errno.EMFILE, "")
        except OSError:
            raise ValueError("not an image") from None
    except ValueError as error:
        assert is_machine_fault(error)
    with pytest.raises(RuntimeError) as caught:
        torch.empty(1 << 60, dtype=torch.uint8)
    assert is_machine_fault(caught.value)
    assert not is_machine_fault(ValueError("bad row: 'Too many open files'"))
