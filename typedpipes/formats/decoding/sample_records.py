"""Samples to validated records."""

from collections.abc import Callable, Iterable, Mapping
from io import BytesIO
from typing import IO, Any

from typedpipes.formats.archives.samples import KEY
from typedpipes.formats.decoding.handlers import DEFAULT_HANDLERS, Handler
from typedpipes.formats.decoding.routing import UNHANDLED, Decoder
from typedpipes.formats.decoding.sample_fields import Decode, field_decoder, without_none
from typedpipes.formats.io.compression import gunzip
from typedpipes.formats.io.locations import extension_of
from typedpipes.formats.io.streams import read_bytes
from typedpipes.formats.json.conversion import given_fields
from typedpipes.hints import (
    Hint,
    ValidationError,
    compile_check,
    issubinstance,
    issubtype,
    mismatch,
    record_kind,
    unwrap,
)

Sample = Mapping[str, Any]

_MEMBER = "typedpipes_member"
_MEMBERS_SHOWN = 20


def source_of(error: Exception, sample: object) -> str | None:
    """Return the path of the member that caused `error`, or failing that the sample's key."""
    key = sample.get(KEY) if isinstance(sample, Mapping) else None
    member = vars(error).pop(_MEMBER, None)
    if member is None or member.startswith("__"):
        return None if key is None else str(key)
    return member if key is None else f"{key}.{member.removeprefix('.')}"


def sample_decoder(into: Hint, handlers: Iterable[Handler]) -> Callable[[Sample], Any]:
    """Return a function that decodes a sample to the record type `into`, or else by extension."""
    return _by_extension(handlers) if into is None else _RecordDecoder(into, handlers).decode


def _by_extension(handlers: Iterable[Handler]) -> Callable[[Sample], dict[str, Any]]:
    decode_file = Decoder(*handlers, *DEFAULT_HANDLERS).decode_file

    def decode(sample: Sample) -> dict[str, Any]:
        _check_is_sample(sample)
        decoded = dict(sample)
        for member, data in sample.items():
            if isinstance(data, bytes) or hasattr(data, "read"):
                try:
                    name = member if member.startswith(("_", ".")) else f".{member}"
                    decoded[member] = decode_file(name, data)
                except Exception as error:
                    _blaming(member, error)
                    raise
        return decoded

    return decode


class _RecordDecoder:
    """Decodes the members that a record type declares, and checks the result."""

    def __init__(self, into: Hint, handlers: Iterable[Handler]) -> None:
        self._into = into
        self._passes = compile_check(into)
        bare = unwrap(into)[0]
        self._make = None if record_kind(into) == "typeddict" else bare
        fields = given_fields(into)
        claimed = set(map(_usual_member, fields))
        self._fields = {
            name: _Field(name, field.hint, field.required, Decoder(*handlers), claimed)
            for name, field in fields.items()
        }

    def decode(self, sample: Sample) -> Any:
        _check_is_sample(sample)
        values: dict[str, object] = {}
        for name, field in self._fields.items():
            member = field.member_of(sample)
            if member is None:
                if field.required and not field.optional:
                    raise self._missing(field, sample)
                if field.required:
                    values[name] = None
                continue
            try:
                values[name] = field.decode(member, sample[member])
            except ValidationError as error:
                inside = ValidationError.at(
                    self._into, (name, *error.path), error.expected, error.found or str(error)
                )
                raise _blaming(member, inside) from None
            except Exception as error:
                _blaming(member, error)
                raise
        record = values if self._make is None else self._make(**values)
        if self._passes(record):
            return record
        raise self._mismatch(record, sample)

    def _mismatch(self, record: object, sample: Sample) -> Exception:
        error = mismatch(record, self._into)
        for index, field in enumerate(self._fields.values()):
            if error.path[:1] in ((field.name,), (index,)):
                return _blaming(field.member_of(sample), error)
        return error

    def _missing(self, field: _Field, sample: Sample) -> Exception:
        members = [member for member in sample if not member.startswith("__")]
        shown = ", ".join(members[:_MEMBERS_SHOWN]) + ", ..." * (len(members) > _MEMBERS_SHOWN)
        found = f"no such member; the sample has {shown or 'none'}"
        error = ValidationError.at(self._into, (field.name,), field.hint, found)
        if any(extension_of(member) == field.name for member in members):
            error.details["fix"] = 'if the keys have dots, use webdataset(key_rule="last_dot")'
        return error


class _Field:
    def __init__(
        self, name: str, hint: Hint, required: bool, handlers: Decoder, claimed: set[str]
    ) -> None:
        self.name, self.hint, self.required = name, hint, required
        self.optional = unwrap(hint)[0] not in (Any, object) and issubinstance(None, hint)
        self._usual_member = _usual_member(name)
        # A field that may be absent does not stand in for another, as `key` would for `__key__`.
        self._others = set() if required else claimed
        self._handlers = handlers
        self._decoders: dict[str, Decode] = {}
        wanted = without_none(hint)
        self._wants_stream = unwrap(wanted)[0] is not Any and issubtype(wanted, IO[bytes])

    def member_of(self, sample: Sample) -> str | None:
        """Return the member that this field is named for."""
        if self._usual_member in sample:
            return self._usual_member
        own = _plain(self.name)
        for spelling in (own, f"{own}_gz", f"__{own}__"):
            members = [member for member in sample if _plain(member) == spelling]
            members = [member for member in members if member not in self._others]
            if len(members) > 1:
                raise ValueError(f"Both {' and '.join(members)} fit the field {self.name}")
            if members:
                return members[0]
        return None

    def decode(self, member: str, data: Any) -> object:
        """Decode a member's bytes or stream. Any other value is taken as decoded already."""
        if hasattr(data, "read"):
            if self._wants_stream:
                return data
            data = read_bytes(data)
        elif not isinstance(data, bytes):
            return data
        elif self._wants_stream:
            return BytesIO(data)
        if member not in self._decoders:
            self._decoders[member] = self._decoder_for(f".{member.removeprefix('.')}")
        return self._decoders[member](data)

    def _decoder_for(self, name: str) -> Decode:
        untouched = unwrap(without_none(self.hint))[0] is bytes
        if extension_of(name) == "gz" and not (untouched and _plain(name) == _plain(self.name)):
            inner = self._decoder_for(name[:-3])
            return lambda data: inner(gunzip(data))
        default = field_decoder(self.hint, extension_of(name))
        if untouched or not self._handlers.handlers:
            return default
        offer = self._handlers.offer
        return lambda data: default(data) if (value := offer(name, data)) is UNHANDLED else value


def _usual_member(name: str) -> str:
    return name if name.startswith((".", "__")) else f".{name}"


def _plain(name: str) -> str:
    """Return a member's name as a field would spell it: `seg_png` for `.seg.PNG`."""
    return name.removeprefix(".").lower().replace(".", "_").replace("-", "_")


def _check_is_sample(sample: object) -> None:
    if not isinstance(sample, (dict, Mapping)):
        raise TypeError(
            f"Expected a sample from .webdataset(), but found a {type(sample).__name__}. "
            "For (path, stream) pairs, use .routed_decode()"
        )


def _blaming(member: str | None, error: Exception) -> Exception:
    vars(error)[_MEMBER] = member
    return error
