import bz2
import errno
import gzip
import io
import lzma
import subprocess
import sys
from typing import IO, Any

import pytest

from typedpipes import runtime_validation_enabled
from typedpipes.formats.text import lines as text
from typedpipes.iter import IterableWrapper

TEXT_OPS = ["readlines", "parse_csv", "parse_csv_as_dict", "parse_jsonl"]


def lines(pipe, **options):
    return list(pipe.readlines(return_path=False, **options))


@pytest.mark.usefixtures("any_chunk_size")
@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", []),
        ("a\n\n b \n", ["a", "", " b "]),
        ("a\r\nb\nc", ["a", "b", "c"]),
        ("a\rb\r", ["a", "b"]),
        ("a\rb\nc\n", ["a\rb", "c"]),
        ("a\x0cb\u2028c\x85d\n", ["a\x0cb\u2028c\x85d"]),
    ],
)
def test_line_ends(file, content, expected):
    assert lines(file(content), decode=True) == expected
    assert lines(file(content)) == [line.encode() for line in expected]
    assert "".join(lines(file(content), decode=True, strip_newline=False)) == content


@pytest.mark.usefixtures("any_chunk_size")
def test_skips_lines_in_each_file():
    files = IterableWrapper([("a", io.StringIO("1\n2\n3\n4")), ("b", io.StringIO("5\n"))])
    assert list(files.readlines(skip_lines=2)) == [("a", "3"), ("a", "4")]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_encodings(file, encoding):
    given = {} if encoding == "utf-8-sig" else {"encoding": encoding}
    assert lines(file("café\nb\n".encode(encoding)), decode=True, **given) == ["café", "b"]


@pytest.mark.parametrize("mode", ["r", "b"])
@pytest.mark.parametrize("op", TEXT_OPS)
def test_a_bad_byte_names_its_line_and_spares_the_others(tmp_path, op, mode):
    path = tmp_path / "latin.txt"
    path.write_bytes(b'"a"\n' * 9000 + b'"caf\xe9"\n"b"\n')
    parse = getattr(IterableWrapper([str(path)]).open_files(mode), op)
    options = {"decode": True} if op == "readlines" else {}
    with pytest.raises(UnicodeDecodeError, match=r"(?s)0xe9.*encoding=.*latin.txt, line 9001"):
        list(parse(**options))
    everything = list(parse(encoding="latin-1", **options))
    assert "café" in str(everything.pop(-2))
    assert list(parse(on_error="skip", **options)) == everything


def test_other_error_handlers(file):
    assert lines(file(b"caf\xe9"), decode=True, errors="replace") == ["caf\ufffd"]
    assert lines(file(b"caf\xe9"), decode=True, errors="surrogateescape") == ["caf\udce9"]


def test_a_partly_read_text_stream_goes_on_from_where_it_is():
    stream = io.TextIOWrapper(io.BytesIO(b"title\na,b\n"), "utf-8")
    stream.readline()
    assert list(IterableWrapper([("f", stream)]).parse_csv()) == [["a", "b"]]


def test_a_line_past_the_limit_is_refused(file, monkeypatch):
    monkeypatch.setattr(text, "MAX_LINE", 100)
    with pytest.raises(ValueError, match="limit of 100 bytes"):
        lines(file("x" * 100_000))


@pytest.mark.parametrize("op", TEXT_OPS)
def test_reads_lazily_and_closes_on_break(op):
    stream = io.BufferedReader(io.BytesIO(b"1\n" * 1_000_000))
    elements = iter(getattr(IterableWrapper([("f", stream)]), op)())
    next(elements)
    assert stream.tell() < 100_000
    del elements
    assert stream.closed


@pytest.mark.parametrize("op", [*TEXT_OPS, "parse_json_files", "parse_parquet"])
def test_paths_alone_are_an_error_even_when_skipping(op):
    with pytest.raises(TypeError, match="open_files"):
        list(getattr(IterableWrapper(["a.csv"]), op)(on_error="skip"))


