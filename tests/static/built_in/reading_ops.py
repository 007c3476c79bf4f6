"""The type of each op that lists, opens, unpacks, parses or decodes."""

from pathlib import Path
from typing import IO, Any, TypeAlias, TypedDict, assert_type

from typedpipes import IterDataPipe
from typedpipes.decoders import basichandlers

BinaryFiles: TypeAlias = IterDataPipe[tuple[str, IO[bytes]]]
TextFiles: TypeAlias = IterDataPipe[tuple[str, IO[str]]]


class Row(TypedDict):
    text: str


def opening(names: IterDataPipe[str], paths: IterDataPipe[Path]) -> None:
    assert_type(paths.list_files("*.tar"), IterDataPipe[str])
    assert_type(names.list_files_by_fsspec(), IterDataPipe[str])
    assert_type(names.shard_expand(), IterDataPipe[str])
    assert_type(names.open_files(), TextFiles)
    assert_type(names.open_files("rt", encoding="latin-1"), TextFiles)
    assert_type(paths.open_files("b"), BinaryFiles)
    assert_type(names.open_files_by_fsspec(), TextFiles)
    assert_type(names.open_files_by_fsspec("rb"), BinaryFiles)
    assert_type(names.read_from_http(), BinaryFiles)


def unpacking(binary: BinaryFiles) -> None:
    assert_type(binary.load_from_tar(), BinaryFiles)
    assert_type(binary.load_from_zip(), BinaryFiles)
    assert_type(binary.read_from_tar(), BinaryFiles)
    assert_type(binary.read_from_zip(), BinaryFiles)
    assert_type(binary.decompress(), BinaryFiles)
    assert_type(binary.check_hash({"a.tar": "0f"}), BinaryFiles)


def reading(binary: BinaryFiles, text: TextFiles) -> None:
    assert_type(binary.read_from_stream(), IterDataPipe[tuple[str, bytes]])
    assert_type(text.read_from_stream(), IterDataPipe[tuple[str, str]])
    assert_type(binary.readlines(), IterDataPipe[tuple[str, bytes]])
    assert_type(text.readlines(skip_lines=1), IterDataPipe[tuple[str, str]])
    assert_type(binary.readlines(return_path=False), IterDataPipe[bytes])
    assert_type(binary.readlines(decode=True), IterDataPipe[tuple[str, str]])
    assert_type(binary.readlines(decode=True, return_path=False), IterDataPipe[str])
    assert_type(text.readlines().lines_to_paragraphs(), IterDataPipe[tuple[str, str]])


def parsing(binary: BinaryFiles, text: TextFiles) -> None:
    assert_type(text.parse_jsonl(), IterDataPipe[Any])
    assert_type(binary.parse_jsonl(into=Row), IterDataPipe[Row])
    assert_type(text.parse_jsonl(into=Row, return_path=True), IterDataPipe[tuple[str, Row]])
    assert_type(text.parse_json_files(), IterDataPipe[tuple[str, Any]])
    assert_type(text.parse_json_files(into=list[Row]), IterDataPipe[list[Row]])
    assert_type(text.parse_csv(delimiter=";"), IterDataPipe[list[str]])
    assert_type(text.parse_csv(as_tuple=True), IterDataPipe[tuple[str, ...]])
    assert_type(text.parse_csv(return_path=True), IterDataPipe[tuple[str, list[str]]])
    assert_type(text.parse_csv_as_dict(), IterDataPipe[dict[str, str]])
    assert_type(text.parse_csv_as_dict(into=Row), IterDataPipe[Row])
    assert_type(binary.parse_parquet(), IterDataPipe[dict[str, Any]])
    assert_type(binary.parse_parquet(into=Row), IterDataPipe[Row])


def decoding(binary: BinaryFiles) -> None:
    assert_type(binary.routed_decode(basichandlers), IterDataPipe[tuple[str, Any]])
    assert_type(binary.webdataset(), IterDataPipe[dict[str, Any]])
    assert_type(binary.webdataset().decode(), IterDataPipe[dict[str, Any]])
    assert_type(binary.webdataset().decode(into=Row), IterDataPipe[Row])
