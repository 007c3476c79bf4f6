"""Mistakes to plant in the programs, each with the earliest check that catches it."""

from pathlib import Path
from typing import NamedTuple

PROGRAMS = {
    path.stem: path.read_text() for path in sorted(Path(__file__).parent.glob("programs/*.py"))
}
STATIC, BEFORE_DATA, RUN = "statically", "before any data", "at run time"


class Mistake(NamedTuple):
    program: str
    right: str
    wrong: str
    caught: str
    #: Part of the line that must be blamed, if the edit is in something that this line uses.
    blamed: str | None = None

    @property
    def source(self):
        assert PROGRAMS[self.program].count(self.right) == 1
        return PROGRAMS[self.program].replace(self.right, self.wrong)

    @property
    def line(self):
        if self.blamed:
            return self.line_of(self.blamed)
        return PROGRAMS[self.program].partition(self.right)[0].count("\n") + 1

    def line_of(self, text):
        return self.source.count("\n", 0, self.source.index(text)) + 1


_BY_PROGRAM = {
    "classification": [
        ('open_files("b")', "open_files()", STATIC, ".load_from_tar"),
        ('photo["jpg"].width', 'photo["png"].width', STATIC),
        ('batch["cls"]', 'batch["label"]', STATIC),
        ('input_col="jpg"', 'input_col="jpeg"', BEFORE_DATA),
        ('"b 3 24 24"), torch.float32', '"b 3 24 24"), torch.uint8', BEFORE_DATA, "into=Batch"),
        ("RandomResizedCrop(24)", "Resize(24)", RUN, ".map(augment"),
        ("ge=0, lt=10", "ge=1, le=10", RUN, ".decode("),
    ],
    "segmentation": [
        (".map(read)", ".starmap(read)", STATIC),
        ("batch.masks", "batch.mask", STATIC),
        ('"masks": -100', '"mask": -100', BEFORE_DATA),
        ('Shape("b h w")', 'Shape("b 1 h w")', BEFORE_DATA, "into=Batch"),
        ("Mask(mask[0])", "Mask(mask)", RUN, ".starmap("),
        ("Mask: torch.int64", "Mask: None", RUN, ".starmap("),
        (', pad={"images": 0, "masks": -100}', "", RUN, "into=Batch"),
    ],
    "fine_tuning": [
        ("encode(review.text)", "review.text", STATIC),
        ('"label": review.label', '"labels": review.label', STATIC),
        ('len(encoded["input_ids"])', 'len(encoded["ids"])', STATIC),
        ('input_col="text"', 'input_col="label"', BEFORE_DATA),
        (", truncation=True, max_length=16", "", RUN, ".map(lambda review"),
        ("WithPadding(tokenizer)", 'WithPadding(tokenizer, return_tensors="np")', RUN, ".map(pad)"),
    ],
    "packing": [
        ('tokenizer.encode(doc["text"])', 'tokenizer.tokenize(doc["text"])', STATIC),
        ('tokens["ids"])', 'tokens["text"])', STATIC),
        ('"targets": ids[1:]', '"targets": ids[1]', STATIC),
        ("    targets: Ann", "    mask: Tensor\n    targets: Ann", BEFORE_DATA, "into=Batch"),
        (".pack(9,", ".pack(8,", RUN, "into=Batch"),
    ],
    "audio": [
        ("len(each.letters)", "len(each.txt)", STATIC),
        (".into(Features)", ".into(Batch)", STATIC, ".threadpool_map("),
        ('input_col="txt"', 'input_col="wav"', BEFORE_DATA),
        (".log().T", ".log()", RUN, ".threadpool_map("),
        (" + 1e-6", "", RUN, ".threadpool_map("),
        ("Literal[16000]", "Literal[8000]", RUN, ".decode("),
    ],
    "table": [
        ("house.rooms or 0", "house.rooms", STATIC),
        ("(features(house), house.price)", "(house.price, features(house))", STATIC),
        ('input_col="price"', 'input_col="prize"', BEFORE_DATA),
        ("rooms: int | None", "rooms: int", RUN, ".parse_csv_as_dict("),
        (", house.rooms or 0", "", RUN, "into=Batch"),
    ],
}
MISTAKES = {
    f"{program}_{number}": Mistake(program, *row)
    for program, rows in _BY_PROGRAM.items()
    for number, row in enumerate(rows)
}
