import gzip
import json
import random
import shutil
import tarfile
from itertools import islice

import pytest
from reading.archive_builders import tar_of, zip_of

from typedpipes import DataLoader2
from typedpipes.iter import FileLister

pytestmark = pytest.mark.usefixtures("often")

COUNT = 300
PACKERS = {
    "tar": tar_of,
    "pax": lambda files: tar_of(files, format=tarfile.PAX_FORMAT),
    "tgz": lambda files: gzip.compress(tar_of(files), 1, mtime=0),
    "zip": zip_of,
}


def files_of(numbers):
    """Samples with short names and long ones, and with members of any size."""
    rng, files = random.Random(0), {}
    for n in numbers:
        key = f"{n}" if n % 7 else f"{'long/' * 30}{n}"
        files[f"{key}.cls"] = b"%d" % n
        files[f"{key}.bin"] = rng.randbytes(rng.choice([0, 9, 700, 700, 3000]))
    return files


def write(folder, kind, shards=2):
    folder.mkdir()
    for shard in range(shards):
        numbers = range(shard * COUNT, (shard + 1) * COUNT)
        (folder / f"{shard}.{kind}").write_bytes(PACKERS[kind](files_of(numbers)))


def labels(folder, kind, seen=None, buffer_size=1, on_error="raise", **options):
    files = FileLister(folder).open_files("b")
    members = (files.load_from_zip if kind == "zip" else files.load_from_tar)(on_error=on_error)
    if seen is not None:
        members = members.filter(lambda member: not seen.append(member[0]))
    samples = members.webdataset().shuffle(buffer_size=buffer_size)
    pipe = samples.map(lambda sample: int(sample[".cls"].read()))
    return DataLoader2(pipe, batch_size=None, seed=0, **options)


def state_after(loader, count):
    assert len(list(islice(loader, count))) == count
    return json.loads(json.dumps(loader.state_dict()))


@pytest.mark.parametrize("options", [{}, {"buffer_size": 8, "splits": 2}, {"splits": 3}])
@pytest.mark.parametrize("kind", PACKERS)
def test_a_resume_is_exact_wherever_it_falls(tmp_path, kind, options):
    write(folder := tmp_path / "a", kind)
    loader, whole, states = labels(folder, kind, **options), [], {}
    for label in loader:
        whole.append(label)
        if len(whole) in (1, 16, 131, COUNT, COUNT + 1, 2 * COUNT - 1):
            states[len(whole)] = json.loads(json.dumps(loader.state_dict()))
    assert sorted(whole) == list(range(2 * COUNT))
    for count, state in states.items():
        resumed = labels(folder, kind, **options)
        resumed.load_state_dict(state)
        assert list(resumed) == whole[count:]


@pytest.mark.parametrize("kind", PACKERS)
def test_a_resume_reads_few_members_again_even_in_another_folder(tmp_path, kind):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/0").write_bytes(PACKERS[kind]({f"{n}.cls": b"%d" % n for n in range(4000)}))
    state = state_after(labels(tmp_path / "a", kind, []), 3990)
    shutil.move(tmp_path / "a", tmp_path / "b")
    resumed = labels(tmp_path / "b", kind, seen := [])
    resumed.load_state_dict(state)
    assert list(resumed) == list(range(3990, 4000))
    assert len(seen) < 2000


@pytest.mark.parametrize(
    "numbers", [range(COUNT // 4), [*range(99), *range(100, COUNT)], range(COUNT)[::-1]]
)
@pytest.mark.parametrize("kind", ["tar", "tgz", "zip"])
def test_a_changed_archive_is_an_error_that_cannot_be_skipped(tmp_path, kind, numbers):
    write(folder := tmp_path / "a", kind, shards=1)
    state = state_after(labels(folder, kind, on_error="skip"), COUNT - 20)
    (folder / f"0.{kind}").write_bytes(PACKERS[kind](files_of(numbers)))
    resumed = labels(folder, kind, on_error="skip")
    with pytest.raises(ValueError, match=rf"0\.{kind} has (changed|another)"):
        resumed.load_state_dict(state)
        list(resumed)


def test_links_survive_a_resume(tmp_path):
    link = {"type": tarfile.LNKTYPE, "linkname": "0.cls"}
    members = {"0.cls": b"7"} | {f"{n}.cls": link for n in range(1, 60)}
    (tmp_path / "x.tar").write_bytes(tar_of(members))
    resumed = labels(tmp_path, "tar")
    resumed.load_state_dict(state_after(labels(tmp_path, "tar"), 50))
    assert list(resumed) == [7] * 10
