"""JSON files and JSON Lines files."""

import json
from collections.abc import Mapping
from typing import IO, Any

from typedpipes.formats.json.values import json_reader
from typedpipes.formats.text.blocks import Block, Blocks, Fault, convert_blocks
from typedpipes.formats.text.lines import bad_byte, read_lines, read_text
from typedpipes.hints import Hint
from typedpipes.hints.display.reprs import short_repr


def check_loads_options(options: Mapping[str, Any]) -> None:
    """Raise now, not at the first file, if `json.loads` does not take these arguments."""
    (options.get("cls") or json.JSONDecoder)(**{k: v for k, v in options.items() if k != "cls"})


def read_json_file(
    stream: IO[Any], hint: Hint, encoding: str, options: Mapping[str, Any]
) -> Blocks[object]:
    """Yield the one value in `stream`. Any `options` go to `json.loads`."""
    text, reader = read_text(stream, encoding), json_reader(hint)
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


def read_json_lines(
    stream: IO[Any], hint: Hint, skip_lines: int, encoding: str, errors: str
) -> Blocks[object]:
    """Yield the value on each line that is not blank."""
    reader = json_reader(hint)

    def read_line(line: str) -> list[object]:
        try:
            return [reader.read(line)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise _bad_line(line, error) from None

    lines = read_lines(stream, skip_lines, encoding, errors)
    return convert_blocks(lines, reader.read_all, read_line)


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
