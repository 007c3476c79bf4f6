"""Reading over HTTP."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

from typedpipes.core.model.arguments import at_least
from typedpipes.core.pipes.base import IterDataPipe
from typedpipes.core.pipes.registry import functional_datapipe
from typedpipes.core.run.passes import running
from typedpipes.formats.io.chunks import chunks_of
from typedpipes.formats.io.faults import is_machine_fault
from typedpipes.formats.io.http import DEFAULT_RETRIES, DEFAULT_TIMEOUT, HttpClient
from typedpipes.formats.io.locations import path_text
from typedpipes.formats.io.spooling import spool
from typedpipes.hints import describe
from typedpipes.hints.display.redaction import redact
from typedpipes.iter.files import locations

__all__ = ["HttpReader"]


@functional_datapipe("read_from_http")
class HttpReader(IterDataPipe[tuple[str, IO[bytes]]], kind="map"):
    """Pair each URL, less its credentials, with a stream of the response's body.

    >>> [url for url, body in HttpReader(["https://ann:secret@example.com/a.tar?token=abc"])]
    ['https://example.com/a.tar']

    The request is made at the first read, so that is where a failure is raised, as an `OSError`.
    `timeout` is the longest wait, in seconds, for a connection or for more bytes. A request that
    fails in a way that may pass is tried `retries` more times, with growing pauses or as
    `Retry-After` says. A body that is cut short is an error.

    `skip_on_error=True` fetches each body before it is yielded, and leaves out, with a warning,
    the URLs that fail. The remaining options mean what they do in `requests`.
    """

    def __init__(
        self,
        source_datapipe: Iterable[str],
        timeout: float | None = DEFAULT_TIMEOUT,
        skip_on_error: bool = False,
        *,
        retries: int = DEFAULT_RETRIES,
        headers: Mapping[str, str] | None = None,
        params: Mapping[str, object] | None = None,
        auth: tuple[str, str] | None = None,
        allow_redirects: bool = True,
        verify: bool | str | os.PathLike[str] = True,
        **kwargs: Any,
    ) -> None:
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise ValueError(f"`timeout` must be seconds > 0, or None, but got {describe(timeout)}")
        retries = at_least("retries", retries, 0)
        self.source_datapipe = locations(source_datapipe)
        self.skip_on_error = skip_on_error
        self.declare(kind="flat_map" if skip_on_error else "map")
        if unknown := kwargs.keys() - {"cert", "cookies", "proxies"}:
            raise TypeError(f"`read_from_http` has no option `{min(unknown)}`")
        options = kwargs | {
            "headers": headers,
            "params": params,
            "auth": auth,
            "allow_redirects": allow_redirects,
            "verify": verify if isinstance(verify, bool) else os.fspath(verify),
        }
        self._client = HttpClient(timeout, retries, options)

    def __iter__(self) -> Iterator[tuple[str, IO[bytes]]]:
        run = running(self)
        for location in self.source_datapipe:
            try:
                url = path_text(location)
                body = self._client.stream(url)
                if self.skip_on_error:
                    body = spool(chunks_of(body), redact(url))
            except Exception as error:
                if self.skip_on_error and not is_machine_fault(error):
                    warnings.warn(f"{error}, skipping", stacklevel=1)
                else:
                    run.fail(error)
            else:
                yield redact(url), body

    def __len__(self) -> int:
        return super().__len__() if self.skip_on_error else len(self.source_datapipe)
