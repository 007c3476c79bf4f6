import bz2
import gzip
import io
import lzma
import pickle
import random
import shutil
import subprocess
import tarfile
import tracemalloc
import zlib
from compression import zstd

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading.archive_builders import Trickle, in_memory, tar_of

from typedpipes.formats.io.spooling import MEMORY_LIMIT
from typedpipes.iter import FileOpener, IterableWrapper

COMPRESSORS = [bytes, gzip.compress, bz2.compress, lzma.compress, zstd.compress]
FILES = {"a.txt": b"one", "d/b.bin": bytes(range(256)) * 5, "empty": b"", "c.txt": b"three"}


def read(data, stream=io.BytesIO):
    pairs = in_memory("x.tar", data, stream).load_from_tar().read_from_stream()
    return [(path.removeprefix("x.tar/"), content) for path, content in pairs]


def with_field(archive, start, value, signed=False):
    """Change a field of the first header, and set its checksum to match."""
    header = bytearray(archive[:512])
    header[start : start + len(value)] = value
    header[148:156] = b" " * 8
    total = sum(byte - 256 if signed and byte > 127 else byte for byte in header)
    header[148:156] = b"%06o\0 " % total
    return bytes(header) + archive[512:]


parts = st.text("abé日 \udce9", min_size=1, max_size=45)
members = st.lists(
    st.tuples(
        st.lists(parts, min_size=1, max_size=4).map("/".join),
        st.sampled_from([0, 1, 511, 512, 513, 1024]).map(random.Random(0).randbytes)
        | st.just({"type": tarfile.DIRTYPE})
        | st.just({"type": tarfile.FIFOTYPE}),
    ),
    max_size=5,
)


@given(members, st.sampled_from([tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]))
@settings(max_examples=150)
def test_agrees_with_tarfile(members, format):
    try:
        data = tar_of(members, format=format)
    except ValueError:  # The name is too long for ustar.
        data = tar_of(members)
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        expected = [(m.name, tar.extractfile(m).read()) for m in tar if m.isfile()]
    assert read(data) == expected


@pytest.mark.parametrize("stream", [io.BytesIO, Trickle])
@pytest.mark.parametrize("compress", COMPRESSORS)
def test_compressed_and_joined_archives(compress, stream):
    data = compress(tar_of(FILES)) + compress(tar_of({"z": b"last"}))
    assert read(data, stream) == [*FILES.items(), ("z", b"last")]


def test_a_name_that_looks_like_a_codec():
    assert read(tar_of({"BZh91AY": b"x"})) == [("BZh91AY", b"x")]


def test_base_256_size_signed_checksum_and_pax_size():
    data = tar_of({"é": b"abc"})
    assert read(with_field(data, 124, b"\x80" + (3).to_bytes(11))) == [("é", b"abc")]
    assert read(with_field(data, 0, b"", signed=True)) == [("é", b"abc")]
    info = tarfile.TarInfo("a")
    info.pax_headers = {"size": "3"}
    assert read(info.tobuf(tarfile.PAX_FORMAT) + b"abc" + bytes(509 + 1024)) == [("a", b"abc")]


def test_a_global_pax_header_is_not_a_member():
    comment = tarfile.TarInfo.create_pax_global_header({"comment": "made by git"})
    assert read(comment + tar_of(FILES)) == list(FILES.items())


