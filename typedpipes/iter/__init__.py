"""The ops on streams. Each is a class, and most are also a method of every `IterDataPipe`."""

MYPY = False  # mypy takes this name to be true, and keeps the first import of a name.
if MYPY:
    from typedpipes.iter._for_mypy import *

from typedpipes.core.pipes.base import IterDataPipe as IterDataPipe
from typedpipes.core.pipes.validators import Validator as Validator
from typedpipes.core.pipes.wrapper import IterableWrapper as IterableWrapper
from typedpipes.iter.archives import *
from typedpipes.iter.batching import *
from typedpipes.iter.branching import *
from typedpipes.iter.bucketing import *
from typedpipes.iter.caching import *
from typedpipes.iter.collating import *
from typedpipes.iter.combining import *
from typedpipes.iter.concurrency import *
from typedpipes.iter.declaring import *
from typedpipes.iter.decoding import *
from typedpipes.iter.earlier_names import *
from typedpipes.iter.files import *
from typedpipes.iter.flat_mapping import *
from typedpipes.iter.grouping import *
from typedpipes.iter.http import *
from typedpipes.iter.indexing import *
from typedpipes.iter.joining import *
from typedpipes.iter.key_splitting import *
from typedpipes.iter.lines import *
from typedpipes.iter.mapping import *
from typedpipes.iter.packing import *
from typedpipes.iter.selecting import *
from typedpipes.iter.sequencing import *
from typedpipes.iter.shuffling import *
from typedpipes.iter.splitting import *
from typedpipes.iter.tables import *
