"""How the writers name, limit, publish and replace their files."""

import io
import os
import sys
import tarfile
from pathlib import Path
from typing import TypedDict

import fsspec
import pytest

from typedpipes import ValidationError, runtime_validation_enabled
from typedpipes.iter import FileLister, IterableWrapper
from typedpipes.map import SequenceWrapper

every_format = pytest.mark.parametrize("kind", ["tar", "parquet", "jsonl"])


class Row(TypedDict):
    n: int


def row(n) -> Row:
    return {"n": n}


def rows(count):
    return IterableWrapper(range(count)).map(row)


def write(pipe, kind, folder, **options):
    return getattr(pipe, f"write_{kind}")(f"{folder}/part-%03d.{kind}", **options)


def numbers_in(kind, paths):
    files = IterableWrapper(paths).open_files("b")
    if kind == "tar":
        return [each["n"] for each in files.load_from_tar().webdataset().decode(into=Row)]
    return [each["n"] for each in getattr(files, f"parse_{kind}")(into=Row)]


@every_format
def test_shards_are_numbered_and_full(kind, tmp_path):
    paths = write(rows(5), kind, tmp_path / "new" / "50%d", max_count=2)
    assert paths == [f"{tmp_path}/new/50%d/part-00{n}.{kind}" for n in range(3)]
    assert [numbers_in(kind, [path]) for path in paths] == [[0, 1], [2, 3], [4]]
    assert write(rows(0), kind, tmp_path / "empty") == []
    assert numbers_in(kind, write(SequenceWrapper([7]).map(row), kind, tmp_path)) == [7]


@every_format
def test_max_size_limits_a_shard(kind, tmp_path):
    records = [{"n": n, "text": "x" * size} for n, size in enumerate([4000] * 3 + [20000, 1])]
    paths = write(IterableWrapper(records), kind, tmp_path, max_size=12000)
    assert [numbers_in(kind, [path]) for path in paths] == [[0, 1], [2], [3], [4]]


@every_format
def test_a_bad_element_leaves_only_whole_shards(kind, tmp_path):
    with pytest.raises(ValidationError, match="three"):
        write(IterableWrapper([0, 1, 2, "three"]).map(row), kind, tmp_path, max_count=2)
    assert os.listdir(tmp_path) == [f"part-000.{kind}"]


def test_a_shard_is_out_of_sight_until_it_is_whole(tmp_path):
    seen = []
    watched = rows(4).filter(lambda _: seen.append(len(list(tmp_path.glob("*.tar")))) or True)
    write(watched, "tar", tmp_path, max_count=2)
    assert seen == [0, 0, 1, 1]


def test_nothing_is_overwritten_unasked(tmp_path):
    (tmp_path / "part-007.jsonl").write_text("mine")
    with pytest.raises(FileExistsError, match=r"part-007.*overwrite=True"):
        write(rows(1), "jsonl", tmp_path)
    assert os.listdir(tmp_path) == ["part-007.jsonl"]


def test_overwriting_replaces_the_whole_dataset_or_nothing(tmp_path):
    paths = write(rows(6), "jsonl", tmp_path, max_count=2)
    with pytest.raises(ValidationError):
        write(IterableWrapper([9, "x"]).map(row), "jsonl", tmp_path, max_count=1, overwrite=True)
    assert numbers_in("jsonl", list(FileLister(tmp_path))) == list(range(6))

    others = ["part-1.jsonl", "part-extra.jsonl"]
    for name in others:
        (tmp_path / name).touch()
    in_place = IterableWrapper(paths[::-1]).open_files().parse_jsonl(into=Row)
    paths = write(in_place, "jsonl", tmp_path, max_count=3, overwrite=True)
    assert numbers_in("jsonl", paths) == [4, 5, 2, 3, 0, 1]
    assert sorted(os.listdir(tmp_path)) == ["part-000.jsonl", "part-001.jsonl", *others]


