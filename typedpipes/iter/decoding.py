"""Grouping files into samples, and decoding them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import repeat
from typing import IO, Any, get_args, overload

from typedpipes.core.model.arguments import OnError, error_policy
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.pipes.wrapper import as_pipe
from typedpipes.core.run.failures import located
from typedpipes.core.run.passes import running
from typedpipes.core.run.rng import derive_seed
from typedpipes.formats.archives.samples import KeyRule, SplitSampleError, group_samples
from typedpipes.formats.decoding.handlers import DEFAULT_HANDLERS, Handler
from typedpipes.formats.decoding.routing import Decoder
from typedpipes.formats.io.locations import extension_of
from typedpipes.formats.io.streams import named
from typedpipes.hints import Hint, describe, record_kind
lazy from typedpipes.formats.decoding.sample_records import draws, sample_decoder, source_of

__all__ = ["RoutedDecoder", "SampleDecoder", "WebDataset"]


@functional_datapipe("webdataset")
class WebDataset(IterDataPipe[dict[str, Any]], kind="whole", scope="file", saves=True, draws=False):
    """Join neighbouring `(path, data)` pairs that differ only in extension into a dict each.

    >>> files = IterableWrapper([("d/a.png", b"A"), ("d/a.cls", b"0"), ("d/b.png", b"B")])
    >>> list(files.webdataset())
    [{'__key__': 'd/a', '.png': b'A', '.cls': b'0'}, {'__key__': 'd/b', '.png': b'B'}]

    A file that comes twice in a sample is an error. So is a sample whose files are not next to each
    other, and that one can't be skipped. Dotfiles, `__meta__` entries and names with no dot, such
    as `LICENSE`, are in no sample.

    Args:
        key_rule: Where the key ends. With `"first_dot"`, `a.seg.png` is the member `.seg.png` of
            `a`. Use `"last_dot"` for names like `v1.0.jpg`.
        on_error: What becomes of a sample with a repeated file: `"raise"`, `"skip"`, or a function
            that is given the error.
    """

    def __init__(
        self,
        source_datapipe: Iterable[tuple[str, object]],
        *,
        key_rule: KeyRule = "first_dot",
        on_error: OnError = "raise",
    ) -> None:
        if key_rule not in get_args(KeyRule.__value__):
            raise ValueError(f'`key_rule` must be "first_dot" or "last_dot" but got {key_rule!r}')
        self.source_datapipe = as_pipe(source_datapipe)
        self.key_rule = key_rule
        self.on_error = error_policy(on_error)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        run = running(self)
        save = partial(run.save_point, reread=True) if run.saves else None
        try:
            yield from group_samples(self.source_datapipe, self.key_rule, run.fail, save)
        except SplitSampleError as error:  # Its first half has gone out, so skipping is no cure.
            raise located(error, self) from None


@functional_datapipe("decode")
class SampleDecoder[T](IterDataPipe[T], kind="map", draws=False):
    """Decode each sample of `webdataset()` to a validated record, or else each field by extension.

    >>> from typing import NamedTuple
    >>> class Sample(NamedTuple):
    ...     txt: str
    ...     cls: int
    >>> samples = IterableWrapper([("a.txt", b"cat"), ("a.cls", b"3")]).webdataset()
    >>> list(samples.decode(into=Sample)), list(samples.decode())
    ([Sample(txt='cat', cls=3)], [{'__key__': 'a', '.txt': 'cat', '.cls': 3}])

    Each field of `into` is named for a member, as in `png` or `seg_png`, or names one with
    `Member`. Only those members are decoded, each to its declared type. An image is resized only if
    its field is annotated with a `RandomResizedCrop` or a `CenterCrop`.

    Args:
        handlers: Functions of an extension and bytes, which are tried before the built-in decoding.
        into: The record type: a TypedDict, NamedTuple, dataclass, attrs class, pydantic model,
            msgspec `Struct` or `frozendict`.
        seed: The seed of random crops. With None, they follow the run's seed.
        on_error: What becomes of a sample that can't be decoded or does not fit: `"raise"`,
            `"skip"`, or a function that is given the error.
    """

    @overload
    def __init__(
        self: SampleDecoder[dict[str, Any]],
        datapipe: Iterable[Mapping[str, Any]],
        *handlers: Handler,
        into: None = None,
        seed: int | None = None,
        on_error: OnError = "raise",
    ) -> None: ...
    @overload
    def __init__(
        self,
        datapipe: Iterable[Mapping[str, Any]],
        *handlers: Handler,
        into: type[T],
        seed: int | None = None,
        on_error: OnError = "raise",
    ) -> None: ...
    def __init__(
        self,
        datapipe: Iterable[Mapping[str, Any]],
        *handlers: Handler,
        into: type[T] | None = None,
        seed: int | None = None,
        on_error: OnError = "raise",
    ) -> None:
        if into is not None and record_kind(into) is None:
            raise TypeError(
                f"`into` must be a record type, such as a TypedDict, but got {describe(into)}"
            )
        if any(record_kind(each) for each in handlers if isinstance(each, type)):
            raise TypeError("Pass the record type by keyword, as in decode(into=Sample)")
        self.datapipe = as_pipe(datapipe)
        self.handlers = Decoder(*handlers).handlers
        self.record_type = into
        self.seed = seed
        self._draws = into is not None and draws(into)
        self.declare(random=self._draws)
        self.on_error = error_policy(on_error)

    def _element_type(self) -> Hint:
        return self.record_type or dict[str, Any]

    def __iter__(self) -> Iterator[T]:
        run, decode = running(self), sample_decoder(self.record_type, self.handlers)
        seeds: Iterator[int] = repeat(0)
        if self._draws:
            seeds = map(partial(derive_seed, run.seed(self.seed)), run.positions)
        for sample, seed in zip(self.datapipe, seeds, strict=False):
            try:
                record = decode(sample, seed)
            except Exception as error:
                run.fail(error, source=source_of(error, sample))
            else:
                yield record

    def __len__(self) -> int:
        return self._length_unless_skipping(self.datapipe, self.on_error)


@functional_datapipe("routed_decode")
class RoutedDecoder(IterDataPipe[tuple[str, Any]], kind="map", draws=False):
    """Decode each `(path, data)` pair with the first of `handlers` that takes its extension.

    >>> list(IterableWrapper([("a.json", b"[1]"), ("a.xyz", b"?")]).routed_decode())
    [('a.json', [1]), ('a.xyz', b'?')]

    A file that no handler takes stays bytes. See `typedpipes.decoders.Decoder` for the rules.

    Args:
        handlers: Functions of an extension and bytes. They replace the defaults, which are
            `basichandlers` and `imagehandler("torch")`.
        key_fn: Makes what the handlers are given from a path. The default is its extension, in
            lower case.
        on_error: What becomes of a file that can't be decoded: `"raise"`, `"skip"`, or a function
            that is given the error.
    """

    def __init__(
        self,
        datapipe: Iterable[tuple[str, IO[bytes] | bytes]],
        *handlers: Handler,
        key_fn: Callable[[str], str] = extension_of,
        on_error: OnError = "raise",
    ) -> None:
        self.datapipe = as_pipe(datapipe)
        self.decoder = Decoder(*(handlers or DEFAULT_HANDLERS), key_fn=key_fn)
        self.on_error = error_policy(on_error)

    def add_handler(self, *handler: Handler) -> None:
        """Put more handlers ahead of those that it has.

        Args:
            handler: Functions of an extension and bytes.
        """
        self.decoder.add_handler(*handler)

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        run = running(self)
        for pair in self.datapipe:
            path = None
            try:
                path, data = named(pair)
                value = self.decoder.decode_file(path, data)
            except Exception as error:
                run.fail(error, source=path)
            else:
                run.source = path
                yield path, value

    def __len__(self) -> int:
        return self._length_unless_skipping(self.datapipe, self.on_error)
