import re
import runpy
from itertools import islice
from pathlib import Path

import pytest
import torch

EXAMPLE = Path(__file__).parents[2] / "examples" / "language_model.py"


@pytest.fixture
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def test_the_model_learns_and_the_loader_resumes(tmp_path, capsys, one_thread):
    example = runpy.run_path(str(EXAMPLE))
    example["main"]([], tmp_path)
    untrained, trained, resumed = map(float, re.findall(r"loss (\S+)", capsys.readouterr().out))
    assert resumed < trained < untrained - 2

    shards = sorted(map(str, tmp_path.glob("train-*")))
    with example["batches"](shards) as first, example["batches"](shards) as second:
        batches = iter(first)
        assert len(list(islice(batches, 5))) == 5
        second.load_state_dict(first.state_dict())
        torch.testing.assert_close(list(islice(second, 3)), list(islice(batches, 3)))
