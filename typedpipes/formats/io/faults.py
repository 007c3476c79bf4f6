"""Telling a fault of the machine from a fault of the data."""

import errno
import re
from typing import Self

_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS, errno.ENOSPC, errno.EDQUOT)
# torch, OpenCV and `threading` report these as text in a general error.
_WORDING = re.compile(
    r"can't allocate memory|CUDA out of memory|Insufficient memory|can't start new thread"
    r"|Too many open files|No space left on device"
)


class ChangedFileError(ValueError):
    """A file is not the one that a checkpoint was taken in."""

    @classmethod
    def of(cls, path: str) -> Self:
        """Return the error for the file at `path`, which must hold no credentials."""
        return cls(
            f"{path} has changed since the checkpoint was taken, so resuming inside it would lose "
            "or repeat data. Restore the file, or start the epoch again without the checkpoint"
        )


def is_machine_fault(error: BaseException) -> bool:
    """Tell whether `error` comes from a lack of descriptors, memory, disk, threads or a package.

    >>> is_machine_fault(OSError(errno.EMFILE, "")), is_machine_fault(OSError("Not a PNG"))
    (True, False)

    The record that meets such an error is as good as any other, so nothing may skip it. That
    goes for a `ChangedFileError` too.
    """
    if isinstance(error, ImportError | ChangedFileError):
        return True
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:  # Libraries wrap what they catch.
        seen.add(id(link))
        if isinstance(link, MemoryError) or (isinstance(link, OSError) and link.errno in _ERRNOS):
            return True
        if not isinstance(link, ValueError | TypeError | LookupError) and _WORDING.search(
            str(link)
        ):
            return True
        link = link.__cause__ or link.__context__
    return False
