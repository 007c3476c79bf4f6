"""The ops on map-style pipes. Each is a class, and most are also a method of `MapDataPipe`."""

MYPY = False  # mypy takes this name to be true, and keeps the first import of a name.
if MYPY:
    from typedpipes.map._for_mypy import *

from typedpipes.core.pipes.base import MapDataPipe as MapDataPipe
from typedpipes.core.pipes.validators import MapValidator as MapValidator
from typedpipes.map.combining import *
from typedpipes.map.sources import *
from typedpipes.map.transforming import *
