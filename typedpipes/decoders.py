"""Annotations and handlers that tell `decode` and `routed_decode` how to read a file."""

from typedpipes.formats.archives.samples import Member
from typedpipes.formats.decoding.crops import CenterCrop, RandomResizedCrop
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
    "CenterCrop",
    "Decoder",
    "Handler",
    "Member",
    "RandomResizedCrop",
    "audiohandler",
    "basichandlers",
    "handle_extension",
    "imagehandler",
    "picklehandler",
]
