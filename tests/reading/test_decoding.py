import enum
import gzip
import io
import json
import pickle
import random
from dataclasses import dataclass, field
from typing import IO, Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict

import attrs
import msgspec
import numpy as np
import pydantic
import pytest
import soundfile
import torch
from numpy.typing import NDArray
from reading.archive_builders import image_file, in_memory, tar_of
from torch.utils.data import DataLoader

from typedpipes import Shape, ValidationError, runtime_validation_enabled
from typedpipes.decoders import (
    Decoder,
    Member,
    audiohandler,
    basichandlers,
    handle_extension,
    picklehandler,
)
from typedpipes.formats.archives.samples import group_samples
from typedpipes.formats.decoding.sample_fields import media_decoder
from typedpipes.formats.io import compression
from typedpipes.iter import FileLister, IterableWrapper

DIGIT = image_file(np.zeros((8, 8), np.uint8))


class Sample(TypedDict):
    png: Annotated[torch.Tensor, Shape("1 8 8"), torch.uint8]
    cls: int


class Meta(TypedDict):
    box: tuple[int, int]


class Colour(enum.Enum):
    RED = "red"


def samples(files, **options):
    return in_memory("x.tar", tar_of(files)).load_from_tar().webdataset(**options)


def decoded(member, data, hint, *handlers, name=None):
    name = name or member.partition(".")[0]
    (record,) = samples({f"a.{member}": data}).decode(*handlers, into=TypedDict("R", {name: hint}))
    return record[name]


def saved(save, *arguments, **keywords):
    file = io.BytesIO()
    save(file, *arguments, **keywords)
    return file.getvalue()


def test_grouping():
    paths = ["v1.2/a.seg.png", "v1.2/._a.cls", "v1.2/README", "v1.2/a.cls", "b.cls"]
    assert list(IterableWrapper([(path, 0) for path in paths]).webdataset()) == [
        {"__key__": "v1.2/a", ".seg.png": 0, ".cls": 0},
        {"__key__": "b", ".cls": 0},
    ]
    with pytest.raises(ValueError, match=r"x.tar/a.cls comes twice"):
        list(samples([("a.cls", b"1"), ("a.cls", b"2")]))


def test_files_of_a_sample_that_lie_apart_are_an_error(monkeypatch):
    monkeypatch.setattr("typedpipes.formats.archives.samples._KEYS_REMEMBERED", 16)
    apart = {f"{n}.{kind}": b"1" for kind in ("png", "cls") for n in range(100)}
    members = in_memory("x.tar", tar_of(sorted(apart.items()))).load_from_tar()
    for pipe in (samples(apart, on_error="skip"), members.shuffle(seed=0).webdataset()):
        with pytest.raises(ValueError, match=r"x\.tar/\d+ are not next to each other"):
            list(pipe)
    assert len(list(members.cycle(3).webdataset())) == 300


def test_metadata_and_dotfiles_are_in_no_sample():
    names = ["__meta__.json", "__info__/a.json", ".gitignore", "a.cls", "d/.x.json", "a.txt"]
    assert [list(each) for each in samples(dict.fromkeys(names, b"1"))] == [
        ["__key__", ".cls", ".txt"]
    ]


def test_grouping_does_not_depend_on_what_came_before():
    rng = random.Random(0)
    parts = [["d/", "d.x/", "", "d\\"], ["a", "b", "a.seg", "", "__meta__"], [".png", ".cls", ""]]
    for rule in ("first_dot", "last_dot"):
        for _ in range(300):
            files = [("".join(map(rng.choice, parts)), n) for n in range(4)]
            alone = [each for file in files for each in group_samples([file], rule, None)]
            if len({each["__key__"] for each in alone}) == len(alone):
                assert list(group_samples(files, rule, None)) == alone


def test_one_bad_sample_can_be_skipped():
    files = [("a.cls", b"1"), ("b.cls", b"2"), ("b.cls", b"2"), ("b.txt", b""), ("c.cls", b"3")]
    assert [each["__key__"] for each in samples(files, on_error="skip")] == ["x.tar/a", "x.tar/c"]


def test_a_field_can_name_its_member():
    wav = saved(soundfile.write, np.zeros(640), 8000, format="WAV", subtype="GSM610")
    sound = Annotated[torch.Tensor, Member("wav.data")]
    assert decoded("wav.data", wav, sound | None, name="sound").shape == (1, 640)
    assert decoded("ids.json", b"[1]", list[int], name="ids") == [1]
    assert decoded("ids.json", b"null", torch.Tensor | None, name="ids") is None
    with pytest.raises(ValueError, match=r"Both \.x\.txt and \.x\.cls.*Member"):
        list(samples({"a.x.txt": b"", "a.x.cls": b""}).decode(into=TypedDict("R", {"x": str})))


