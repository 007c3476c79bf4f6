"""Turn files into values by their extension, with `routed_decode`, `decode` or a `Decoder`."""

from typedpipes.formats.decoding.handlers import (
    Handler,
    audiohandler,
    basichandlers,
    handle_extension,
    imagehandler,
    picklehandler,
)
from typedpipes.formats.decoding.routing import Decoder

__all__ = [
    "Decoder",
    "Handler",
    "audiohandler",
    "basichandlers",
    "handle_extension",
    "imagehandler",
    "picklehandler",
]
