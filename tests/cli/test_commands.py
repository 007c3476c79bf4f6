import json
import sys
import textwrap

import pytest
from kit import run_python

from typedpipes.cli.commands import main

PROJECT = """
    import time
    from typing import Annotated, TypedDict
    import numpy as np
    import pydantic
    import torch
    from annotated_types import Le
    from typedpipes import DataLoader2
    from typedpipes.iter import FileLister, IterableWrapper
    from typedpipes.map import SequenceWrapper

    print("noise")

    class Row(TypedDict):
        n: int

    def inverse(row: Row) -> float:
        return 1 / row["n"]

    def slow(n: int) -> int:
        time.sleep(0.01)
        return n

    def rows():
        return FileLister(".", "*.jsonl").open_files("b").parse_jsonl().shuffle().map(inverse)

    def needs(argument): ...

    clean = IterableWrapper(range(20)).map(slow).prefetch().batch(2)
    indexed = SequenceWrapper(range(3)).map(str)
    mistyped = IterableWrapper("ab").map(slow)
    stops = IterableWrapper([1, 0, 2]).filter(lambda n: 1 / n > 0)
    number = 3
    loader = DataLoader2(IterableWrapper(range(20)).map(slow), 8, num_workers=2)
    untyped = IterableWrapper(range(5)).map(lambda n: n + 1).shuffle().batch(2)

    class Share(pydantic.BaseModel):
        value: float = pydantic.Field(le=1)

    def out_of_range(make, hint):
        values = IterableWrapper(range(1000)).map(lambda n: make(2 + n * 1.37**(n % 99)))
        return values.validate(hint)

    floats = out_of_range(float, Annotated[float, Le(1)])
    scalars = out_of_range(np.float32, Annotated[np.float32, Le(1)])
    tensors = out_of_range(lambda x: [torch.tensor([x])], list[Annotated[torch.Tensor, Le(1)]])
    models = IterableWrapper(range(1000)).map(lambda n: Share(value=2 + n / 7))
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    (tmp_path / "project.py").write_text(textwrap.dedent(PROJECT))
    lines = ['{"n": 1}', '{"n": "\\u001b[2J"}', '{"n": 0}', '{"n": "b"}', "{oops", '{"n": 2}']
    (tmp_path / "rows.jsonl").write_text("\n".join(lines))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    sys.path_importer_cache.pop("", None)

    def run(*arguments):
        return main(arguments), *capsys.readouterr()

    yield run
    sys.modules.pop("project", None)


@pytest.mark.parametrize(
    ("target", "count"), [("project:clean", 10), ("project.py:indexed", 3), ("project:loader", 3)]
)
def test_check_of_clean_data(run, target, count):
    assert run("check", target) == (0, f"No problems; {count} elements came through.\n", "noise\n")


def test_check_goes_on_and_groups_by_cause(run):
    status, out, _ = run("check", "project:rows")
    assert status == 1
    assert out.startswith("2 records:\n  ValidationError")
    assert all(f"rows.jsonl, line {line}" in out for line in (2, 3, 4, 5))
    assert out.endswith("4 problems with 3 causes; 2 elements came through.\n")
    assert "\x1b" not in out


def test_check_as_json(run):
    status, out, _ = run("check", "project:rows", "--json")
    report = json.loads(out)
    assert (status, report["ok"], report["finished"], report["elements"]) == (1, False, True, 2)
    assert [problem["count"] for problem in report["problems"]] == [2, 1, 1]
    assert report["problems"][0]["records"][1]["source"].endswith("rows.jsonl, line 4")
    assert json.loads(run("check", "project:clean", "--json", "--limit", "2")[1])["elements"] == 2


@pytest.mark.parametrize("target", ["floats", "scalars", "tensors", "models"])
def test_values_out_of_range_have_one_cause(run, target):
    report = json.loads(run("check", f"project:{target}", "--json")[1])
    assert [problem["count"] for problem in report["problems"]] == [1000]


def test_check_says_what_it_did_not_check(run):
    status, out, _ = run("check", "project:untyped", "--limit", "2")
    text = " ".join(out.split())
    assert status == 0 and text.startswith("Not checked: map(<lambda>), added at project.py:")
    assert "which yields DataChunk[Any] whatever follows the first 2 elements" in text
    assert "becomes Any at map(<lambda>)" in text and ".into(" in text
    assert text.endswith("No problems in what was checked; 2 elements came through.")
    report = json.loads(run("check", "project:untyped", "--json")[1])
    assert [each["yields"] for each in report["unchecked"]] == ["Any", "Any", "DataChunk[Any]"]


def test_observe(run):
    status, out, _ = run("observe", "project:loader")
    assert status == 0 and "*int64" in out and "(4-8,)" in out and "\x1b" not in out
    report = json.loads(run("observe", "project:clean", "--json", "--limit", "2")[1])
    assert (report["complete"], report["stages"][-1]["elements_out"]) == (False, 2)
    status, out, _ = run("observe", "project:stops")
    assert status == 1 and "ZeroDivisionError" in out


def test_infer_from_a_pipe(run):
    status, out, _ = run("infer", "project.py:loader")
    assert status == 0 and out.startswith("# Inferred from 3 elements. Use it as .validate(Batch)")
    assert 'type Batch = Annotated[torch.Tensor, Shape("b"), torch.int64, Ge(0)]' in out
    assert run("infer", "project:stops")[:2] == (1, "")
    assert run("infer", "project:clean", "rows.jsonl")[0] == 2


def test_check_reports_what_stops_the_run(run):
    for target, text in ("mistyped", "wants int"), ("stops", "ZeroDivisionError"):
        status, out, _ = run("check", f"project:{target}")
        assert status == 1
        assert "The run stopped at" in out and text in out


@pytest.mark.parametrize("command", ["check", "observe", "profile"])
@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("project", "module:name"),
        ("absent:pipe", "Cannot import absent"),
        ("absent.py:pipe", "no file absent.py"),
        ("project:absent", "its pipes are clean, indexed"),
        ("project:number", "must be a pipe"),
        ("project:needs", "must take no arguments"),
    ],
)
def test_a_wrong_target(run, command, target, message):
    status, out, err = run(command, target)
    assert (status, out) == (2, "")
    assert message in err


def test_profile(run):
    status, out, _ = run("profile", "project:clean", "--limit", "5")
    assert status == 0
    assert out.splitlines()[4].split()[:3] == ["batch(2)", "10", "5"]
    assert "The bottleneck is map(slow), added at project.py:" in out
    assert run("profile", "project:stops")[0] == 1


def test_infer(run, tmp_path):
    (tmp_path / "a.csv").write_text("n,name\n1,x\n")
    status, out, _ = run("infer", "a.csv")
    assert status == 0 and "n: int" in out
    assert run("infer", "absent.csv")[0] == 2


def test_as_a_module_into_a_pipe(run, tmp_path):
    result = run_python("-m", "typedpipes", "check", "project.py:rows", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (1, "noise\n")
    assert "\x1b" not in result.stdout
    wrong = run_python("-m", "typedpipes", "check", "project:rows", "--limit=0", cwd=tmp_path)
    assert wrong.returncode == 2