def test_every_kind_of_record():
    class Model(pydantic.BaseModel):
        label: int = pydantic.Field(alias="cls", le=5)

    class Struct(msgspec.Struct):
        cls: int

    @attrs.define
    class Attrs:
        cls: int = attrs.field(converter=abs)

    class Open(TypedDict, extra_items=str):
        cls: int

    source = samples({"a.cls": b"-3", "a.txt": b"7"})
    for into, record in [
        (Model, Model(cls=-3)),
        (Struct, Struct(-3)),
        (Attrs, Attrs(3)),
        (Open, {"cls": -3, "txt": "7"}),
        (frozendict[str, int], frozendict(cls=-3, txt=7)),
    ]:
        assert list(source.decode(into=into)) == [record]
    assert list(samples({"a.n.json": b"1"}).decode(into=frozendict[str, int])) == [{"n": 1}]
    with pytest.raises(pydantic.ValidationError):
        list(samples({"a.cls": b"6"}).decode(into=Model))


def test_media_of_unknown_name_is_told_by_its_content():
    decode = media_decoder(torch.Tensor)
    for format in ("WAV", "FLAC", "OGG", "MP3"):
        assert decode(saved(soundfile.write, np.zeros(800), 8000, format=format)).ndim == 2
    assert decode(DIGIT).shape == (1, 8, 8)
    assert media_decoder(dict[str, bytes]) is None


def test_keys_with_dots():
    files = {"v1.0.png": DIGIT, "v1.0.cls": b"0", "v1.1.png": DIGIT, "v1.1.cls": b"1"}
    with pytest.raises(ValidationError, match=r"(?s)has \.0\.png, \.0\.cls, \.1\.png.*last_dot"):
        list(samples(files).decode(into=Sample))
    assert [s["cls"] for s in samples(files, key_rule="last_dot").decode(into=Sample)] == [0, 1]


def test_a_bad_record_names_its_member():
    wide = image_file(np.zeros((8, 9), np.uint8))
    pipe = samples({"7.png": wide, "7.cls": b"1"}).decode(into=Sample)
    with pytest.raises(ValidationError) as caught:
        list(pipe)
    headline, expected, found, stage, source = str(caught.value).splitlines()
    assert headline.endswith("subtype of Sample, but found a mismatch at ['png']")
    assert expected == "  expected  Tensor of shape (1, 8, 8), uint8"
    assert found == "  found     Tensor of shape (1, 8, 9), uint8"
    assert stage.startswith("  stage     decode(into=Sample), added at test_decoding.py:")
    assert source == "  source    x.tar/7.png"


@pytest.mark.parametrize(("name", "error"), [("a.json", json.JSONDecodeError), ("a.jpg", OSError)])
def test_a_damaged_file_keeps_its_error_and_gains_its_path(name, error):
    members = in_memory("x.tar", tar_of({name: b"{oops"})).load_from_tar()
    into = TypedDict("R", {name[2:]: Any})
    by_sample = members.webdataset()
    for pipe in (members.routed_decode(), by_sample.decode(), by_sample.decode(into=into)):
        with pytest.raises(error) as caught:
            list(pipe)
        assert f"x.tar/{name}" in caught.value.__notes__[-1]


def test_skipping(caplog):
    files = {"a.png": DIGIT, "a.cls": b"cat", "b.png": DIGIT, "b.cls": b"2", "c.cls": b"3"}
    assert [s["cls"] for s in samples(files).decode(into=Sample, on_error="skip")] == [2]
    assert "x.tar/a.cls" in caplog.text
    assert "the sample has .cls" in caplog.text


def test_record_kinds_and_optional_fields():
    @dataclass
    class Record:
        __key__: str
        txt: str | None
        cls: int = -1
        size: int = field(init=False, default=0)

    class Row(NamedTuple):
        key: str
        count: int

    class Partial(TypedDict):
        count: int
        txt: NotRequired[str]

    source = samples({"a.count": b"4", "a.size": b"9", "a.jpg": b"never decoded"})
    assert list(source.decode(into=Record)) == [Record("x.tar/a", None)]
    assert list(source.decode(into=Row)) == [Row("x.tar/a", 4)]
    assert list(source.decode(into=Partial)) == [{"count": 4}]
    assert source.decode(into=Row).element_type is Row
    assert source.decode().element_type == dict[str, Any]
    with pytest.raises(ValidationError, match=r"source +x\.tar/a\.count"):
        list(samples({"a.count": b"x"}).decode(into=Row))


