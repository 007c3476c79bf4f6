"""Handlers: functions of an extension and bytes, which give a value, or None to pass."""

import functools
import io
import math
import pickle
import re
from codecs import BOM_UTF8
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from typedpipes.formats.decoding.image_arrays import ImageDecoder, convert
from typedpipes.formats.decoding.image_files import is_image_extension, open_image
from typedpipes.formats.io.compression import check_decoded_size
from typedpipes.formats.io.extras import import_extra
lazy from typedpipes.formats.json.values import json_decoder

type Handler = Callable[[str, bytes], object]

JSON_EXTENSIONS = ("json", "jsn")
INTEGER_EXTENSIONS = ("cls", "cls2", "class", "count", "index", "inx", "id")
PICKLE_EXTENSIONS = ("pkl", "pickle", "pyd")
AUDIO_EXTENSIONS = ("wav", "flac", "ogg", "oga", "opus", "mp3", "aif", "aiff", "au", "caf")

TEXT_EXTENSIONS = ("txt", "text", "transcript")
_IMAGE_SPEC = re.compile(r"(torch|pil)?(l|rgb|rgba)?(8)?")


def basichandlers(extension: str, data: bytes) -> Any:
    """Decode text, integers, JSON, and numpy's and torch's files.

    >>> basichandlers("cls", b"7"), basichandlers("JSON", b'{"a": 1}'), basichandlers("xyz", b"?")
    (7, {'a': 1}, None)

    | Extensions | Result |
    |---|---|
    | txt, text, transcript | `str`, from UTF-8 |
    | cls, cls2, class, count, index, inx, id | `int`, if the text is one |
    | json, jsn | what the document holds |
    | npy, npz | an array, a dict of arrays |
    | pt, pth | what `torch.load` gives with `weights_only=True`, on the CPU |

    None of them runs code from the file.

    Args:
        extension: The file's extension, without its dot.
        data: The file's content.
    """
    extension = extension.lower()
    if extension in TEXT_EXTENSIONS:
        return decode_text(data)
    if extension in INTEGER_EXTENSIONS:
        try:
            return int(data.removeprefix(BOM_UTF8))
        except ValueError:
            return None
    if extension in JSON_EXTENSIONS:
        return _any_json()(data)
    if extension in ("npy", "npz"):
        return _load_numpy(data)
    if extension in ("pt", "pth"):
        return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    return None


def picklehandler(extension: str, data: bytes) -> Any:
    """Unpickle pkl, pickle and pyd files. That runs their code, so they must be ones you trust.

    >>> picklehandler("pkl", pickle.dumps({1, 2}))
    {1, 2}

    Args:
        extension: The file's extension, without its dot.
        data: The file's content.
    """
    return pickle.loads(data) if extension.lower() in PICKLE_EXTENSIONS else None


def audiohandler(extension: str, data: bytes) -> tuple[torch.Tensor, int] | None:
    """Decode wav, flac, ogg, opus, mp3 or aiff to a waveform and its sample rate.

    >>> import soundfile
    >>> soundfile.write(file := io.BytesIO(), np.zeros(80), 8000, format="WAV")
    >>> waveform, rate = audiohandler("wav", file.getvalue())
    >>> waveform.shape, rate
    (torch.Size([1, 80]), 8000)

    The waveform is `float32`, from -1 to 1, with the shape (channels, frames). This needs the
    `soundfile` package.

    Args:
        extension: The file's extension, without its dot.
        data: The file's content.
    """
    if extension.lower() not in AUDIO_EXTENSIONS:
        return None
    if TYPE_CHECKING:
        import soundfile
    else:
        soundfile = import_extra("soundfile", "soundfile")
    with soundfile.SoundFile(io.BytesIO(data)) as file:
        check_decoded_size(file.frames * file.channels)
        frames = file.read(file.frames, dtype="float32", always_2d=True)
        return torch.from_numpy(frames.T.copy()), file.samplerate


