"""Where a run that goes on from a checkpoint of format 1 differs from today's runs.

Such a checkpoint holds only a seed and counts, so the run must be seeded and split as it was then.
Nothing here may change.
"""

from collections import deque
from collections.abc import Mapping, MappingView, Sequence

import numpy as np
import torch

from typedpipes.core.model.node import Graph, Node, contract_of
from typedpipes.core.run.plan.stages import Stage

#: The classes whose loops were known. Any other might draw, and might start pipes of its own.
_KNOWN = frozenset(
    """BatchMapper Batcher Branch BucketBatcher ByKeyGrouper CSVDictParser CSVParser CheckedArgument
    CheckedMapArgument Collator Concater Cycler Decompressor Enumerator FileLister FileOpener Filter
    FlatMapper Grouper HashChecker Header HttpReader InBatchShuffler InMemoryCacheHolder Items
    IterKeyZipper IterToMapConverter IterableWrapper JsonLinesParser JsonParser LengthSetter
    LineReader MapKeyZipper MapToIterConverter MapValidator Mapper MaxTokenBucketizer Multiplexer
    MultiplexerLongest Packer ParagraphAggregator ParquetParser Prefetcher RandomMapper
    RandomSplitter Repeater RoutedDecoder Rows2Columnar SampleDecoder SampleMultiplexer
    SequenceWrapper ShardExpander ShardingFilter Shuffler StreamReader TarArchiveLoader
    ThreadPoolMapper UnBatcher Validator WebDataset ZipArchiveLoader Zipper ZipperLongest""".split()  # noqa: SIM905
)
_ORDERED = (np.ndarray, torch.Tensor, deque, Sequence, Mapping, MappingView, Node)


def _op(pipe: Node) -> str | None:
    """The known class whose loop the pipe runs."""
    loop = "__iter__" if pipe._is_iter_pipe else "__getitem__"
    names = [cls.__name__ for cls in type(pipe).__mro__]
    owner = next(cls.__name__ for cls in type(pipe).__mro__ if loop in vars(cls))
    if "IterableWrapper" in names and not isinstance(vars(pipe)["iterable"], _ORDERED):
        return None
    return owner if owner in _KNOWN and type(pipe)._contract.kind is not None else None


def _opens_pipes(pipe: Node) -> bool:
    wrapped = vars(pipe).get("iterable")
    is_indexed = isinstance(wrapped, Node) and not wrapped._is_iter_pipe
    return is_indexed or _op(pipe) in (None, "FlatMapper", "MapToIterConverter")


def seed_keys(graph: Graph) -> dict[int, int | str]:
    """The pipes that may need a seed, numbered."""
    keys = (
        key for key, (pipe, _) in graph.items() if contract_of(pipe).random or _opens_pipes(pipe)
    )
    return {key: number for number, key in enumerate(keys)}


def opens_pipes(stage: Stage) -> bool:
    """Whether the pipes that the stage's code starts are seeded by counting them on its pass."""
    return stage.settings.format == 1 and (stage.isolated or _opens_pipes(stage.pipe))


def needs_seed(graph: Graph) -> bool:
    """Whether a pipe that users' code starts is one of those that are counted."""
    return bool(seed_keys(graph))


def stops_split(pipe: Node, above: list[Node]) -> bool:
    """Whether the split stayed below this op, though today it moves on. `above` are its readers."""
    if contract_of(pipe).scope == "file":
        return not all(_op(each) in ("TarArchiveLoader", "ZipArchiveLoader") for each in above)
    return contract_of(pipe).endless or _op(pipe) in ("Packer", "SampleMultiplexer")


def is_watched(stage: Stage) -> bool:
    """Whether the stage got generators of its own if it drew for one of its first elements."""
    settings = stage.settings
    in_loader = settings.format == 1 and settings.ranks is not None
    return in_loader and not stage.above_split and _op(stage.pipe) in (None, "Filter", "FlatMapper")
