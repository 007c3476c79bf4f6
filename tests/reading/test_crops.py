import io
from typing import Annotated, TypedDict

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from reading.archive_builders import image_file
from torch import Tensor
from torchvision.transforms import v2

from typedpipes import DataLoader2, Shape
from typedpipes.decoders import CenterCrop, Member, RandomResizedCrop
from typedpipes.formats.decoding.sample_fields import media_decoder
from typedpipes.iter import IterableWrapper

pytestmark = pytest.mark.usefixtures("often")

NOISE = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
PHOTO = Image.fromarray(NOISE).resize((403, 301), Image.Resampling.BICUBIC)


def whole(data):
    return v2.functional.pil_to_tensor(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return {"exif": exif}


@pytest.mark.parametrize("size", [(400, 300), (60, 500), (900, 40)])
def test_regions_follow_torchvisions_distribution(size):
    torch.manual_seed(0)
    image, theirs, crop = (
        torch.empty(0, size[1], size[0]),
        v2.RandomResizedCrop(8),
        RandomResizedCrop(8),
    )
    count = 800
    drawn = [theirs.make_params([image]) for _ in range(count)]
    expected = np.array([[p["left"], p["top"], p["width"], p["height"]] for p in drawn])
    found = np.array([crop.region(*size, seed).box for seed in range(count)])
    found[:, 2:] -= found[:, :2]
    for ours, reference in zip(found.T, expected.T, strict=True):
        # Kolmogorov and Smirnov's distance, against its bound for p = 0.001.
        gaps = [abs((ours <= x).mean() - (reference <= x).mean()) for x in np.unique(ours)]
        assert max(gaps) < 1.95 * (2 / count) ** 0.5


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("PNG", {}),
        ("JPEG", {}),
        ("JPEG", {"progressive": True}),
        ("JPEG", {"restart_marker_rows": 1, "progressive": True, "subsampling": 0}),
        ("JPEG", {"restart_marker_blocks": 3}),
        ("JPEG", turned(6)),
        ("JPEG", turned(3)),
        ("JPEG", turned(8)),
    ],
)
@pytest.mark.parametrize("size", [(200, 224), (30, 32)])
def test_the_pixels_are_torchvisions(format, options, size):
    data, crop = image_file(PHOTO, format, **options), RandomResizedCrop(size)
    decode, image = media_decoder(Annotated[Tensor, crop]), whole(data)
    for seed in range(12):
        region = crop.region(image.shape[2], image.shape[1], seed)
        part = image[:, region.top : region.bottom, region.left : region.right]
        found = decode(data, seed)
        error = (found.float() - v2.functional.resize(part, size)).abs().mean()
        # A JPEG that is scaled down while it is decoded may be off by half a pixel.
        assert error <= (8 if format == "JPEG" and region.shrinkage >= 2 else 0)
        assert found.is_contiguous()


def test_fine_stripes_do_not_alias():
    stripes = np.tile(np.array([0, 255], np.uint8), (600, 300))
    for format in ("PNG", "JPEG"):
        found = media_decoder(Annotated[Tensor, CenterCrop(50, resize=67)])(
            image_file(stripes, format)
        )
        assert 120 < found.min() <= found.max() < 135


@pytest.mark.parametrize("resize", [None, 256])
@pytest.mark.parametrize("size", [224, (101, 500), 450])
def test_center_crop_is_torchvisions(size, resize):
    image = whole(data := image_file(PHOTO, "JPEG"))
    expected = v2.CenterCrop(size)(v2.Resize(resize)(image) if resize else image)
    assert media_decoder(Annotated[Tensor, CenterCrop(size, resize=resize)])(data).equal(expected)


class Views(TypedDict):
    png: Annotated[Tensor, Shape("1 16 16"), torch.float32, RandomResizedCrop(16)]
    again: Annotated[Tensor, torch.float32, Member("png"), RandomResizedCrop(16)]
    mask: Annotated[Tensor, Shape("16 16"), torch.int64, RandomResizedCrop(16)]


def views():
    ramp = np.tile(np.arange(200, dtype=np.uint8), (150, 1))
    sample = {".png": image_file(ramp), ".mask.png": image_file(ramp // 10 * 10)}
    return IterableWrapper([sample] * 12).decode(into=Views)


def test_a_mask_shares_its_photos_crop_and_a_second_view_does_not():
    for record in views():
        assert (record["png"][0] * 255 - record["mask"] - 4.5).abs().max() < 7
        assert not (record["mask"] % 10).any()
        assert not record["png"].equal(record["again"])


@pytest.mark.parametrize("workers", [0, 2])
def test_crops_differ_by_element_and_epoch_and_resume_exactly(workers):
    def loader():
        return DataLoader2(
            views().shuffle(buffer_size=3), batch_size=None, num_workers=workers, seed=1
        )

    def pixels(records):
        return [record["png"].numpy().tobytes() for record in records]

    first = loader()
    epoch = iter(first)
    head = pixels(next(epoch) for _ in range(5))
    state = first.state_dict()
    tail = pixels(epoch)
    assert len({*head, *tail, *pixels(first)}) == 24
    resumed = loader()
    resumed.load_state_dict(state)
    assert pixels(resumed) == tail


@pytest.mark.parametrize(
    ("build", "error", "text"),
    [
        (lambda: RandomResizedCrop(0), ValueError, "`size`"),
        (lambda: RandomResizedCrop(8, scale=(1, 0.5)), ValueError, "`scale`"),
        (lambda: CenterCrop(8, resize=0), ValueError, "`resize`"),
        (lambda: media_decoder(Annotated[Image.Image, CenterCrop(8)]), TypeError, "Tensor"),
        (lambda: media_decoder(Annotated[Tensor, CenterCrop(8), CenterCrop(9)]), TypeError, "one"),
    ],
)
def test_misuse(build, error, text):
    with pytest.raises(error, match=text):
        build()
