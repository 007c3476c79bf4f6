"""JSON text to values of a declared type."""

from collections.abc import Callable


def json_decoder(hint: object) -> Callable[[bytes | str], object]:
    """Return a function that reads one JSON document as a value of type `hint`."""
    import msgspec

    return msgspec.json.Decoder(hint).decode
