import io
import struct
import zlib
from typing import Annotated, TypedDict

import numpy as np
import pytest
import torch
from numpy.typing import NDArray
from PIL import Image, ImageFile
from reading.archive_builders import image_file
from torch import Tensor

from typedpipes import Shape, ValidationError
from typedpipes.decoders import CenterCrop, imagehandler
from typedpipes.iter import IterableWrapper

RGBA = np.random.default_rng(0).integers(0, 256, (130, 140, 4), np.uint8)
RGB = RGBA[:4, :5, :3]
DEEP = np.array([[0, 257, 32896, 65535]], np.uint16)


def decoded(data, hint):
    (record,) = IterableWrapper([{".png": data}]).decode(into=TypedDict("R", {"png": hint}))
    return record["png"]


@pytest.mark.filterwarnings("ignore:Palette images with Transparency")
@pytest.mark.parametrize("size", [5, 140])
@pytest.mark.parametrize(
    ("format", "mode"),
    [("PNG", mode) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")]
    + [("JPEG", mode) for mode in ("L", "RGB", "CMYK")]
    + [("WEBP", "RGB"), ("GIF", "P"), ("BMP", "RGB"), ("TIFF", "RGBA")],
)
def test_the_pixels_are_pillows(format, mode, size):
    data = image_file(Image.fromarray(RGBA[:size, :size]).convert(mode), format)
    for wanted in ("L", "RGB", "RGBA"):
        expected = np.asarray(Image.open(io.BytesIO(data)).convert(wanted))
        chw = np.atleast_3d(expected).transpose(2, 0, 1)

        def decode(spec, wanted=wanted):
            return imagehandler(spec.format(wanted.lower()))(format, data)

        np.testing.assert_array_equal(decode("{}8"), expected, strict=True)
        np.testing.assert_array_equal(decode("pil{}"), expected)
        np.testing.assert_array_equal(decode("torch{}8").numpy(), chw, strict=True)
        np.testing.assert_array_equal(decode("torch{}").numpy(), chw / np.float32(255), strict=True)
        assert decode("torch{}8").is_contiguous()
        assert decode("{}8").flags.writeable


@pytest.mark.parametrize(
    ("hint", "shape", "dtype"),
    [
        (Tensor, (3, 4, 5), torch.uint8),
        (np.ndarray, (4, 5, 3), np.uint8),
        (Annotated[Tensor, Shape("1 h w"), torch.float16], (1, 4, 5), torch.float16),
        (Annotated[Tensor, Shape("4 h w"), torch.bfloat16], (4, 4, 5), torch.bfloat16),
        (Annotated[Tensor, Shape("h w")] | None, (4, 5), torch.uint8),
        (Annotated[NDArray[np.float64], Shape("h w 1")], (4, 5, 1), np.float64),
        (NDArray[np.floating], (4, 5, 3), np.float32),
    ],
)
def test_the_annotation_chooses_channels_and_dtype(hint, shape, dtype):
    image = decoded(image_file(RGB), hint)
    assert (tuple(image.shape), image.dtype) == (shape, dtype)
    assert (image.max() <= 1) == ("float" in str(dtype))


@pytest.mark.parametrize("shape", ["3 8 8", "h w 3", "60", "5 h w"])
def test_nothing_is_reshaped_to_fit(shape):
    with pytest.raises(ValidationError, match=r"\(3, 4, 5\)"):
        decoded(image_file(RGB), Annotated[Tensor, Shape(shape)])


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_kept_or_rescaled(format):
    data = image_file(DEEP, format)
    assert decoded(data, np.ndarray).ravel().tolist() == DEEP.ravel().tolist()
    assert decoded(data, NDArray[np.uint8]).ravel().tolist() == [0, 1, 128, 255]
    assert decoded(data, NDArray[np.float64]).ravel().tolist() == (DEEP.ravel() / 65535).tolist()
    assert imagehandler("torchrgb8")("png", data)[2].tolist() == [[0, 1, 128, 255]]
    assert np.asarray(imagehandler("pil")("png", data))[0, :, 0].tolist() == [0, 1, 128, 255]
    with pytest.raises(ValueError, match="don't fit int16"):
        decoded(data, NDArray[np.int16])


def test_float_pixels_are_never_clipped():
    data = image_file(np.array([[-1.5, 300]], np.float32), "TIFF")
    assert decoded(data, Tensor).tolist() == [[[-1.5, 300]]]
    with pytest.raises(ValueError, match="float32"):
        imagehandler("rgb8")("tiff", data)


def test_a_mask_keeps_its_labels():
    mask = Image.frombytes("P", (3, 1), bytes([0, 1, 2]))
    mask.putpalette([0, 0, 0, 128, 0, 0, 0, 128, 0])
    labels = Annotated[Tensor, Shape("h w"), torch.int64]
    assert decoded(image_file(mask), labels).tolist() == [[0, 1, 2]]
    assert decoded(image_file(np.array([[True, False]])), labels).tolist() == [[1, 0]]
    with pytest.raises(ValueError, match="int64 to get its indices"):
        decoded(image_file(mask), Annotated[Tensor, Shape("h w"), torch.uint8])
    with pytest.raises(ValidationError):
        decoded(image_file(RGB), labels)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_photos_come_out_upright(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    stored = np.asarray(Image.open(io.BytesIO(image_file(RGB, format))))
    data = image_file(RGB, format, exif=exif)
    np.testing.assert_array_equal(decoded(data, np.ndarray), np.rot90(stored, -1))
    assert decoded(data, Image.Image).size == (4, 5)


def test_a_damaged_png_gives_an_error_or_the_right_pixels():
    whole, handler = image_file(RGB), imagehandler("rgb8")
    flipped = [whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :] for at in range(len(whole))]
    for data in flipped + [whole[:cut] for cut in range(len(whole))]:
        try:
            pixels = handler("png", data)
        except OSError, ValueError:
            continue
        np.testing.assert_array_equal(pixels, RGB)


def png_of(samples, bits):
    """Pillow writes neither grey of 2 or 4 bits nor colour of 16."""
    height, width, channels = samples.shape
    spelled = np.unpackbits(samples.astype(">u2")[..., None].view(np.uint8), axis=-1)[..., -bits:]
    rows = np.pad(np.packbits(spelled.reshape(height, -1), axis=1), [(0, 0), (1, 0)])
    header = struct.pack(">IIBB3x", width, height, bits, [0, 4, 2, 6][channels - 1])
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks
    )


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.int64])
def test_masks_of_few_bits_keep_their_values(dtype):
    labels = np.array([[0, 1, 2, 3]])
    files = [png_of(labels[..., None], bits) for bits in (2, 4, 8, 16)]
    files += [b"P5 4 1 20\n\0\1\2\3", b"P2 4 1 1000\n0 1 2 3\n"]
    for data in files:
        assert decoded(data, Annotated[Tensor, Shape("h w"), dtype]).tolist() == labels.tolist()
    assert decoded(files[0], Annotated[Tensor, Shape("1 h w")]).tolist() == [[[0, 85, 170, 255]]]
    with pytest.raises(ValueError, match="don't fit uint8"):
        decoded(image_file(DEEP), Annotated[Tensor, Shape("h w"), torch.uint8])


