"""Both checkers must reject each marked line, and mypy with the code that the mark gives."""

from collections.abc import Iterator
from typing import TypedDict

from typedpipes import IterDataPipe, MapDataPipe
from typedpipes.iter import FileLister, Mapper, TarArchiveLoader


class Row(TypedDict):
    text: str


def shout(text: str) -> str:
    return text.upper()


def is_blank(text: str) -> bool:
    return not text


def wrong_function(ints: IterDataPipe[int], texts: IterDataPipe[str]) -> None:
    ints.map(shout)  # rejected: arg-type
    Mapper(ints, shout)  # rejected: arg-type
    ints.map(lambda n: n.upper())  # rejected: attr-defined
    ints.filter(is_blank)  # rejected: arg-type
    texts.filter(shout)  # rejected: arg-type
    ints.flatmap(float)  # rejected: arg-type
    ints.max_token_bucketize(9, str.__len__)  # rejected: arg-type
    ints.batch(2).collate(shout)  # rejected: arg-type
    ints.groupby(shout)  # rejected: arg-type
    texts.demux(2, shout)  # rejected: arg-type
    ints.batch(2).collate(collate_fn=shout)  # rejected: arg-type


def element_taken_for_batch(ints: IterDataPipe[int], texts: IterDataPipe[str]) -> None:
    texts.batch(2).map(shout)  # rejected: arg-type
    texts.map_batches(shout, 2)  # rejected: arg-type
    ints.unbatch()  # rejected: call-arg
    ints.unbatch(1)  # rejected: arg-type
    ints.collate()  # rejected: call-overload
    ints.in_batch_shuffle()  # rejected: misc
    ints.pack(8)  # rejected: misc
    ints.unzip(2)  # rejected: misc


def wrong_stream(names: IterDataPipe[str], ints: IterDataPipe[int]) -> None:
    names.open_files().load_from_tar()  # rejected: misc
    TarArchiveLoader(names.open_files("r"))  # rejected: arg-type
    names.open_files().load_from_zip()  # rejected: misc
    names.open_files().parse_parquet()  # rejected: misc
    names.load_from_tar()  # rejected: misc
    names.readlines()  # rejected: misc
    ints.open_files()  # rejected: misc
    names.open_files("b").decode(into=Row)  # rejected: misc
    names.open_files("b").readlines(return_path=False).map(shout)  # rejected: arg-type


def wrong_key(rows: IterDataPipe[Row]) -> None:
    rows.map(lambda row: row["txet"])  # rejected: typeddict-item
    for row in FileLister("data").open_files().parse_jsonl(into=Row):
        print(row["label"])  # rejected: typeddict-item


def wrong_call(ints: IterDataPipe[int], table: MapDataPipe[int]) -> None:
    ints.shufle()  # rejected: attr-defined
    table.filter(bool)  # rejected: attr-defined
    ints.batch("2")  # rejected: call-overload
    ints.batch(2, drop_lats=True)  # rejected: call-overload
    ints.map(str, on_error="ignore")  # rejected: call-overload
    ints.zip([1, 2])  # rejected: call-overload
    ints.concat(table)  # rejected: arg-type
    ints.pipe(TarArchiveLoader)  # rejected: arg-type
    table.map(shout)  # rejected: arg-type


def wrong_result(ints: IterDataPipe[int]) -> IterDataPipe[str]:
    return ints.shuffle()  # rejected: return-value


class Names(IterDataPipe[str]):
    def __iter__(self) -> Iterator[int]:  # rejected: override
        yield 1
