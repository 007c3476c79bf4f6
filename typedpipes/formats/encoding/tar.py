"""Records as the samples of a tar file, in the WebDataset convention."""

import re
from collections.abc import Iterable
from typing import IO
lazy import tarfile

from typedpipes.formats.archives.samples import KEY
from typedpipes.formats.encoding.members import MemberEncoder
from typedpipes.formats.encoding.values import DeclaredFields, stored_fields
from typedpipes.formats.io.locations import member_name
from typedpipes.hints import Hint, describe

#: A sample's key if it has one, and each member's content by the end of its name.
type Sample = tuple[str | None, dict[str, bytes]]

_BLOCK = 512
_NAME_SIZE = 100
# A ustar header, around its name, size and checksum. No time or owner, so equal data gives equal
# files.
_MODE_AND_OWNER = b"0000644\0" + b"0000000\0" * 2
_TIME = b"00000000000\0"
_TYPE_AND_MAGIC = (b"0" + bytes(100) + b"ustar\x0000").ljust(_BLOCK - 156, b"\0")
_CONSTANT_SUM = sum(_MODE_AND_OWNER + _TIME + b" " * 8 + _TYPE_AND_MAGIC)

_ARCHIVE = re.compile(r".*\.(?:tar|tar\.\w+|tgz|zip)(?:\?[^/]*)?/", re.S)
# Readers end a key at the first dot of the file's name, and skip what looks like metadata.
_UNREADABLE_KEY = re.compile(r"\A\Z|[\\\0]|\.[^/]*\Z|(?:\A|/)(?:\.|__MACOSX/|__[^/]*__(?:/|\Z))")


class TarEncoder:
    """A run of members for each record, which share a key."""

    def __init__(self, hint: Hint) -> None:
        self._declared = DeclaredFields(hint)
        self._members: dict[str, MemberEncoder] = {}
        self._count = 0

    def encode(self, element: object) -> tuple[int, Sample]:
        key, size = None, 0
        members: dict[str, bytes] = {}
        for field, value in stored_fields(element).items():
            if field == KEY:
                key = _checked_key(value)
                continue
            try:
                if (encoder := self._members.get(field)) is None:
                    encoder = self._members[field] = MemberEncoder(
                        field, self._declared[field].hint
                    )
                if (member := encoder.encode(value)) is None:
                    continue
            except Exception as error:
                error.add_note(f"In the field {field!r}")
                raise
            suffix, data = member
            if suffix in members:
                raise ValueError(
                    f"Two fields would both be the member {suffix!r}; rename {field!r}"
                )
            members[suffix] = data
            size += _BLOCK + len(data) + -len(data) % _BLOCK
        if not members:
            raise ValueError(
                f"A sample needs a member, but {describe(element)} has none. Add a field, or use "
                "`write_parquet`"
            )
        return size, (key, members)

    def write(self, file: IO[bytes], records: Iterable[Sample]) -> None:
        previous = None
        for key, members in records:
            if key is None:
                key = f"{self._count:09d}"
            if key == previous:
                raise ValueError(
                    f"Two samples in a row have the key {key!r}, so a reader would merge them. "
                    f"Make the keys differ, or drop {KEY!r} to have the samples numbered"
                )
            parts: list[bytes] = []
            for suffix, data in members.items():
                parts += _header(key + suffix, len(data)), data, bytes(-len(data) % _BLOCK)
            file.write(b"".join(parts))
            previous = key
            self._count += 1
        file.write(bytes(2 * _BLOCK))


def _checked_key(key: object) -> str:
    """A key as a path inside the archive, without the path of an archive that it was read from."""
    if not isinstance(key, str):
        raise TypeError(f"{KEY!r} must be a string but is {describe(key)}")
    if key.isalnum():
        return key
    name = member_name(key[archive.end() :] if (archive := _ARCHIVE.match(key)) else key)
    if _UNREADABLE_KEY.search(name):
        raise ValueError(
            f"The key {name!r} would not be read back. It must be a file's name or path, with no "
            "dot in the name, no backslash, and no part like `.hidden` or `__meta__`. Change it, "
            f"or drop {KEY!r} to have the samples numbered"
        )
    return name


def _header(name: str, size: int) -> bytes:
    if len(name) > _NAME_SIZE or not name.isascii() or size >= 8**11:
        info = tarfile.TarInfo(name)
        info.size = size
        return info.tobuf(tarfile.PAX_FORMAT, "utf-8")
    # tarfile takes ten times as long, which is most of the time for a small member.
    text, digits = name.encode(), b"%011o\0" % size
    checksum = b"%06o\0 " % (_CONSTANT_SUM + sum(text) + sum(digits))
    fields = text.ljust(_NAME_SIZE, b"\0"), _MODE_AND_OWNER, digits, _TIME, checksum
    return b"".join(fields) + _TYPE_AND_MAGIC
