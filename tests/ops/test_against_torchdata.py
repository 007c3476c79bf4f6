"""The manual's recipes, and the ops that only torchdata has too, give what torchdata 0.9 gave."""

import json
from pathlib import Path

import pytest
from torchdata_recipes import RECIPES

import typedpipes

RECORDED = json.loads((Path(__file__).parents[1] / "torchdata_recipes.json").read_text())


@pytest.mark.parametrize("name", RECIPES)
def test_the_result_is_the_recorded_one(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, ours = RECIPES[name]
    assert repr(list(ours(typedpipes))) == RECORDED[name]
