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
from typedpipes.hints.display.redaction import redact_path
from typedpipes.iter.files import locations

__all__ = ["HttpReader"]


@functional_datapipe("read_from_http")
class HttpReader(IterDataPipe[tuple[str, IO[bytes]]], kind="map", draws=False):
    """Pair each URL, less its credentials, with a stream of the response's body.

    >>> [url for url, body in HttpReader(["https://ann:secret@example.com/a.tar?token=abc"])]
    ['https://example.com/a.tar?~...']

    The request is made with `requests` at the first read, so that is where a failure is raised, as
    an `OSError`. A body that is cut short is an error. The environment's proxies and certificates
    apply.

    Args:
        timeout: The longest wait, in seconds, for a connection, for more bytes, or for what
            `Retry-After` asks. None waits without limit.
        skip_on_error: Whether to fetch each body before it is yielded, and leave out, with a
            warning, the URLs that fail.
        retries: How many more times to try a request that fails in a way that may pass. The pauses
            between them grow.
        headers: Headers to send.
        params: Query parameters to add to each URL.
        auth: A user name and a password.
        allow_redirects: Whether to follow redirects.
        verify: Whether to check the server's certificate, or the file or folder of certificates to
            check it with.
        kwargs: `cert`, `cookies` and `proxies`, as in `requests`.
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
                    body = spool(chunks_of(body), redact_path(url))
            except Exception as error:
                if self.skip_on_error and not is_machine_fault(error):
                    warnings.warn(f"{error}, skipping", stacklevel=1)
                else:
                    run.fail(error)
            else:
                yield redact_path(url), body

    def __len__(self) -> int:
        return super().__len__() if self.skip_on_error else len(self.source_datapipe)
