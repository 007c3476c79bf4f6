"""Image files to upright Pillow images."""

import io
import re
import struct
from contextlib import suppress
from functools import cache
from zlib import crc32

import numpy as np
lazy from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from typedpipes.formats.decoding.crops import Crop, Pixels, Region

# Pillow runs Ghostscript to read the first, and can only identify the others.
_UNREAD_FORMATS = ("EPS", "BUFR", "GRIB", "HDF5", "MPEG", "WMF")
_ORIENTATION_TAG = 0x0112
_TURNS = range(2, 9)

_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_CHUNK = struct.Struct(">I4s")
_PNG_HEADER = struct.Struct(">II5s")
# By bit depth, colour type, compression, filter and interlacing.
_PLAIN_PNG_MODES = {b"\x08\0\0\0\0": "L", b"\x08\2\0\0\0": "RGB", b"\x08\6\0\0\0": "RGBA"}
_PLAIN_PNG_CHUNKS = {b"IHDR", b"IDAT", b"IEND", b"pHYs", b"tIME", b"gAMA", b"cHRM", b"sRGB"}
_SMALL_PNG = 512 * 512

_JPEG_FRAME_HEADERS = b"\xc0\xc1\xc2"
_JPEG_SEGMENT = struct.Struct(">xBH")
_JPEG_BLOCK_ROWS = 16
_JPEG_END = b"\xff\xd9"
_PACKED_BITS = re.compile(r"L;([24])R?$|(?:RGB[AX]?|LA);(16)[BLN]$")
# Pillow keeps the high byte of a 16-bit colour, so a raw mode of the other order gets the low one.
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if np.little_endian else "L"}


def is_image_extension(extension: str) -> bool:
    """Tell whether Pillow reads files with this extension, which must be in lower case."""
    return extension in ("png", "jpg", "jpeg") or extension in _formats_by_extension()


def open_image(data: bytes) -> Image.Image:
    """Decode an image file, and turn it as its EXIF orientation says."""
    return upright(read_header(data, metadata=True))


def read_header(data: bytes, *, metadata: bool = False) -> Image.Image:
    """Open an image file. Without `metadata`, the result may lack its `format` and `info`."""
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
        return Image.open(io.BytesIO(data), formats=formats)
    except UnidentifiedImageError:
        raise UnidentifiedImageError(
            f"Pillow can't read this image of {len(data):,} bytes, which starts with {data[:16]!r}"
        ) from None


def upright(image: Image.Image) -> Image.Image:
    """Decode the pixels of an opened file, and turn them as its EXIF orientation says."""
    if not isinstance(image, ImageFile.ImageFile):
        return image
    if ImageFile.LOAD_TRUNCATED_IMAGES and isinstance(image.fp, io.BytesIO):
        # Some packages set that for the whole process, and Pillow then fills in what is missing.
        image.fp = _WholeFile(image.fp.getvalue())
    image.load()
    if _orientation(image) in _TURNS:
        try:
            ImageOps.exif_transpose(image, in_place=True)
        except TypeError, ValueError, AttributeError, ArithmeticError, struct.error:
            image.info.pop("exif", None)  # It is turned, but a bad entry can't be written back.
    return image


