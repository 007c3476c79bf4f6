"""Real archives and images, made in memory."""

import io
import tarfile
import zipfile

from PIL import Image

from typedpipes.iter import IterableWrapper


def tar_of(members, mode="w", format=tarfile.GNU_FORMAT):
    """A tar of `(name, content)` pairs. Content that is a dict sets the header's fields."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode, format=format) as tar:
        for name, content in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            if isinstance(content, dict):
                for field, value in content.items():
                    setattr(info, field, value)
                content = b""
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return file.getvalue()


def zip_of(members, compression=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def image_file(image, format="PNG", **options):
    """The bytes of a Pillow image or an array."""
    file = io.BytesIO()
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    image.save(file, format, **options)
    return file.getvalue()


def in_memory(name, data, stream=io.BytesIO):
    """A pipe of one `(name, stream)` pair."""
    return IterableWrapper([(name, stream(data))])


class Trickle(io.RawIOBase):
    """A stream that can't seek, and gives few bytes at a time, as a socket may."""

    def __init__(self, data):
        self._data = io.BytesIO(data)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self._data.readinto(memoryview(buffer)[:333])
