"""JSON files and JSON Lines files."""

import io
import json
from collections.abc import Mapping
from typing import IO, Any

from typedpipes.formats.io.chunks import CHUNK_SIZE, take
from typedpipes.formats.io.streams import stored_size
from typedpipes.formats.json.values import json_reader
from typedpipes.formats.text.blocks import Block, Fault, File, Reading, convert_blocks
from typedpipes.formats.text.lines import Text, bad_byte, beneath_text, is_text, refuse_binary
from typedpipes.hints import Hint
from typedpipes.hints.display.reprs import short_repr

MAX_DOCUMENT = 2 << 30
"""The most bytes in a JSON file that is read whole: 2 GiB."""


def check_loads_options(options: Mapping[str, Any]) -> None:
    """Raise now, not at the first file, if `json.loads` does not take these arguments."""
    (options.get("cls") or json.JSONDecoder)(**{k: v for k, v in options.items() if k != "cls"})


def read_json_file(
    file: File, hint: Hint, encoding: str, options: Mapping[str, Any]
) -> Reading[object]:
    """Yield the one value in `file`. Any `options` go to `json.loads`."""
    text, reader = _document(file.stream, encoding), json_reader(hint)
    if damage := bad_byte(text, encoding):
        yield Fault(damage.object.count(b"\n") + 1, damage)
        return
    try:
        value = reader.from_plain(json.loads(text, **options)) if options else reader.read(text)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            error.add_note("For a file with one JSON value on each line, use parse_jsonl.")
        yield Fault(error.lineno, error)
    else:
        yield Block((0,), (value,))


def _document(stream: IO[Any], encoding: str) -> str:
    """Return all of a stream's text, with bad bytes left for `bad_byte` to find."""
    stream, encoding, errors = beneath_text(stream, encoding, "strict")
    whole: Any = io.StringIO(newline="") if is_text(stream) else io.BytesIO()
    whole.writelines(take(stream, CHUNK_SIZE))
    if whole.tell() == CHUNK_SIZE:  # By now a server has told the size.
        _check_size(stored_size(stream) or 0)
        whole.writelines(take(stream, MAX_DOCUMENT))
    _check_size(whole.tell())
    content = whole.getvalue()
    if isinstance(content, bytes):
        refuse_binary(content)
        content = content.decode(encoding, "surrogateescape" if errors == "strict" else errors)
    return str(content).removeprefix("\ufeff")


def _check_size(size: int) -> None:
    if size > MAX_DOCUMENT:
        raise ValueError(
            f"The file is larger than the limit of {MAX_DOCUMENT:,} bytes for one JSON document, "
            "which must fit in memory whole. Write one record on each line, and use parse_jsonl."
        )


def read_json_lines(
    file: File, hint: Hint, skip_lines: int, encoding: str, errors: str
) -> Reading[object]:
    """Yield the value on each line that is not blank."""
    reader = json_reader(hint)

    def read_line(line: str) -> list[object]:
        try:
            return [reader.read(line)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise _bad_line(line, error) from None

    text = Text.of(file, encoding, errors)
    lines = text.plain_lines(skip_lines, strip_newline=True, decode=True)
    return text.with_save_points(convert_blocks(lines, reader.read_all, read_line))


def _bad_line(line: str, error: json.JSONDecodeError) -> ValueError:
    if line.strip() in ("[", "{") or line.rstrip().endswith("},"):
        advice = "If the whole file is one JSON document, use parse_json_files."
    elif line.lstrip().startswith(("{", "[")):
        advice = "Repair it, or pass on_error='skip'."
    else:
        advice = "If it stands above the data, pass skip_lines=."
    return ValueError(
        f"The line {short_repr(line)} is not JSON: {error.msg.removesuffix(' at')} "
        f"at column {error.colno}. {advice}"
    )
