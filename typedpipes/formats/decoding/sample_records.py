"""Samples to validated records."""

from collections.abc import Callable, Iterable, Mapping, Set
from io import BytesIO
from typing import IO, Any, Never

from typedpipes.formats.archives.samples import KEY, Member
from typedpipes.formats.decoding.crops import RandomResizedCrop, crop_in
from typedpipes.formats.decoding.handlers import DEFAULT_HANDLERS, Handler
from typedpipes.formats.decoding.routing import UNHANDLED, Decoder
from typedpipes.formats.decoding.sample_fields import Decode, field_decoder, format_of, without_none
from typedpipes.formats.io.compression import gunzip
from typedpipes.formats.io.locations import extension_of
from typedpipes.formats.io.streams import read_bytes
from typedpipes.hints import (
    Field,
    Hint,
    ValidationError,
    compile_check,
    extra_items,
    input_fields,
    issubinstance,
    issubtype,
    mismatch,
    record_builder,
    union_members,
    unwrap,
)

Sample = Mapping[str, Any]

_MEMBER = "typedpipes_member"
_MEMBERS_SHOWN = 20
_WRITTEN_AS = ("json", "txt", "npy", "pt")  # The extensions that `write_tar` adds to a name.


def source_of(error: Exception, sample: object) -> str | None:
    """Return the path of the member that caused `error`, or failing that the sample's key."""
    key = sample.get(KEY) if isinstance(sample, Mapping) else None
    member = vars(error).pop(_MEMBER, None)
    if member is None or member.startswith("__"):
        return None if key is None else str(key)
    return member if key is None else f"{key}.{member.removeprefix('.')}"


def draws(into: Hint) -> bool:
    """Tell whether the record type `into` has a field with a random crop."""
    fields = (input_fields(into) or {}).values()
    return any(isinstance(crop_in(field.hint), RandomResizedCrop) for field in fields)


def sample_decoder(into: Hint, handlers: Iterable[Handler]) -> Callable[[Sample, int], Any]:
    """Return a function that decodes a sample to the record type `into`, or else by extension.

    Its second argument is the seed of that sample's random crops.
    """
    return _by_extension(handlers) if into is None else _RecordDecoder(into, handlers).decode


