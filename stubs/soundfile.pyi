from typing import IO, Literal, Self

import numpy as np
from numpy.typing import NDArray

class SoundFile:
    channels: int
    frames: int
    samplerate: int
    def __init__(self, file: IO[bytes]) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    def read(
        self, frames: int, *, dtype: Literal["float32"], always_2d: bool
    ) -> NDArray[np.float32]: ...
