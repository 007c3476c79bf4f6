"""Finding a trainer on the call stack."""

import sys
from types import FrameType


def module_of(frame: FrameType) -> str:
    """The name of the module whose code is running in `frame`."""
    return str(frame.f_globals.get("__name__"))


def call_from(*modules: str) -> FrameType | None:
    """The innermost call that is under way in one of these modules."""
    frame: FrameType | None = sys._getframe(1)
    while frame and module_of(frame) not in modules:
        frame = frame.f_back
    return frame