def imagehandler(imagespec: str) -> Handler:
    """Return a handler for the image formats that Pillow reads.

    >>> from PIL import Image
    >>> Image.new("RGB", (4, 2)).save(file := io.BytesIO(), "PNG")
    >>> imagehandler("torchrgb8")("png", file.getvalue()).shape
    torch.Size([3, 2, 4])

    Photos come out upright, and 16 bits are rescaled.

    Args:
        imagespec: Up to three parts, joined. First `torch` for a CHW tensor, `pil` for a Pillow
            image, or nothing for an HWC array. Then `l`, `rgb` (the default) or `rgba`. Then `8`
            for `uint8`, or nothing for `float32` from 0 to 1.
    """
    spec = _IMAGE_SPEC.fullmatch(imagespec.lower()) if isinstance(imagespec, str) else None
    if not spec or not (spec[1] or spec[2]) or (spec[1] == "pil" and spec[3]):
        raise ValueError(
            f'`imagespec` must be like "torchrgb8", "torch", "rgb", "l8" or "pil" '
            f"but got {imagespec!r}"
        )
    library, mode = spec[1], (spec[2] or "rgb").upper()
    if library == "pil":
        return partial(_if_image, partial(_pillow_image, mode))
    dtype = np.dtype(np.uint8 if spec[3] else np.float32)
    return partial(_if_image, ImageDecoder(bool(library), len(mode), dtype, flat=not library))


def handle_extension(extensions: str, f: Callable[[bytes], object]) -> Handler:
    """Return a handler that calls `f` on files with any of the space-separated `extensions`.

    >>> handle_extension("csv tsv", bytes.split)("TSV", b"1 2")
    [b'1', b'2']

    An extension may have several parts, as in `"seg.png"`.

    Args:
        extensions: Extensions, separated by spaces.
        f: A function of the file's bytes.
    """
    if not isinstance(extensions, str) or not callable(f):
        raise TypeError('`handle_extension` takes extensions and a function, as in ("a b", parse)')
    return SuffixHandler(tuple(f".{each.lstrip('.')}" for each in extensions.lower().split()), f)


def decode_text(data: bytes) -> str:
    """Decode strict UTF-8, which may start with a byte-order mark."""
    try:
        return data.decode().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        error.reason += ". For another encoding, pass a handler made with `handle_extension`"
        raise


@dataclass(eq=False, repr=False)
class SuffixHandler:
    """A handler that goes by the end of a name, and so can use more than its last extension."""

    suffixes: tuple[str, ...]
    decode: Callable[[bytes], object]

    def __call__(self, extension: str, data: bytes) -> object:
        """Decode `data` if `extension`, which may be a whole name, ends in one of the suffixes."""
        return self.decode(data) if f".{extension.lower()}".endswith(self.suffixes) else None


def _if_image(decode: Callable[[bytes], object], extension: str, data: bytes) -> object:
    return decode(data) if is_image_extension(extension.lower()) else None


def _pillow_image(mode: str, data: bytes) -> object:
    return convert(open_image(data), mode)


@cache
def _any_json() -> Callable[[bytes], object]:
    return json_decoder(Any)


_NPY_VERSION_1 = b"\x93NUMPY\x01\x00"


@functools.lru_cache(maxsize=1024)
def _npy_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Parsing it is most of the time that a small array takes, and a dataset has few kinds."""
    return np.lib.format.read_array_header_1_0(io.BytesIO(header))


def _load_numpy(data: bytes) -> object:
    if not data.startswith((np.lib.format.MAGIC_PREFIX, b"PK")):  # numpy would call it a pickle.
        raise ValueError(f"This is not a numpy file: it starts with {data[:16]!r}")
    if data.startswith(_NPY_VERSION_1):
        start = 10 + int.from_bytes(data[8:10], "little")
        shape, column_major, dtype = _npy_header(data[8:start])
        if dtype.kind in "biufc" and len(data) - start == math.prod(shape) * dtype.itemsize:
            values = np.frombuffer(data, dtype, offset=start).copy()
            return values.reshape(shape, order="F" if column_major else "C")
    loaded = np.load(io.BytesIO(data), allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return loaded
    with loaded:
        check_decoded_size(sum(entry.file_size for entry in loaded.zip.infolist()))
        return dict(loaded)


DEFAULT_HANDLERS = (basichandlers, imagehandler("torch"))
