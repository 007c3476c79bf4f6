"""Choosing a handler for each file by its name."""

from collections.abc import Callable, Iterable
from typing import Any, Final

from typedpipes.formats.decoding.handlers import (
    JSON_EXTENSIONS,
    PICKLE_EXTENSIONS,
    Handler,
    SuffixHandler,
    basichandlers,
    picklehandler,
)
from typedpipes.formats.io.compression import gunzip
from typedpipes.formats.io.locations import extension_of
from typedpipes.formats.io.streams import read_bytes
from typedpipes.hints import describe
from typedpipes.hints.display.redaction import redact

UNHANDLED: Final = object()


class Decoder:
    """Decode `(name, data)` pairs to a dict by name, each with the first handler that takes it.

    >>> Decoder(basichandlers)([("a.cls", b"7"), ("a.xyz", b"?"), ("_note", b"hi")])
    {'a.cls': 7, 'a.xyz': b'?', '_note': 'hi'}

    `data` may be a binary stream, which is read and closed. If no handler takes `a.json.gz`, it is
    decompressed and offered as `a.json`. Bytes under a name that starts with `_` are UTF-8
    metadata.

    Args:
        handlers: Functions of an extension and bytes, which return None to pass.
        key_fn: Makes what the handlers are given from a path. The default is its extension, in
            lower case.
    """

    def __init__(self, *handlers: Handler, key_fn: Callable[[str], str] = extension_of) -> None:
        if not callable(key_fn):
            raise TypeError(f"`key_fn` must be callable but got {describe(key_fn)}")
        self.key_fn = key_fn
        self.handlers: list[Handler] = []
        self.add_handler(*handlers)

    def add_handler(self, *handlers: Handler) -> None:
        """Put `handlers` ahead of those that it has.

        Args:
            handlers: Functions of an extension and bytes.
        """
        for handler in handlers:
            if not callable(handler) or isinstance(handler, type):
                raise TypeError(
                    "A handler must be a function of (extension, data), such as "
                    f'imagehandler("pil"), but got {describe(handler)}'
                )
        self.handlers = [*handlers, *self.handlers]

    def decode(self, data: tuple[str, Any] | Iterable[tuple[str, Any]] | None) -> dict[str, Any]:
        """Decode one pair, or a list of them.

        Args:
            data: A `(name, data)` pair, or several.
        """
        single = isinstance(data, tuple) and len(data) == 2 and isinstance(data[0], str)
        pairs: Any = [data] if single else data or ()
        decoded = {}
        for name, content in pairs:
            if name in decoded:
                raise ValueError(f"{redact(name)} comes twice, and a dict can hold only one")
            try:
                decoded[name] = self.decode_file(name, content)
            except Exception as error:
                error.add_note(f"while decoding {redact(name)}")
                raise
        return decoded

    __call__ = decode

    def decode_file(self, name: str, data: Any) -> Any:
        """Return the value of one file, or its bytes if no handler takes it.

        Args:
            name: The file's name or path.
            data: Its bytes, or a binary stream.
        """
        if hasattr(data, "read"):
            data = read_bytes(data)
        elif isinstance(data, bytes) and name.startswith("_") and "/" not in name:
            return data.decode()
        value = self.offer(name, data)
        inner = name[:-3] if name.lower().endswith(".gz") else ""
        if value is UNHANDLED and extension_of(inner) not in ("", "tar"):
            value = self.offer(inner, gunzip(data))
        return data if value is UNHANDLED else value

    def offer(self, name: str, data: bytes) -> object:
        """Return what the first willing handler makes of `data`, or else `UNHANDLED`.

        Args:
            name: The file's name or path.
            data: Its bytes.
        """
        key = self.key_fn(name)
        for handler in self.handlers:
            whole_name = isinstance(handler, SuffixHandler) and self.key_fn is extension_of
            value = handler(name if whole_name and name.lower().endswith(key) else key, data)
            if value is not None or _may_give_none(handler, key):
                return value
        return UNHANDLED


def _may_give_none(handler: Handler, key: str) -> bool:
    """Tell whether a None from `handler` was the file's value, such as JSON's `null`."""
    if handler is basichandlers:
        return key.lower() in JSON_EXTENSIONS
    return handler is picklehandler and key.lower() in PICKLE_EXTENSIONS