def _by_extension(handlers: Iterable[Handler]) -> Callable[[Sample, int], dict[str, Any]]:
    decode_file = Decoder(*handlers, *DEFAULT_HANDLERS).decode_file

    def decode(sample: Sample, seed: int) -> dict[str, Any]:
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
        self._build = record_builder(into)
        self._handlers = Decoder(*handlers)
        fields = input_fields(into) or {}
        usual = [_usual_member(name, field) for name, field in fields.items()]
        self._fields = {
            name: _Field(name, field, self._handlers, set(usual), usual[:at].count(usual[at]))
            for at, (name, field) in enumerate(fields.items())
        }
        self._shared = {member for member in usual if usual.count(member) > 1}
        self._extra = extra_items(into)
        self._extra_fields: dict[str, _Field] = {}

    def decode(self, sample: Sample, seed: int) -> Any:
        _check_is_sample(sample)
        if self._shared:  # A stream can be read only once.
            streams = [each for each in self._shared if hasattr(sample.get(each), "read")]
            sample = {**sample, **{each: read_bytes(sample[each]) for each in streams}}
        values: dict[str, object] = {}
        fields = self._fields if self._extra in (object, Never) else self._with_extras(sample)
        for name, field in fields.items():
            member = field.member_of(sample)
            if member is None:
                if field.required and not field.optional:
                    raise self._missing(field, sample)
                if field.required:
                    values[name] = None
                continue
            try:
                values[name] = field.decode(member, sample[member], seed)
            except ValidationError as error:
                inside = ValidationError.at(
                    self._into, (name, *error.path), error.expected, error.found or str(error)
                )
                raise _blaming(member, inside) from None
            except Exception as error:
                _blaming(member, error)
                raise
        record = self._build(values)
        if self._passes(record):
            return record
        raise self._mismatch(record, sample)

    def _with_extras(self, sample: Sample) -> dict[str, _Field]:
        """Add a field for each undeclared member, for a record that keeps those."""
        fields = dict(self._fields)
        taken = {field.member_of(sample) for field in fields.values()}
        for member in sample:
            if member not in taken and not member.startswith("__"):
                if member not in self._extra_fields:
                    stem = _stem(member)[1:]
                    name = stem if stem and extension_of(member) in _WRITTEN_AS else _plain(member)
                    extra = Field(self._extra, required=True, alias=member)
                    self._extra_fields[member] = _Field(name, extra, self._handlers)
                field = self._extra_fields[member]
                fields[_plain(member) if field.name in fields else field.name] = field
        return fields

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
        self,
        name: str,
        field: Field,
        handlers: Decoder,
        claimed: Set[str] = frozenset(),
        view: int = 0,
    ) -> None:
        """`view` counts the earlier fields that read the same member."""
        self.name, self.required = name, field.required
        self.hint = hint = field.hint
        self.optional = unwrap(hint)[0] not in (Any, object) and issubinstance(None, hint)
        self._usual_member = _usual_member(name, field)
        # A field that may be absent does not stand in for another, as `key` would for `__key__`.
        self._others = frozenset() if field.required else claimed
        self._claimed = claimed
        self._crop, self._view = crop_in(hint), view
        self._handlers = handlers
        self._decoders: dict[str, Decode] = {}
        self._last_search: tuple[tuple[str, ...], str | None] = (), None
        wanted = without_none(hint)
        self._wants_stream = unwrap(wanted)[0] is not Any and issubtype(wanted, IO[bytes])

    def member_of(self, sample: Sample) -> str | None:
        """Return the member that this field is named for."""
        if self._usual_member in sample:
            return self._usual_member
        members = tuple(sample)
        if members != self._last_search[0]:
            self._last_search = members, self._search(members)
        return self._last_search[1]

    def _search(self, members: Iterable[str]) -> str | None:
        own = _plain(self._usual_member)
        free = [member for member in members if member not in self._others]
        matches = [
            [member for member in free if _plain(member) == spelling]
            for spelling in (own, f"{own}_gz", f"__{own}__")
        ]
        # A field `ids` takes `.ids.npy`, unless another field is named for that member.
        taken = set(map(_plain, self._claimed))
        matches.append(
            [m for m in free if _stem(m) == self._usual_member and _plain(m) not in taken]
        )
        found = next(filter(None, matches), [])
        if len(found) > 1:
            raise ValueError(
                f"Both {' and '.join(found)} fit the field {self.name}. "
                f'Annotate it with the one that you mean, as in Member("{found[0]}")'
            )
        return next(iter(found), None)

    def decode(self, member: str, data: Any, seed: int) -> object:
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
        if self._crop:
            return self._decoders[member](data, seed + self._view)
        return self._decoders[member](data)

    def _decoder_for(self, name: str) -> Decode:
        untouched = unwrap(without_none(self.hint))[0] is bytes
        if extension_of(name) == "gz" and not (
            untouched and _plain(name) == _plain(self._usual_member)
        ):
            inner = self._decoder_for(name[:-3])
            return lambda data, *seed: inner(gunzip(data), *seed)
        default = field_decoder(self.hint, format_of(name))
        if untouched or self._crop or not self._handlers.handlers:
            return default
        offer = self._handlers.offer
        return lambda data: default(data) if (value := offer(name, data)) is UNHANDLED else value


def _usual_member(name: str, field: Field) -> str:
    metadata = (item for each in union_members(field.hint) for item in unwrap(each)[1])
    name = next((item.name for item in metadata if isinstance(item, Member)), field.alias or name)
    return name if name.startswith((".", "__")) else f".{name}"


def _stem(member: str) -> str:
    return f".{member.removeprefix('.').removesuffix('.gz').rpartition('.')[0]}"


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
