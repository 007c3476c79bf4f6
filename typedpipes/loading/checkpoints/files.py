"""The names and sizes of the files that an epoch reads, in a few hundred characters."""

import os
from collections.abc import Sequence
from typing import Any

from typedpipes.core.model.digests import without_folder
from typedpipes.core.model.node import Node, contract_of, graph_of
from typedpipes.core.pipes.wrapper import IterableWrapper
from typedpipes.core.run.rng import derive_seed
from typedpipes.core.run.settings import Settings
from typedpipes.core.run.starting import run_with
from typedpipes.hints import printable
from typedpipes.iter.files import FileLister

#: With more files than this, neighbours share a digest.
_GROUPS = 128
#: With more files than this, only a sample is asked for its size.
_MEASURED = 4096


def listed_by(pipe: Node) -> list[str] | None:
    """The paths that a `list_files` finds, unless looking twice could disturb its source."""
    if isinstance(pipe, FileLister) and all(
        contract_of(each).kind is not None for each, _ in graph_of(pipe).values()
    ):
        return list(run_with(pipe, Settings(nested=True, seed=0)))
    return None


def files_of(dataset: Any) -> list[str]:
    """The files that the pipe lists or is given."""
    paths: list[str] = []
    for pipe, _ in graph_of(dataset).values() if isinstance(dataset, Node) else ():
        if (listed := listed_by(pipe)) is not None:
            paths += listed
        elif isinstance(pipe, IterableWrapper) and _names_files(pipe.iterable):
            paths += map(str, pipe.iterable)  # type: ignore[arg-type]
    return paths


def _names_files(values: object) -> bool:
    is_list = isinstance(values, list | tuple) and len(values) > 0
    return is_list and isinstance(first := values[0], str | os.PathLike) and os.path.isfile(first)  # type: ignore[index]


def file_digests(paths: Sequence[str]) -> list[str]:
    """The number of files, and then a digest for each, or for each group of them."""
    step = len(paths) // _MEASURED + 1

    def size(number: int) -> int:
        is_measured = number % step == 0 and os.path.isfile(paths[number])
        return os.path.getsize(paths[number]) if is_measured else -1

    facts = (
        [ascii((without_folder(paths[n]), size(n))) for n in group] for group in _groups(paths)
    )
    return [str(len(paths)), *(f"{derive_seed(*each) % 2**24:06x}" for each in facts)]


def _groups(paths: Sequence[str]) -> list[range]:
    size = -(-len(paths) // _GROUPS) or 1
    return [range(len(paths))[start : start + size] for start in range(0, len(paths), size)]


def changed_file(saved: Sequence[str], paths: Sequence[str]) -> str | None:
    """Say how the files differ from those that had the digests `saved`."""
    count, *digests = file_digests(paths)
    groups = zip(_groups(paths), digests, [*saved[1:], None], strict=False)
    group = next((group for group, now, before in groups if now != before), None)
    names = [printable(without_folder(paths[number])) for number in group or ()]
    which = " to ".join(dict.fromkeys(names[:1] + names[-1:]))
    if count != saved[0]:
        first = f", from {which} on" if which and len(paths) <= _GROUPS else ""
        return f"there were {saved[0]} files and there are now {count}{first}"
    return (
        which and f"{'one of the files ' * (len(names) > 1)}{which} has another name or size"
    ) or None
