"""Docstring examples run in an empty folder, with the common names already imported."""

import pytest

import typedpipes
from typedpipes.iter import IterableWrapper
from typedpipes.map import SequenceWrapper


@pytest.fixture(autouse=True)
def _doctest_setting(request):
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
        names = request.getfixturevalue("doctest_namespace")
        names.update({name: getattr(typedpipes, name) for name in typedpipes.__all__})
        names.update(IterableWrapper=IterableWrapper, SequenceWrapper=SequenceWrapper)