def read_region(
    data: bytes, image: Image.Image, crop: Crop, seed: int | None
) -> tuple[Image.Image, Region]:
    """Decode as little of an opened file as `crop` needs, and say where its region lies in that."""
    if image.format not in ("JPEG", "MPO"):
        image = upright(image)
        return image, crop.region(*image.size, seed)
    width, height = image.size
    turn = _orientation(image)
    across, down = (height, width) if turn in (5, 6, 7, 8) else (width, height)
    region = crop.region(across, down, seed)
    # Colours are smoothed from block to block, so the block below the region counts too.
    rows = region.bottom + _JPEG_BLOCK_ROWS
    # A file with no end marker is decoded whole, so that a cut one fails under any crop.
    if rows < height and turn not in _TURNS and data.endswith(_JPEG_END):
        image = read_header(_with_jpeg_height(data, height, rows))
    factor = next((each for each in (8, 4, 2) if each <= region.shrinkage), 1)
    if factor > 1 and (drafted := image.draft(None, (width // factor, image.height // factor))):
        factor = round(width / drafted[1][2])
        # The last pixel of a scaled row stands for fewer than the others. A turn may put it first.
        margins = -across % factor * (turn in (2, 3, 6, 7)), -down % factor * (turn in (3, 4, 7, 8))
        region = region.scaled_down(factor, *margins)
    return upright(image), region


def frame_count(image: Image.Image) -> int:
    """Count the frames or pages of an opened file, up to the first of another size."""
    size, count = image.size, 1
    with suppress(EOFError):
        image.seek(1)
        while image.size == size:  # A smaller page is a preview.
            count += 1
            image.seek(count)
    image.seek(0)
    return count


def top_level(image: Image.Image) -> int | None:
    """Return the greatest value that an opened file can hold, if Pillow will rescale from it."""
    if not isinstance(image, ImageFile.ImageFile) or not image.tile:
        return None
    codec, _, _, args = image.tile[0]
    if codec in ("ppm", "ppm_plain") and isinstance(args, tuple):
        return int(args[-1])
    if packed := _PACKED_BITS.match(_raw_mode(args)):
        return (1 << int(packed[1] or packed[2])) - 1
    return None


def deep_colours(data: bytes, high: Image.Image, frame: int) -> Pixels:
    """Return the HWC `uint16` pixels of a colour image, whose high bytes Pillow gave as `high`."""
    low = read_header(data)
    assert isinstance(low, ImageFile.ImageFile)
    if low.format == "PPM":  # Pillow does read 16 bits of grey, so call each colour a pixel.
        kind = 2 if data[1:2] == b"3" else 5
        header = b"P%d %d %d %d\n" % (kind, 3 * low.width, low.height, top_level(low) or 0xFFFF)
        grey = np.asarray(open_image(header + data[low.tile[0].offset :]))
        return grey.astype(np.uint16).reshape(low.height, low.width, 3)
    low.seek(frame)
    old = _raw_mode(low.tile[0].args)
    new = "RGBA" if old == "LA;16B" else old[:-1] + _OTHER_ORDER[old[-1]]
    low.tile = [
        tile._replace(args=(new, *tile.args[1:]) if isinstance(tile.args, tuple) else new)
        for tile in low.tile
    ]
    low_bytes = np.asarray(upright(low))
    pixels = np.asarray(high).astype(np.uint16) << 8
    return pixels[..., 2:] | low_bytes[..., 1::2] if old == "LA;16B" else pixels | low_bytes


def _raw_mode(args: object) -> str:
    return str(args[0] if isinstance(args, tuple) and args else args)


def _orientation(image: Image.Image) -> object:
    try:
        return image.getexif().get(_ORIENTATION_TAG, 1)
    except SyntaxError, ValueError, TypeError, struct.error:  # The pixels are none the worse.
        return 1


def _with_jpeg_height(data: bytes, height: int, rows: int) -> bytes:
    """Make the header claim only `rows`, so that the decoder passes over the rest."""
    at = 2
    while at + _JPEG_SEGMENT.size <= len(data) and data[at] == 0xFF:
        marker, size = _JPEG_SEGMENT.unpack_from(data, at)
        if marker in _JPEG_FRAME_HEADERS and data[at + 5 : at + 7] == height.to_bytes(2):
            return b"".join([data[: at + 5], rows.to_bytes(2), memoryview(data)[at + 7 :]])
        at += 2 + size
    return data


class _WholeFile(io.BytesIO):
    def read(self, size: int | None = -1, /) -> bytes:
        if self.tell() >= len(self.getvalue()):
            raise OSError("image file is truncated")
        return super().read(size)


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


def _plain_png(chunks: list[tuple[bytes, memoryview]]) -> Image.Image | None:
    """Hand a small PNG's pixels straight to Pillow's decoder: `Image.open` doubles the time."""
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
    return Image.frombytes(mode, (width, height), pixels, "zip", mode)


@cache
def _readable_formats() -> list[str]:
    Image.init()
    return [name for name in Image.ID if name not in _UNREAD_FORMATS]


@cache
def _formats_by_extension() -> dict[str, str]:
    known = Image.registered_extensions()
    readable = {*_readable_formats(), "MPO"}  # The JPEG reader opens MPO files.
    return {extension[1:]: name for extension, name in known.items() if name in readable}