def test_sixteen_bits_of_colour_are_kept():
    pixels = np.random.default_rng(0).integers(0, 1 << 16, (3, 5, 4), np.uint16)
    rgb = pixels[..., :3]
    cases = [(png_of(pixels[..., :n], 16), pixels[..., :n]) for n in (2, 3, 4)]
    cases += [(b"P6 5 3 65535\n" + rgb.astype(">u2").tobytes(), rgb)]
    for data, expected in cases:
        np.testing.assert_array_equal(decoded(data, NDArray[np.uint16]), expected, strict=True)
    colours = Annotated[NDArray[np.float64], Shape("h w 3")]
    np.testing.assert_array_equal(decoded(cases[2][0], colours), rgb / 65535)


def test_pages_and_frames_need_an_axis():
    pages = [Image.fromarray(np.full((2, 3), 40 * n, np.uint8)) for n in range(3)]
    stack = Annotated[Tensor, Shape("t 1 h w")]
    for format in ("GIF", "PNG", "TIFF"):
        data = image_file(pages[0], format, save_all=True, append_images=pages[1:])
        assert decoded(data, stack)[:, 0, 0, 0].tolist() == [0, 40, 80]
    with pytest.raises(ValueError, match="has 3 pages"):
        decoded(data, Tensor)


def test_a_malformed_exif_entry_is_no_reason_to_lose_a_photo():
    turn = struct.pack("<HHIHxx", 0x0112, 3, 1, 6)
    text_as_resolution = struct.pack("<HHI4s", 0x011A, 2, 4, b"abc")
    entries = b"Exif\0\0II*\0\x08\0\0\0\2\0" + turn + text_as_resolution + bytes(4)
    for exif, size in [(entries, (4, 5)), (b"Exif\0\0junkjunk", (5, 4))]:
        for format in ("JPEG", "PNG"):
            assert decoded(image_file(RGB, format, exif=exif), Image.Image).size == size


@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "BMP", "TIFF", "WEBP", "PPM"])
def test_a_cut_image_is_an_error_whatever_pillow_was_told(format, monkeypatch):
    data = image_file(RGBA[..., :3], format)
    whole = decoded(data, np.ndarray)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    np.testing.assert_array_equal(decoded(data, np.ndarray), whole)
    for hint in (np.ndarray, Annotated[Tensor, CenterCrop(8)]):
        with pytest.raises(OSError):
            decoded(data[:-2000], hint)


def test_postscript_is_never_run():
    data = image_file(RGB, "EPS")
    assert imagehandler("pil")("eps", data) is None
    with pytest.raises(OSError, match="starts with b'%!PS"):
        imagehandler("pil")("jpg", data)


@pytest.mark.parametrize("spec", ["", "8", "pil8", "tensor", None])
def test_a_bad_spec_is_refused(spec):
    with pytest.raises(ValueError, match="`imagespec`"):
        imagehandler(spec)
