import io
from typing import Annotated, TypedDict

import numpy as np
import pytest
import torch
from numpy.typing import NDArray
from PIL import Image
from reading.archive_builders import image_file
from torch import Tensor

from typedpipes import Shape, ValidationError
from typedpipes.decoders import imagehandler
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


def test_postscript_is_never_run():
    data = image_file(RGB, "EPS")
    assert imagehandler("pil")("eps", data) is None
    with pytest.raises(OSError, match="starts with b'%!PS"):
        imagehandler("pil")("jpg", data)


@pytest.mark.parametrize("spec", ["", "8", "pil8", "tensor", None])
def test_a_bad_spec_is_refused(spec):
    with pytest.raises(ValueError, match="`imagespec`"):
        imagehandler(spec)