@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_every_cut_is_an_error(format):
    data = tar_of({**FILES, "n" * 150: b"long"}, format=format)
    end = -(-len(data.rstrip(b"\0")) // 512) * 512 + 512
    for cut in [*range(0, end, 512), *range(1, end, 97)]:
        with pytest.raises(tarfile.ReadError, match=rf"x\.tar at offset {cut}: it is cut short"):
            read(data[:cut])


@pytest.mark.parametrize("compress", COMPRESSORS[1:])
def test_a_cut_compressed_archive_is_an_error(compress):
    with pytest.raises(EOFError) as caught:
        read(compress(tar_of(FILES))[:-3])
    assert "x.tar" in caught.value.__notes__[0]


def test_a_damaged_or_blank_header_gives_its_offset():
    data = tar_of({"a": b"1", "empty": b"", "b": b"2"})
    for damage in (b"X", bytes(512)):
        with pytest.raises(tarfile.ReadError, match=r"x\.tar at offset 1024"):
            read(data[:1024] + damage + data[1024 + len(damage) :])


def test_a_zeroed_tail_is_an_error_but_any_blocking_factor_is_not():
    files = {f"{n}.bin": b"x" * 3000 for n in range(100)}
    data = tar_of(files)
    for kept in (0, 3584 * 20, 100_000, len(data) - 25_000):
        with pytest.raises(tarfile.ReadError, match="unfinished download"):
            read(data[:kept].ljust(len(data), b"\0"))
    for record in (512, 126 * 512, 1 << 20):
        bare = data[: 3584 * 100 + 1024]
        assert read(bare + bytes(-len(bare) % record)) == list(files.items())


def test_a_flipped_bit_in_gzip_fails_the_crc():
    data = bytearray(gzip.compress(tar_of({"a": bytes(5000)}), compresslevel=0))
    data[2000] ^= 1
    with pytest.raises(gzip.BadGzipFile, match="CRC"):
        read(bytes(data))


@pytest.mark.parametrize("compress", COMPRESSORS[:4])
def test_fuzzing_gives_an_error_or_every_member(compress):
    rng = random.Random(0)
    whole = compress(tar_of(FILES)[:5632]) * 2
    for _ in range(400):
        data = bytearray(whole)
        at = rng.randrange(len(data))
        data[at : at + rng.choice([1, 1, 5])] = rng.randbytes(rng.choice([1, 1, 0, 5]))
        try:
            found = read(bytes(data))
        except tarfile.ReadError, OSError, EOFError, zlib.error, lzma.LZMAError:
            continue
        assert [name for name, _ in found] == [*FILES, *FILES]
        # Only compression puts a checksum on the content.
        assert compress is bytes or found == [*FILES.items(), *FILES.items()]


def test_fuzzing_behind_a_right_checksum_gives_no_stray_error():
    rng = random.Random(0)
    whole = tar_of({"n" * 150: b"1 2\n3", "b": b"2"}, format=tarfile.PAX_FORMAT)
    refused = 0
    for _ in range(600):
        data = bytearray(with_field(whole, 156, bytes([rng.choice(b"0357xgLKSMV\0")])))
        data[rng.randrange(512, 700)] = rng.choice(b"019 =\n\0\xff")
        value = bytes(rng.choices(b"0017 \0\x80\xff-", k=rng.choice([1, 12])))
        try:
            read(with_field(bytes(data), rng.choice([124, 134, 345, 386, 398, 482, 483]), value))
        except tarfile.ReadError:
            refused += 1
    assert 0 < refused < 600


@pytest.mark.parametrize("kind", [b"0", b"x", b"L"])
def test_an_absurd_size_is_refused(kind):
    data = with_field(tar_of({"a": b"1"}), 124, b"\x80" + (1 << 60).to_bytes(11))
    with pytest.raises(tarfile.ReadError, match="over the limit"):
        read(with_field(data, 156, kind))


def test_names_stay_inside_the_archive_and_macos_files_are_left_out():
    names = ["./a", "/b", "../c", "d/._a.jpg", "._x", "__MACOSX/d/e", "d/.DS_Store", ".hidden"]
    found = read(tar_of(dict.fromkeys(names, b"1")))
    assert [name for name, _ in found] == ["a", "b", "c", ".hidden"]


LINKED = [
    ("early", {"type": tarfile.SYMTYPE, "linkname": "d/soft"}),
    ("d/a", b"first"),
    ("hard", {"type": tarfile.LNKTYPE, "linkname": "./d/a"}),
    ("b", b"second"),
    ("d/soft", {"type": tarfile.SYMTYPE, "linkname": "../b"}),
]


def test_links_have_their_targets_content(tmp_path):
    expected = [b"second", b"first", b"first", b"second", b"second"]
    data = tar_of(LINKED, "w:gz")
    assert [content for _, content in read(data)] == expected
    (tmp_path / "x.tgz").write_bytes(data)
    from_file = FileOpener([tmp_path / "x.tgz"], "b").load_from_tar().read_from_stream()
    assert [content for _, content in from_file] == expected
    with pytest.raises(ValueError, match="--dereference"):
        read(data, Trickle)


@pytest.mark.parametrize("target", ["/a", "../a", "link"])
def test_a_link_to_no_file_is_left_out_with_a_warning(target):
    data = tar_of({"a": b"1", "link": {"type": tarfile.SYMTYPE, "linkname": target}})
    with pytest.warns(UserWarning, match="x.tar/link"):
        assert read(data) == [("a", b"1")]


def has_gnu_tar():
    return shutil.which("tar") and b"GNU" in subprocess.check_output(["tar", "--version"])


@pytest.mark.skipif(not has_gnu_tar(), reason="only GNU tar writes sparse members")
@pytest.mark.parametrize("form", ["gnu", "0.0", "0.1", "1.0"])
def test_sparse_members(tmp_path, form):
    with open(tmp_path / "holes", "wb") as file:
        for part in range(1, 60):
            file.seek(part * 20_000)
            file.write(b"part %d" % part)
        file.truncate(1_500_000)
    (tmp_path / "after").write_bytes(b"end")
    options = ["--format=gnu"] if form == "gnu" else ["--format=pax", f"--sparse-version={form}"]
    command = ["tar", "-cSf", "-", "--hole-detection=raw", *options, "holes", "after"]
    data = subprocess.check_output(command, cwd=tmp_path)
    assert read(data) == [("holes", (tmp_path / "holes").read_bytes()), ("after", b"end")]


def test_a_large_member_is_spooled_and_still_travels():
    size = 4 * MEMORY_LIMIT
    info = tarfile.TarInfo("big")
    info.size = size
    megabyte = zstd.compress(b"x" * (1 << 20))
    data = zstd.compress(info.tobuf()) + megabyte * (size >> 20) + zstd.compress(bytes(1024))
    tracemalloc.start()
    ((_, member),) = in_memory("x.tar", data).load_from_tar()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * MEMORY_LIMIT
    assert member.seek(-2, io.SEEK_END) == size - 2
    assert pickle.loads(pickle.dumps(member)).read() == member.read() == b"xx"


def test_members_of_an_unseekable_archive_can_be_shuffled():
    files = {f"{n}.txt": b"%d" % n for n in range(300)}
    members = in_memory("x", tar_of(files, "w:gz"), Trickle).load_from_tar().shuffle()
    assert {path[2:]: stream.read() for path, stream in members} == files


def test_skipping_goes_on_to_the_next_archive():
    errors = []
    good = tar_of({"a": b"1", "b": b"2"})
    archives = IterableWrapper([("cut", io.BytesIO(good[:1100])), ("good", io.BytesIO(good))])
    paths = [path for path, _ in archives.load_from_tar(on_error=errors.append)]
    assert paths == ["cut/a", "good/a", "good/b"]
    assert len(errors) == 1


@pytest.mark.parametrize(
    ("element", "advice"),
    [(("a", io.StringIO("")), r'open_files\("b"\)'), ("a.tar", "open_files"), (("a", b""), "IO")],
)
def test_the_wrong_input_names_the_fix(element, advice):
    with pytest.raises(TypeError, match=advice):
        list(IterableWrapper([element]).load_from_tar())