@pytest.mark.parametrize(
    ("member", "data", "hint", "value"),
    [
        ("cls", b" 7\n", int, 7),
        ("cls", b"007", str, "007"),
        ("cls", b"1", Literal[0, 1], 1),
        ("cls", b"", int | None, None),
        ("cls", b"red\n", Colour, Colour.RED),
        ("cls", b"red", int | str, "red"),
        ("score", b"0.5", float, 0.5),
        ("ok", b"true", bool, True),
        ("txt", b"", str, ""),
        ("json", b"{not json", bytes, b"{not json"),
        ("json", b'{"box": [1, 2]}', Meta, {"box": (1, 2)}),
        ("json", b"null", Meta | None, None),
        ("json.gz", gzip.compress(b"[1]"), list[int], [1]),
    ],
)
def test_the_declared_type_decides(member, data, hint, value):
    assert decoded(member, data, hint) == value


def test_field_names():
    assert decoded("TXT", b"a", str, name="txt") == "a"
    assert decoded("en.txt", b"a", str, name="en_txt") == "a"
    assert decoded("txt.gz", packed := gzip.compress(b"a"), bytes, name="txt_gz") == packed
    assert decoded("mp4", b"a", IO[bytes]).read() == b"a"
    with pytest.raises(ValueError, match=r"Both \.TXT and \.Txt"):
        list(samples({"a.TXT": b"", "a.Txt": b""}).decode(into=TypedDict("R", {"txt": str})))


def test_a_mismatch_inside_json_has_the_whole_path():
    with pytest.raises(ValidationError, match=r"source +x\.tar/a\.json") as caught:
        decoded("json", b'{"box": [1, "2"]}', Meta)
    assert caught.value.path == ("json", "box", 1)


def test_arrays_change_library_but_never_dtype():
    npy = saved(np.save, np.arange(3.0))
    pt = saved(lambda file: torch.save(torch.arange(3), file))
    assert decoded("npy", npy, torch.Tensor).tolist() == [0, 1, 2]
    assert decoded("pt", pt, NDArray[np.int64]).tolist() == [0, 1, 2]
    assert decoded("npz", saved(np.savez, x=[1]), dict[str, np.ndarray])["x"] == [1]
    assert decoded("json", b"[1, 2]", NDArray[np.float32]).tolist() == [1, 2]
    assert decoded("cls", b"3", torch.Tensor).item() == 3
    assert decoded("img", DIGIT, np.ndarray).shape == (8, 8, 1)
    with pytest.raises(ValueError, match="not a numpy file"):
        decoded("npy", b"<html>", np.ndarray)
    for member, data, why in [("npy", npy, "float64"), ("json", b"[1.5]", "fit int32")]:
        with pytest.raises(ValidationError, match=why):
            decoded(member, data, NDArray[np.int32])


def test_audio():
    wav = saved(soundfile.write, np.full((50, 2), 0.5), 8000, format="WAV")
    waveform, rate = audiohandler("WAV", wav)
    assert (waveform.shape, waveform.dtype, rate) == ((2, 50), torch.float32, 8000)
    assert decoded("wav", wav, tuple[torch.Tensor, int])[1] == 8000
    assert decoded("wav", wav, Annotated[torch.Tensor, Shape("2 n")]).unique().tolist() == [0.5]


def test_nothing_is_unpickled_unless_asked():
    data = pickle.dumps(Colour.RED)
    assert list(in_memory("a.pkl", data).routed_decode()) == [("a.pkl", data)]
    with pytest.raises(ValueError, match="picklehandler"):
        decoded("pkl", data, Colour)
    assert decoded("pkl", data, Colour, picklehandler) is Colour.RED
    with pytest.raises(pickle.UnpicklingError):
        basichandlers("pt", saved(lambda file: torch.save(Colour.RED, file)))
    with pytest.raises(ValueError, match="allow_pickle"):
        basichandlers("npy", saved(np.save, np.array([Colour.RED])))


@pytest.mark.parametrize(
    ("name", "data", "value"),
    [
        ("a.TXT", "\ufeffé".encode(), "é"),
        ("a.json", b"null", None),
        ("a.js", b"1", b"1"),
        ("v1.txt/README", b"1", b"1"),
        ("a.cls", b"0", 0),
        ("a.txt.GZ", gzip.compress(b"hi"), "hi"),
        ("a.bin.gz", gzip.compress(b"hi", mtime=0), gzip.compress(b"hi", mtime=0)),
        ("_data/a.cls", b"1", 1),
        ("https://h/a.cls?v=1.2", b"1", 1),
    ],
)
def test_routing(name, data, value):
    for kind in (bytes, io.BytesIO):
        assert list(in_memory(name, data, kind).routed_decode()) == [(name, value)]