@every_format
def test_workers_write_each_element_once(kind, tmp_path):
    records = rows(300).map(lambda each: {**each, "pid": os.getpid()})
    paths = write(records, kind, tmp_path, max_count=200, num_workers=2)
    assert len(numbers_in(kind, paths[:1])) == 200
    assert sorted(numbers_in(kind, paths)) == list(range(300))
    if kind == "jsonl":
        pids = {each["pid"] for each in IterableWrapper(paths).open_files().parse_jsonl()}
        assert len(pids - {os.getpid()}) == 2


def test_a_debug_run_names_the_source_of_a_bad_element(tmp_path):
    (tmp_path / "in.jsonl").write_text("1")
    records = FileLister(tmp_path).open_files().parse_jsonl().map(lambda n: {"n": n, "f": len})
    with runtime_validation_enabled(), pytest.raises(TypeError, match=r"in\.jsonl, line 1"):
        records.write_parquet(tmp_path / "out" / "rows.parquet")


@every_format
def test_an_fsspec_url(kind, tmp_path):
    folder = f"memory://{tmp_path.name}"
    assert numbers_in(kind, write(rows(3), kind, folder, max_count=2)) == [0, 1, 2]
    with pytest.raises(FileExistsError):
        write(rows(3), kind, folder)
    assert write(rows(1), kind, folder, overwrite=True) == list(FileLister(folder))
    fsspec.filesystem("memory").rm(folder, recursive=True)


@pytest.mark.parametrize("extension", ["gz", "bz2", "xz", "zst"])
def test_the_name_chooses_the_compression(extension, tmp_path):
    paths = rows(3).write_jsonl(tmp_path / f"rows.jsonl.{extension}")
    assert list(IterableWrapper(paths).open_files("b").decompress().parse_jsonl()) == list(rows(3))


def test_equal_data_gives_equal_bytes(tmp_path):
    first, second = (Path(*rows(3).write_tar(tmp_path / f"{name}.tgz")) for name in "ab")
    assert first.read_bytes() == second.read_bytes()


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_only_a_terminal_gets_a_progress_bar(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows(3).write_jsonl("quiet.jsonl")
    assert capsys.readouterr() == ("", "")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    rows(3).write_jsonl("[red]\x07.jsonl")
    assert "3/3" in terminal.getvalue()
    assert "[red]" in terminal.getvalue()
    assert "\x07" not in terminal.getvalue()


def test_a_key_stays_inside_the_archive(tmp_path):
    samples = [{"__key__": key, "txt": ""} for key in ("/a/b", "../../c", "d e\n%s")]
    with tarfile.open(*IterableWrapper(samples).write_tar(tmp_path / "keys.tar")) as archive:
        assert archive.getnames() == ["a/b.txt", "c.txt", "d e\n%s.txt"]


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        *[
            ([{"__key__": key, "txt": ""}], "would not be read back")
            for key in ("", "v1.0", "a\0", "a\\b", "__meta__/a", ".git/a")
        ],
        ([{"__key__": 1, "txt": ""}], "must be a string"),
        ([{"__key__": "a", "txt": ""}] * 2, "would merge them"),
        ([{"../x": ""}], "no slash"),
        ([{"a": "", "a.txt": b""}], "both be the member"),
        ([{}], "needs a member"),
        ([[1, 2]], "Expected a record"),
        ([{"f": print}], "(?s)no form for.*field 'f'"),
    ],
)
def test_a_sample_that_would_not_come_back_is_refused(samples, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        IterableWrapper(samples).write_tar(tmp_path / "%d.tar")
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    ("pattern", "options", "message"),
    [
        ("one.parquet", {"max_count": 5}, "needs a number"),
        ("%d-%d.parquet", {}, "at most one number"),
        ("folder/", {}, "file's name"),
        ("%d.parquet.gz", {}, "compressed inside"),
        ("%d.parquet", {"max_size": 0}, "`max_size` must be >= 1"),
        ("%d.parquet", {"maxcount": 1}, "write_parquet.*maxcount"),
    ],
)
def test_bad_arguments(pattern, options, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        rows(1).write_parquet(f"{tmp_path}/{pattern}", **options)
