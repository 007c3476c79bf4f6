import io

import pytest

from typedpipes.formats.text import lines as text
from typedpipes.iter import IterableWrapper


@pytest.fixture(scope="session")
def file():
    """Make a pipe of one binary file, called `data`, that can be read many times."""

    def make(content):
        data = content.encode() if isinstance(content, str) else content
        return IterableWrapper(lambda: [("data", io.BytesIO(data))])

    return make


@pytest.fixture(params=[1, 7, text._CHUNK], ids=lambda size: f"chunk{size}")
def any_chunk_size(request, monkeypatch):
    """Move the boundaries between blocks, which must never show in a result."""
    monkeypatch.setattr(text, "_CHUNK", request.param)
