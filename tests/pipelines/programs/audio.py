"""Speech recognition from shards of recordings, with torchaudio's transforms."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import torch
from torch import Tensor
from torchaudio.transforms import MelSpectrogram

from typedpipes import DataLoader2, Finite, Shape
from typedpipes.iter import FileLister


@dataclass
class Clip:
    wav: tuple[Annotated[Tensor, Shape("1 n")], Literal[16000]]
    txt: str


@dataclass
class Features:
    frames: Annotated[Tensor, Shape("t 20"), Finite]
    length: int
    letters: list[int]


@dataclass
class Batch:
    frames: Annotated[Tensor, Shape("b t 20"), torch.float32]
    length: Annotated[Tensor, Shape("b"), torch.int64]
    letters: Annotated[Tensor, Shape("b u"), torch.int64]


mel = MelSpectrogram(16000, n_mels=20)


def normalize(transcript: str) -> str:
    return transcript.lower().strip()


def featurize(clip: Clip) -> Features:
    frames = (mel(clip.wav[0])[0] + 1e-6).log().T
    return Features(frames, len(frames), list(clip.txt.encode()))


def loader(root: Path) -> DataLoader2[Batch]:
    features = (
        FileLister(root, "speech-*.tar")
        .open_files("b")
        .load_from_tar()
        .webdataset()
        .decode(into=Clip)
        .into(Clip)
        .map(normalize, input_col="txt")
        .into(Features)
        .threadpool_map(featurize, max_workers=2)
        .filter(lambda each: each.length > len(each.letters))
    )
    return DataLoader2(features, 4, into=Batch, pad=0)


def train(root: Path) -> None:
    model = torch.nn.Linear(20, 128)
    for batch in loader(root):
        scores = model(batch.frames).log_softmax(2).transpose(0, 1)
        torch.nn.functional.ctc_loss(
            scores, batch.letters, batch.length, batch.letters.gt(0).sum(1)
        )