@pytest.mark.parametrize("op", TEXT_OPS)
@pytest.mark.parametrize(
    "options", [{"skip_lines": -1}, {"encoding": "no"}, {"errors": "no"}, {"on_error": "no"}]
)
def test_arguments_are_checked_at_the_call(file, op, options):
    with pytest.raises((ValueError, LookupError), match=r"skip_lines|no"):
        getattr(file(""), op)(**options)


@pytest.mark.parametrize("op", TEXT_OPS)
def test_a_debug_run_names_the_line_for_later_stages(file, op):
    pipe = getattr(file('"a"\n"b"\n"c"\n'), op)().shuffle().map(lambda x: 1 / ("c" not in str(x)))
    with runtime_validation_enabled(), pytest.raises(ZeroDivisionError, match="data, line 3"):
        list(pipe)


def test_element_types():
    def files(stream):
        return IterableWrapper([]).reinforce_type(tuple[str, stream])

    assert files(IO[str]).readlines().element_type == tuple[str, str]
    assert files(IO[bytes]).readlines(return_path=False).element_type is bytes
    assert files(IO[bytes]).readlines(decode=True).element_type == tuple[str, str]
    assert IterableWrapper([]).readlines().element_type == tuple[str, Any]
    assert files(IO[str]).parse_csv(as_tuple=True).element_type == tuple[str, ...]
    assert files(IO[str]).parse_csv_as_dict().element_type == dict[str, str]
    assert files(IO[str]).parse_jsonl(into=int, return_path=True).element_type == tuple[str, int]
    assert files(IO[str]).parse_json_files().element_type == tuple[str, Any]
    assert files(IO[bytes]).parse_parquet().element_type == dict[str, Any]


def test_importing_the_package_loads_no_parser():
    code = "import sys, typedpipes; print(sorted({'msgspec', 'pyarrow'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_utf16_is_not_split_as_bytes(file):
    with pytest.raises(ValueError, match="decode=True"):
        lines(file("a\nb\n".encode("utf-16")), encoding="utf-16")


@pytest.mark.parametrize("mode", ["r", "b"])
@pytest.mark.parametrize("op", [*TEXT_OPS, "parse_json_files"])
@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_compressed_file_names_decompress(tmp_path, op, mode, compress):
    (path := tmp_path / "a.gz").write_bytes(compress(b"1\n"))
    with pytest.raises(ValueError, match=r"decompress\(\)"):
        list(getattr(IterableWrapper([str(path)]).open_files(mode), op)())


def test_text_may_start_as_bzip2_does(file):
    assert lines(file("BZh9\n"), decode=True) == ["BZh9"]


def test_a_file_open_as_text_keeps_its_lines_aligned(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(b"a\rb\r\nc\n")
    files = IterableWrapper([str(path)]).open_files()
    assert lines(files) == ["a\rb", "c"]
    assert lines(files, strip_newline=False) == ["a\rb\n", "c\n"]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_the_encoding_of_open_files_applies(tmp_path, encoding):
    (path := tmp_path / "a.txt").write_text('"café"\n', encoding)
    files = IterableWrapper([str(path)]).open_files(encoding=encoding)
    assert list(files.parse_jsonl()) == list(files.parse_json_files(into=str)) == ["café"]


@pytest.mark.parametrize("op", [*TEXT_OPS, "parse_json_files", "parse_parquet"])
def test_a_fault_of_the_machine_is_never_skipped(op):
    class Starved(io.BytesIO):
        def read(self, size=-1):
            if size:
                raise OSError(errno.EMFILE, "Too many open files")
            return b""

    errors = []
    with pytest.raises(OSError, match="Too many"):
        list(getattr(IterableWrapper([("f", Starved(b"1" * 99))]), op)(on_error=errors.append))
    assert not errors