def test_the_first_willing_handler_wins():
    decoder = Decoder(lambda extension, data: None, basichandlers)
    decoder.add_handler(handle_extension("en.txt up", bytes.upper))
    pairs = [("a.en.txt", b"a"), ("a.txt", b"a"), ("a.up", b"a"), ("a.cup", b"a")]
    assert list(decoder(pairs).values()) == [b"A", "a", b"A", b"a"]
    assert Decoder(basichandlers, key_fn=lambda name: "cls")(("n", b"1")) == {"n": 1}
    pipe = in_memory("a.txt", b"a").routed_decode()
    pipe.add_handler(handle_extension("txt", len))
    assert list(pickle.loads(pickle.dumps(pipe))) == [("a.txt", 1)]


def test_a_decompression_bomb_is_refused(monkeypatch):
    monkeypatch.setattr(compression, "MAX_DECODED_SIZE", 1000)
    zeros = saved(np.savez_compressed, np.zeros(999))
    for name, data in [("a.txt.gz", gzip.compress(bytes(1001))), ("a.npz", zeros)]:
        with pytest.raises(ValueError, match="limit of 1,000 bytes"):
            Decoder(basichandlers)((name, data))


@pytest.mark.parametrize(
    ("build", "text"),
    [
        (lambda: samples({}).decode(into=int), "`into`"),
        (lambda: list(IterableWrapper(["a.txt"]).webdataset()), "open_files"),
        (lambda: samples({}).decode(Sample), "into=Sample"),
        (lambda: samples({}).decode("torchrgb"), "imagehandler"),
        (lambda: list(in_memory("a.txt", b"").decode()), "routed_decode"),
        (lambda: list(in_memory("a.txt", "", io.StringIO).routed_decode()), "open_files"),
    ],
)
def test_misuse_names_the_fix(build, text):
    with pytest.raises(TypeError, match=text):
        build()


@pytest.mark.parametrize("loose", [False, True])
def test_workers_give_each_whole_sample_once(tmp_path, loose):
    for n in range(9):
        files = {f"{n}.png": DIGIT, f"{n}.cls": b"%d" % n}
        for name, data in (files if loose else {f"{n}.tar": tar_of(files)}).items():
            (tmp_path / name).write_bytes(data)
    files = FileLister(tmp_path).open_files("b")
    pipe = (files if loose else files.load_from_tar()).webdataset().decode(into=Sample)
    with runtime_validation_enabled():
        labels = [s["cls"] for s in DataLoader(pipe, batch_size=None, num_workers=2)]
    assert sorted(labels) == list(range(9))


@pytest.mark.parametrize(
    ("data", "hint"),
    [(b"[1e40]", Annotated[torch.Tensor, torch.float32]), (b"[70000]", NDArray[np.float16])],
)
def test_a_json_number_never_overflows_its_array(data, hint):
    with pytest.raises(ValidationError, match="not all of its items fit"):
        decoded("json", data, hint)


def test_written_arrays_are_those_of_parse_jsonl():
    assert decoded("json", b"[1.5]", torch.Tensor).tolist() == [1.5]
    assert decoded("json", b"[1.5]", Annotated[torch.Tensor, torch.bfloat16]).item() == 1.5
    assert decoded("cls", b"007", torch.Tensor).item() == 7


def test_a_serialized_string_is_not_read_as_text():
    torch.save("hi", file := io.BytesIO())
    assert decoded("pt", file.getvalue(), str) == "hi"
    assert decoded("pkl", pickle.dumps("hi", 0), str, picklehandler) == "hi"
    with pytest.raises(ValueError, match="picklehandler"):
        decoded("pkl", pickle.dumps("hi", 0), str)


def test_a_label_may_have_a_byte_order_mark():
    assert basichandlers("cls", "3".encode("utf-8-sig")) == 3


def test_a_query_is_no_part_of_a_field():
    files = [("https://h/a.txt?v=1.2&sig=x", b"cat"), ("https://h/a.cls?v=1.2&sig=y", b"3")]
    (sample,) = IterableWrapper(files).webdataset().decode()
    assert sample.pop("__key__").startswith("https://h/a?~")
    assert sample == {".txt": "cat", ".cls": 3}


def test_a_question_mark_in_a_remote_member_is_no_query():
    files = IterableWrapper([("s3://b/x.tar/why?.txt", b"so")])
    assert list(files.webdataset().decode()) == [{"__key__": "s3://b/x.tar/why?", ".txt": "so"}]
    assert [value for _, value in files.routed_decode()] == ["so"]


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6, dtype=">i2").reshape(2, 3).T,
        np.array(1.5),
        np.zeros((0, 3)),
        np.array(["text"]),
    ],
)
def test_npy_gives_what_numpy_loads(array):
    np.save(file := io.BytesIO(), array)
    found = basichandlers("npy", file.getvalue())
    np.testing.assert_array_equal(found, array, strict=True)
    assert found.flags.writeable
    with pytest.raises((ValueError, EOFError)):
        basichandlers("npy", file.getvalue()[:-2])
