"""Other libraries' datasets as sources. Each is told by what it offers, and none is imported.

Left alone, such a dataset would divide itself among workers, or not, by rules of its own. Here the
run decides, and the dataset is asked for just the share that the run wants.
"""

from typedpipes.core.foreign.hugging_face import HuggingFaceStream, HuggingFaceTable
from typedpipes.core.foreign.reader import Reader
from typedpipes.core.foreign.torch_pipes import TorchPipe
from typedpipes.core.foreign.webdataset import WebPipeline

__all__ = ["Reader", "reader_for"]


def reader_for(source: object) -> Reader | None:
    """What reads a share of `source`, if it is of a kind that is known."""
    kinds = (HuggingFaceTable, HuggingFaceStream, WebPipeline, TorchPipe)
    return next((kind(source) for kind in kinds if kind.reads(source)), None)
