"""Image files to upright Pillow images."""

import io
import struct
from functools import cache
from typing import TYPE_CHECKING
from zlib import crc32

if TYPE_CHECKING:
    from PIL.Image import Image

# Pillow runs Ghostscript to read the first, and can only identify the others.
_UNREAD_FORMATS = ("EPS", "BUFR", "GRIB", "HDF5", "MPEG", "WMF")
_ORIENTATION_TAG = 0x0112

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_CHUNK = struct.Struct(">I4s")
_PNG_HEADER = struct.Struct(">II5s")
# By bit depth, colour type, compression, filter and interlacing.
_PLAIN_PNG_MODES = {b"\x08\0\0\0\0": "L", b"\x08\2\0\0\0": "RGB", b"\x08\6\0\0\0": "RGBA"}
_PLAIN_PNG_CHUNKS = {b"IHDR", b"IDAT", b"IEND", b"pHYs", b"tIME", b"gAMA", b"cHRM", b"sRGB"}
_SMALL_PNG = 512 * 512


def is_image_extension(extension: str) -> bool:
    """Tell whether Pillow reads files with this extension, which must be in lower case."""
    return extension in ("png", "jpg", "jpeg") or extension in _formats_by_extension()


def open_image(data: bytes, *, metadata: bool = True) -> Image:
    """Decode an image file, and turn it as its EXIF orientation says.

    Without `metadata`, the result may lack its `format` and `info`.
    """
    import PIL.Image

    if data.startswith(_PNG_SIGNATURE):
        chunks = _png_chunks(data)
        if not metadata and (plain := _plain_png(chunks)):
            return plain
        formats = ["PNG"]
    elif data.startswith(b"\xff\xd8\xff"):
        formats = ["JPEG"]
    else:
        formats = _readable_formats()
    try:
        image = PIL.Image.open(io.BytesIO(data), formats=formats)
    except PIL.UnidentifiedImageError:
        raise PIL.UnidentifiedImageError(
            f"Pillow can't read this image of {len(data):,} bytes, which starts with {data[:16]!r}"
        ) from None
    image.load()
    if image.getexif().get(_ORIENTATION_TAG, 1) != 1:
        from PIL import ImageOps

        ImageOps.exif_transpose(image, in_place=True)
    return image


def _png_chunks(data: bytes) -> list[tuple[bytes, memoryview]]:
    """Split a PNG file, checking the CRCs: Pillow skips those of the pixels."""
    view, chunks, start = memoryview(data), [], len(_PNG_SIGNATURE)
    while start + _PNG_CHUNK.size <= len(data):
        size, kind = _PNG_CHUNK.unpack_from(data, start)
        end = start + _PNG_CHUNK.size + size
        if kind == b"IEND":
            break
        if crc32(view[start + 4 : end]) != int.from_bytes(data[end : end + 4]):
            raise OSError(f"The PNG is damaged or cut short: its {kind!r} chunk fails its CRC")
        chunks.append((kind, view[end - size : end]))
        start = end + 4
    return chunks


def _plain_png(chunks: list[tuple[bytes, memoryview]]) -> Image | None:
    """Hand a small PNG's pixels straight to Pillow's decoder: `Image.open` doubles the time."""
    import PIL.Image

    by_kind = dict(chunks)
    if (
        not by_kind.keys() <= _PLAIN_PNG_CHUNKS
        or len(by_kind.get(b"IHDR", b"")) != _PNG_HEADER.size
    ):
        return None
    width, height, layout = _PNG_HEADER.unpack(by_kind[b"IHDR"])
    mode = _PLAIN_PNG_MODES.get(layout)
    if mode is None or not 0 < width * height <= _SMALL_PNG:
        return None
    pixels = b"".join([body for kind, body in chunks if kind == b"IDAT"])
    return PIL.Image.frombytes(mode, (width, height), pixels, "zip", mode)


@cache
def _readable_formats() -> list[str]:
    import PIL.Image

    PIL.Image.init()
    return [name for name in PIL.Image.ID if name not in _UNREAD_FORMATS]


@cache
def _formats_by_extension() -> dict[str, str]:
    import PIL.Image

    known = PIL.Image.registered_extensions()
    readable = {*_readable_formats(), "MPO"}  # The JPEG reader opens MPO files.
    return {extension[1:]: name for extension, name in known.items() if name in readable}
