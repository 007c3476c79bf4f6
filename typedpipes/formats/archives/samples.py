"""The WebDataset convention: neighbouring files that share a name are one sample."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from typedpipes.formats.io.locations import is_macos_litter, split_query
from typedpipes.formats.io.streams import named
from typedpipes.hints.display.redaction import redact

type KeyRule = Literal["first_dot", "last_dot"]

KEY = "__key__"


class RepeatedFieldError(ValueError):
    """Two files of one sample have the same name."""


def group_samples(files: Iterable[tuple[str, Any]], rule: KeyRule) -> Iterator[dict[str, Any]]:
    """Yield a dict for each run of files with the same key: the path up to its name's dot.

    >>> list(group_samples([("d/a.seg.png", 1), ("d/a.cls", 2), ("d/b.cls", 3)], "first_dot"))
    [{'__key__': 'd/a', '.seg.png': 1, '.cls': 2}, {'__key__': 'd/b', '.cls': 3}]

    A file whose name has no dot belongs to no sample.
    """
    find_dot = str.find if rule == "first_dot" else str.rfind
    sample: dict[str, Any] = {}
    current = None
    for file in files:
        path, data = named(file)
        if "\\" in path:
            path = path.replace("\\", "/")
        path, query = split_query(redact(path)) if "?" in path else (path, "")
        name_start = path.rfind("/") + 1
        dot = find_dot(path, ".", name_start)
        if dot < 0 or (path[name_start] == "." and is_macos_litter(path)):
            continue
        key, field = path[:dot] + query, path[dot:]
        if key != current:
            if sample:
                yield sample
            sample = {KEY: redact(key), field: data}
            current = key
        elif field in sample:
            raise RepeatedFieldError(
                f"{redact(path)} comes twice in one sample. Remove the repeat, or, if it comes "
                "from reading a stream in chunks, read it whole"
            )
        else:
            sample[field] = data
    if sample:
        yield sample
