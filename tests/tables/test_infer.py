import gzip
import io
import json
import subprocess
import sys
import tarfile
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from typedpipes.inferring.files import infer
from typedpipes.iter import IterableWrapper

KEYS = ["a b", "class", "", "__x", "int", "ﬁ", '"""\n', "it's\\", "\ud800", "Row", "1"]


def defined(source):
    namespace = {}
    exec(source, namespace)
    return namespace.get("Row") or namespace["Sample"]


def opened(path):
    return IterableWrapper([str(path)]).open_files("b")


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def saved(save):
    save(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    folder = tmp_path_factory.mktemp("infer")
    records = [
        {"id": 1, "tags": [], "meta": dict.fromkeys(KEYS, 1), "x": None, "n": {"int": 1}},
        {"id": "b", "tags": ["a"], "x": 1.5, "by_name": {f"k{i}": {"v": i} for i in range(500)}},
    ]
    write_jsonl(folder / "a.jsonl", records)
    (folder / "a.csv.gz").write_bytes(
        gzip.compress(
            b"Report\n\nid;Unit Price;zip;day;ok;unclear;none\n"
            b"1;2,5;01234;2024-01-02;true;01/02/2024;\n2;;98765;2024-01-03;False;02/02/2024;\n"
        )
    )
    columns = {"date": [date.min], "at": [datetime.max], "sum": [Decimal(1)], "raw": [b""]}
    pq.write_table(pa.table(columns | {"box": [{"xy": [1.0, None]}]}), folder / "a.parquet")
    with tarfile.open(folder / "a.tar", "w") as tar:
        for n in (2, 3):
            members = {
                "png": saved(lambda f, n=n: Image.new("RGB", (8, n)).save(f, "PNG")),
                "seg.npy": saved(lambda f, n=n: np.save(f, np.zeros((n, 5 - n), np.int16))),
                "pt": saved(lambda f: torch.save({"w": torch.zeros(2), "t": (1, "a")}, f)),
                "json.gz": gzip.compress(b'{"k": [1]}'),
                "cls": b"7",
                "txt" if n == 2 else "bin": b"hi",
            }
            for extension, data in members.items():
                info = tarfile.TarInfo(f"{n}.{extension}")
                info.size = len(data)
                tar.addfile(info, io.BytesIO(data))
    return {path.name.split(".")[1]: str(path) for path in folder.iterdir()}


def test_json_lines(paths):
    source = infer([paths["jsonl"]])
    for line in ("id: int | str", "tags: list[str]", "x: float | None", "NotRequired[dict[str, R"):
        assert line in source
    records = opened(paths["jsonl"])
    assert list(records.parse_jsonl(into=defined(source))) == list(records.parse_jsonl())


def test_csv(paths):
    row = defined(infer([paths["csv"]]))
    assert row.__annotations__ == {
        "id": int,
        "Unit Price": float | None,
        "zip": str,
        "day": date,
        "ok": bool,
        "unclear": str,
        "none": str | None,
    }
    rows = opened(paths["csv"]).decompress().parse_csv_as_dict(into=row)
    assert [each["Unit Price"] for each in rows] == [2.5, None]


def test_parquet(paths):
    source = infer([paths["parquet"]])
    assert "xy: list[float | None]" in source
    rows = opened(paths["parquet"])
    assert list(rows.parse_parquet(into=defined(source))) == list(rows.parse_parquet())


def test_tar(paths):
    source = infer([paths["tar"]])
    assert 'Annotated[torch.Tensor, Shape("3 h 8"), torch.uint8]' in source
    assert 'Annotated[NDArray[np.int16], Shape("h w")]' in source
    assert '"txt": NotRequired[str]' in source
    samples = opened(paths["tar"]).load_from_tar().webdataset().decode(into=defined(source))
    assert [sample["json.gz"] for sample in samples] == [{"k": [1]}] * 2


def test_the_source_passes_strict_mypy(paths, tmp_path):
    # The libraries' own types are checked elsewhere, and following them would take a minute.
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nstrict = True\n[mypy-torch.*,typedpipes.*]\n"
        "follow_imports = skip\nignore_missing_imports = True\n"
    )
    for kind, path in paths.items():
        (tmp_path / f"from_{kind}.py").write_text(infer([path]), "utf-8")
    command = [sys.executable, "-m", "mypy", "."]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "no issues found in 4 source files" in result.stdout


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=2),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from([*KEYS, "a", "A", "list"]), inner, max_size=3)
    ),
    max_leaves=8,
)


@settings(max_examples=60)
@given(st.lists(VALUES, min_size=1, max_size=4))
def test_the_type_accepts_its_records_unchanged(tmp_path_factory, records):
    path = write_jsonl(tmp_path_factory.getbasetemp() / "any.jsonl", records)
    assert list(opened(path).parse_jsonl(into=defined(infer([path])))) == records


def test_deep_records(tmp_path):
    record = json.loads('{"a": [' * 100 + "]}" * 100)
    path = write_jsonl(tmp_path / "a.jsonl", [record])
    assert list(opened(path).parse_jsonl(into=defined(infer([path])))) == [record]


def test_counts_records_up_to_the_limit(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"x": 1}, {"x": "a"}])
    assert infer([path, path]).startswith("# Inferred from 4 records.")
    assert "from 1 record, the limit" in infer([path], limit=1)
    assert defined(infer([path], limit=1)).__annotations__ == {"x": int}


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "one or more files"),
        ({"a.txt": ""}, "format of a.txt"),
        ({"a.csv": "", "a.jsonl": ""}, "mix CSV and JSON Lines"),
        ({"a.csv": ""}, "no records"),
        ({"a.jsonl": "1\n{\n"}, "a.jsonl, line 2"),
    ],
)
def test_errors(tmp_path, monkeypatch, files, message):
    monkeypatch.chdir(tmp_path)
    for name, content in files.items():
        Path(name).write_text(content)
    with pytest.raises(ValueError, match=message):
        infer(list(files))


def test_members_with_like_names(tmp_path):
    members = {"a.TXT": b"x", "a.key": b"k", "b.txt": b"y", "__MACOSX/b.png": b""}
    with tarfile.open(path := tmp_path / "a.tar", "w") as tar:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    samples = opened(path).load_from_tar().webdataset().decode(into=defined(infer([str(path)])))
    assert [(each["txt"], each.get("key")) for each in samples] == [("x", b"k"), ("y", None)]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (",a\n0,5\n", {"a": 5}),
        ("a;b\n1.234;2,5\n", {"a": "1.234", "b": 2.5}),
        ("a;b\n1.500;x\n", {"a": "1.500", "b": "x"}),
        ('a,b\n"2,5",x\n', {"a": 2.5, "b": "x"}),
    ],
    ids=["an unnamed index", "an ambiguous point", "a point and semicolons", "a quoted comma"],
)
def test_csv_exports(tmp_path, content, expected):
    (path := tmp_path / "a.csv").write_text(content)
    assert list(opened(path).parse_csv_as_dict(into=defined(infer([str(path)])))) == [expected]
