"""Checkpoints that earlier releases saved must resume as they did then."""

from pathlib import Path

import pytest
from loading.stored_pipelines import (
    CASES,
    RANK_CASES,
    launch_ranks,
    read,
    resumed,
    resumed_twice,
    write_files,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*set_vital")

FILES = sorted((Path(__file__).parent / "checkpoints").glob("version-*/*.json"))


def each_file_of(cases):
    paths = [path for path in FILES if path.stem in cases]
    return pytest.mark.parametrize("path", paths, ids=[f"{p.parent.name}-{p.stem}" for p in paths])


@pytest.fixture(scope="module")
def replayed_on_ranks(tmp_path_factory):
    """For each version's folder: the folder with what two ranks got from it."""
    folders = sorted({path.parent for path in FILES})
    outputs = {folder: tmp_path_factory.mktemp("ranks") for folder in folders}
    for folder, output in outputs.items():
        launch_ranks(output, folder)
    return outputs


def test_each_case_is_stored_and_each_file_has_a_case():
    assert {path.stem for path in FILES} == {*CASES, *RANK_CASES}


@pytest.mark.parametrize("resume", [resumed, resumed_twice])
@each_file_of(CASES)
def test_a_stored_checkpoint_resumes(path, resume, tmp_path, monkeypatch):
    write_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    stored = read(path.parent, path.stem)
    assert resume(path.stem, stored["state"]) == stored["expected"]


@pytest.mark.xdist_group("stored_ranks")
@each_file_of(RANK_CASES)
def test_a_stored_checkpoint_resumes_on_two_ranks(path, replayed_on_ranks):
    stored = read(path.parent, path.stem)
    replayed = read(replayed_on_ranks[path.parent], path.stem)
    for rank, (once, twice) in zip(stored, replayed, strict=True):
        assert once == rank["expected"]
        assert twice == rank["expected"]
