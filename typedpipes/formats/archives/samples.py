"""The WebDataset convention: neighbouring files that share a name are one sample."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any, Literal

from typedpipes.formats.io.locations import split_query
from typedpipes.formats.io.streams import named
from typedpipes.hints.display.redaction import redact, redact_path

type KeyRule = Literal["first_dot", "last_dot"]

KEY = "__key__"

_METADATA = re.compile(r"(?:^|/)__meta__[./]|\.(?:tar|tgz|zip)[^/]*/__[^/]*__/|(?:^|/)__MACOSX/")
_is_plain = re.compile(r"(?!__)[^.?#@\\]+").fullmatch
_KEYS_REMEMBERED = 1 << 15
_SAMPLES_BETWEEN_SAVES = 16


@dataclass(frozen=True)
class Member:
    """Name the member of a sample that a field reads, where the field's own name does not.

    >>> from typing import Annotated, TypedDict
    >>> class Sample(TypedDict):
    ...     label: Annotated[int, Member("cls")]

    Several fields may name one member.

    Args:
        name: What follows the sample's key in the file's name, such as `"jpg"` or `"wav.data"`.
    """

    name: str


class SplitSampleError(ValueError):
    """The files of one sample are not next to each other."""


def group_samples(
    files: Iterable[tuple[str, Any]],
    rule: KeyRule,
    fail: Callable[[Exception], object],
    save: Callable[[], object] | None = None,
) -> Iterator[dict[str, Any]]:
    """Yield a dict for each run of files with the same key: the path up to its name's dot.

    >>> files = [("d/a.seg.png", 1), ("d/a.cls", 2), ("d/b.cls", 3)]
    >>> list(group_samples(files, "first_dot", print))
    [{'__key__': 'd/a', '.seg.png': 1, '.cls': 2}, {'__key__': 'd/b', '.cls': 3}]

    A sample with a repeated field goes to `fail`. `save` is called now and then, at a moment when
    the file that was read last is the first of the next sample.
    """
    sample: dict[str, Any] = {}
    current = plain_folder = None
    plain_fields: dict[str, str] = {}
    first_fields: dict[str, str] = {}
    repeated, due = "", cycle([False] * (_SAMPLES_BETWEEN_SAVES - 1) + [True])
    for file in files:
        try:
            path, data = file if type(file) is tuple else named(file)
            key, _, extension = path.rpartition(".")
        except AttributeError, TypeError, ValueError:
            path, data = named(file)
            key, _, extension = path.rpartition(".")
        field = plain_fields.get(extension)
        if key != current or field is None:
            folder, _, stem = key.rpartition("/")
            # Most paths are like the last, and so are spared a close look.
            if field is None or folder != plain_folder or not _is_plain(stem):
                if (parts := _split(path, rule)) is None:
                    continue
                if parts == (key, f".{extension}") and "?" not in extension:
                    plain_folder, plain_fields[extension] = folder, parts[1]
                key, field = parts
        if key == current:
            if field in sample:
                repeated = path
            sample[field] = data
            continue
        if first_fields.setdefault(key, field) != field:
            raise _apart(key, first_fields[key], field)
        if repeated:
            fail(_repeated(repeated))
        elif sample:
            yield sample
        sample, current, repeated = {KEY: key, field: data}, key, ""
        if len(first_fields) > _KEYS_REMEMBERED:  # Keep fewer of the keys that are further back.
            first_fields = dict(islice(first_fields.items(), 0, None, 2))
        if save and next(due):
            save()
    if repeated:
        fail(_repeated(repeated))
    elif sample:
        yield sample


def _split(path: str, rule: KeyRule) -> tuple[str, str] | None:
    """Return the key and the field of a file, or None if it belongs to no sample."""
    path, query = split_query(redact_path(path.replace("\\", "/")))
    start = path.rfind("/") + 1
    dot = path.find(".", start) if rule == "first_dot" else path.rfind(".", start)
    if dot < 0 or path[start] == "." or ("__" in path and _METADATA.search(path)):
        return None
    return path[:dot] + query, path[dot:]


def _repeated(path: str) -> ValueError:
    return ValueError(
        f"{redact(path)} comes twice in one sample. Remove the repeat, or, if it comes from "
        "reading a stream in chunks, read it whole"
    )


def _apart(key: str, first: str, later: str) -> SplitSampleError:
    return SplitSampleError(
        f"The {first} and the {later} of {key} are not next to each other, so they can't be "
        "joined. Shuffle below .webdataset(), and write archives in order, with `tar --sort=name`"
    )
