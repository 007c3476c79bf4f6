import bz2
import copy
import gzip
import hashlib
import io
import lzma
import random
import zipfile
import zlib
from compression import zstd
from typing import IO

import pytest
from reading.archive_builders import Trickle, in_memory, tar_of, zip_of

from typedpipes.formats.archives import zip as zip_format
from typedpipes.iter import FileOpener, IterableWrapper

FILES = {"a.txt": b"one" * 50, "d/b.txt": b"two", "empty": b""}
TEXT = b"a line of text\n" * 20_000


def unzip(data, stream=io.BytesIO):
    pairs = in_memory("x", data, stream).load_from_zip().read_from_stream()
    return {path.removeprefix("x/"): content for path, content in pairs}


@pytest.mark.parametrize("stream", [io.BytesIO, Trickle])
def test_zip_gives_its_files(stream):
    assert unzip(zip_of({"d/": b"", **FILES, "__MACOSX/d/._b.txt": b"?"}), stream) == FILES


def test_zip_members_outlive_the_file(tmp_path):
    (tmp_path / "x.zip").write_bytes(zip_of(FILES))
    members = list(FileOpener([tmp_path / "x.zip"], "b").load_from_zip())
    assert [stream.read() for _, stream in members] == list(FILES.values())


def test_zip64(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 10)
        data = zip_of(FILES)
    assert b"PK\6\6" in data
    assert unzip(data) == FILES


def test_large_zip_members_are_spooled_and_absurd_ones_refused(monkeypatch):
    monkeypatch.setattr(zip_format, "MEMORY_LIMIT", 10)
    assert unzip(zip_of(FILES)) == FILES
    monkeypatch.setattr(zip_format, "MAX_SIZE", 100)
    with pytest.raises(zipfile.BadZipFile, match=r"x/a\.txt claims 150 bytes"):
        unzip(zip_of(FILES))


def test_a_damaged_zip_gives_an_error_or_the_right_files():
    whole = zip_of(FILES)
    for at in range(len(whole)):
        data = bytearray(whole)
        data[at] ^= 0x40
        try:
            found = unzip(bytes(data))
        except zipfile.BadZipFile, NotImplementedError, ValueError, EOFError, zlib.error:
            continue
        assert found == FILES, at


@pytest.mark.parametrize("stream", [io.BytesIO, Trickle])
@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_decompress_reads_every_frame(compress, stream):
    ((path, file),) = in_memory("a.z", compress(TEXT) + compress(b"end"), stream).decompress()
    assert (path, file.readline()) == ("a.z", b"a line of text\n")
    assert copy.copy(file).read() == file.read() == TEXT[15:] + b"end"
    assert file.seek(-3, io.SEEK_END) == len(TEXT)
    assert file.read() == b"end"


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_damaged_second_frame_is_not_taken_for_the_end(compress):
    ((_, file),) = in_memory("a.z", compress(b"one") + b"?" + compress(b"two")[1:]).decompress()
    for _ in range(2):
        with pytest.raises((OSError, lzma.LZMAError)) as caught:
            file.read()
        assert caught.value.__notes__ == ["while reading a.z"]


def test_decompress_leads_into_the_other_readers():
    tar = in_memory("x.tar.gz", tar_of(FILES, "w:gz")).decompress().load_from_tar()
    zipped = in_memory("x.zip", zip_of(FILES)).decompress().load_from_zip()
    assert len(list(tar)) == len(list(zipped)) == 3
    document = in_memory("a.json.gz", gzip.compress(b"[1]")).decompress("GZIP").routed_decode()
    assert list(document) == [("a.json.gz", [1])]


def test_decompress_refuses_what_it_cannot_read():
    with pytest.raises(ValueError, match=r"a\.gz is not compressed"):
        list(in_memory("a.gz", b"<html>").decompress().read_from_stream())
    with pytest.raises(EOFError):
        list(in_memory("a.bz2", b"").decompress("bz2").read_from_stream())
    with pytest.raises(ValueError, match="`file_type`"):
        in_memory("a", b"").decompress("rar")


@pytest.mark.parametrize("stream", [io.BytesIO, Trickle, bytes])
def test_check_hash_passes_the_data_on(stream):
    data = random.Random(0).randbytes(200_000)
    hashes = {"a": hashlib.sha256(data).hexdigest().upper()}
    ((_, checked),) = in_memory("a", data, stream).check_hash(hashes)
    assert (checked if stream is bytes else checked.read()) == data


def test_check_hash_on_files(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"hello")
    files = FileOpener([path], "b")
    checked = files.check_hash({path: hashlib.md5(b"hello").hexdigest()}, "md5")
    assert checked.element_type == tuple[str, IO[bytes]]
    assert list(checked.read_from_stream()) == [(str(path), b"hello")]
    with pytest.raises(RuntimeError, match="does not match"):
        list(files.check_hash({path: "00"}))
    with pytest.raises(RuntimeError, match=r"no hash for .*, only for paths like a"):
        list(files.check_hash({"a": "00"}))
    with pytest.raises(ValueError, match="`hash_type`"):
        IterableWrapper([]).check_hash({}, "crc")


def test_skipping_a_bad_zip_member_keeps_the_rest():
    data, errors = zip_of(FILES, zipfile.ZIP_STORED).replace(b"oneone", b"oneonE", 1), []
    members = in_memory("x", data).load_from_zip(on_error=errors.append)
    assert [path for path, _ in members] == ["x/d/b.txt", "x/empty"]
    assert ["x/a.txt" in error.__notes__[-1] for error in errors] == [True]


def test_zstd_with_a_long_window():
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 28})
    data = packer.compress(TEXT) + packer.flush()
    data = data[:5] + bytes([(31 - 10) << 3]) + data[6:]  # As `zstd --long=31` writes to a pipe.
    assert list(in_memory("x", data).decompress().read_from_stream()) == [("x", TEXT)]


def test_a_link_in_a_zip_has_its_targets_content():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a.txt", "one")
        for name, target in {"d/b": "../a.txt", "c": "d/b", "out": "/a.txt", "me": "me"}.items():
            link = zipfile.ZipInfo(name)
            link.external_attr = 0o120777 << 16
            archive.writestr(link, target)
    with pytest.warns(UserWarning, match="Left out x/(out|me)"):
        assert unzip(file.getvalue()) == dict.fromkeys(["a.txt", "d/b", "c"], b"one")


@pytest.mark.parametrize("size", [0, 65_535, 65_536, 65_537, 131_072, 1_000_000])
@pytest.mark.parametrize("make", [bytes, random.Random(0).randbytes])
def test_joined_gzip_files_of_any_size(make, size):
    data = make(size)
    joined = in_memory("x", gzip.compress(data) * 2 + bytes(9))
    assert list(joined.decompress().read_from_stream()) == [("x", data * 2)]
