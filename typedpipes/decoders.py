"""Turn files into values by their extension, with `routed_decode`, `decode` or a `Decoder`."""

from typedpipes.formats.handlers import (
    Handler,
    audiohandler,
    basichandlers,
    handle_extension,
    imagehandler,
    picklehandler,
)
from typedpipes.formats.routing import Decoder

__all__ = [
    "Decoder",
    "Handler",
    "audiohandler",
    "basichandlers",
    "handle_extension",
    "imagehandler",
    "picklehandler",
]
