"""HTTP responses as streams."""

import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import IO, Any

lazy import requests
lazy import urllib3

from typedpipes.formats.io.chunks import CHUNK_SIZE, chunks_of, skip, stream_of
from typedpipes.formats.io.compression import decompress, inflate
from typedpipes.formats.io.lazy_streams import LazyStream
from typedpipes.formats.io.locations import hiding_credentials
from typedpipes.formats.io.ranges import RangeReader
from typedpipes.formats.io.spooling import spool
from typedpipes.formats.io.streams import duplicate
from typedpipes.hints.display.redaction import redact, redact_queries

DEFAULT_TIMEOUT = 30.0
DEFAULT_RETRIES = 3

_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_ERRORS_BY_STATUS = {
    401: PermissionError,
    403: PermissionError,
    404: FileNotFoundError,
    410: FileNotFoundError,
}

# requests decodes these too, but it takes a body that is cut for a whole one.
_DECODERS: dict[str, Callable[[Iterator[bytes]], Iterator[bytes]]] = {
    "gzip": partial(decompress, codec="gzip"),
    "x-gzip": partial(decompress, codec="gzip"),
    "deflate": inflate,
    "zstd": partial(decompress, codec="zstd"),
}
# What servers put in `Content-Encoding` for a body that is sent as it is.
_UNENCODED = ("", "identity", "none", "binary", "utf-8", "aws-chunked")
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")

_requesting = ContextVar("requesting", default=False)


def is_http(url: str) -> bool:
    """Tell whether `url` is an HTTP or HTTPS one."""
    return url[:8].lower().startswith(("http://", "https://"))


@dataclass(eq=False, repr=False)
class HttpClient:
    """The settings of a GET request. Failures are `OSError`s that name the URL."""

    timeout: float | None = DEFAULT_TIMEOUT
    retries: int = DEFAULT_RETRIES
    options: Mapping[str, Any] = frozendict()
    """Keywords for `requests.get`."""

    def stream(self, url: str) -> IO[bytes]:
        """Return the body at `url`, which is requested at the first read."""
        if not is_http(url):
            raise ValueError(
                f"Expected an http:// or https:// URL, but found {redact(url)!r}. "
                "For other locations, use .open_files()"
            )
        return LazyStream(partial(RangeReader, _HttpFile(self, url)), redact(url))

    def get(self, url: str, headers: Mapping[str, str]) -> requests.Response:
        """Send a request, with `headers` under the user's own."""
        session = requests.Session()  # A new one, so that no URL sees another's cookies.
        for scheme in ("http://", "https://"):
            session.mount(scheme, _adapter(os.getpid(), self.retries, self.timeout))
        session.headers.update(headers)
        with _requesting.set(True):
            return session.get(url, timeout=self.timeout, stream=True, **self.options)


class _HttpFile:
    """The file at a URL, and what the replies so far have said about it."""

    def __init__(self, client: HttpClient, url: str) -> None:
        self.known_size: int | None = None
        self._client, self._url, self._name = client, url, redact(url)
        self._etag: str | None = None
        self._user_range = "range" in map(str.lower, client.options.get("headers") or ())
        self._has_ranges = False
        self._download: IO[bytes] | None = None

    def size(self) -> int:
        """Ask for the size. Whoever does will seek about, so keep what can't be had in parts."""
        if self._download is None and not self._has_ranges:
            body, is_part = self._request(0, CHUNK_SIZE)
            if is_part:
                body.read()  # That leaves the connection fit for reuse.
            else:
                self._download = spool(chunks_of(body), self._name)
        assert self.known_size is not None
        return self.known_size

    def fetch(self, start: int, count: int | None) -> IO[bytes]:
        if self._download is not None:
            body = duplicate(self._download)
            body.seek(start)
            return body
        body, is_part = self._request(start, count)
        if not is_part:
            skip(body, start)
        return body

    def _request(self, start: int, count: int | None) -> tuple[IO[bytes], bool]:
        """Ask for a part of the file. Return the body, and whether it is that part or the whole."""
        ranged = bool(start or count) and not self._user_range
        headers = {"Accept-Encoding": "identity" if ranged else "gzip"}
        if ranged:
            headers["Range"] = f"bytes={start}-{start + count - 1 if count else ''}"
        with self._failing_plainly():
            response = self._client.get(self._url, headers)
        status, header = response.status_code, response.headers.get
        encoded = header("Content-Encoding", "").lower() not in _UNENCODED
        part = _CONTENT_RANGE.fullmatch(header("Content-Range", "")) if ranged else None
        is_part = status == 206 and not encoded and part is not None and int(part[1]) == start
        try:
            if ranged and not is_part and status in (206, 416):
                # The range is past the end, or counts other bytes than those that we deliver.
                response.close()
                return self._request(0, None)
            if not 200 <= status < 300:
                wait = f". It asks to wait (Retry-After: {header('Retry-After')}): raise timeout="
                raise _ERRORS_BY_STATUS.get(status, OSError)(
                    f"HTTP {status} {response.reason} from {self._name}"
                    + wait * ("Retry-After" in response.headers)
                )
            if status == 206 and not (is_part or self._user_range):
                raise OSError(f"HTTP 206 from {self._name}: it sent only a part of the file")
            if not encoded:
                self._note(int(part[2]) if part else response.raw.length_remaining, header("ETag"))
        except OSError:
            response.close()
            raise
        self._has_ranges |= is_part
        return stream_of(self._body(response, is_part)), is_part

    def _note(self, size: int | None, etag: str | None) -> None:
        for before, now in ((self.known_size, size), (self._etag, etag)):
            if None not in (before, now) and before != now:
                raise OSError(f"{self._name} changed on the server while it was being read")
        self.known_size = self.known_size if size is None else size
        self._etag = etag or self._etag

    def _body(self, response: requests.Response, is_part: bool) -> Iterator[bytes]:
        size = 0
        with response, self._failing_plainly():
            for chunk in _decoded_body(response.raw, self._name):
                size += len(chunk)
                yield chunk
        if not is_part:
            self._note(size, None)

    @contextmanager
    def _failing_plainly(self) -> Iterator[None]:
        """Replace the libraries' errors, which can't all be pickled, and hold secrets."""
        errors = urllib3.exceptions
        with hiding_credentials(self._url):
            try:
                yield
            except (requests.RequestException, errors.HTTPError, EOFError) as error:
                wrapped = error.args[0] if isinstance(error, OSError) and error.args else error
                cause = wrapped.reason if isinstance(wrapped, errors.MaxRetryError) else wrapped
                refused = isinstance(cause, errors.NewConnectionError)  # It derives from a timeout.
                if isinstance(cause, errors.TimeoutError) and not refused:
                    raise TimeoutError(
                        f"Timed out reading {self._name}. To wait longer, raise timeout="
                    ) from None
                reason = redact_queries(redact(str(cause)))
                raise ConnectionError(f"Can't read {self._name}: {reason}") from None


def _decoded_body(raw: urllib3.BaseHTTPResponse, name: str) -> Iterator[bytes]:
    def received(decode: bool) -> Iterator[bytes]:
        while chunk := raw.read1(CHUNK_SIZE, decode_content=decode):
            yield chunk
        if raw.length_remaining:
            raise EOFError(f"{raw.length_remaining:,} bytes are missing")

    header = raw.headers.get("Content-Encoding", "").lower()
    if header == "br" and header in raw.CONTENT_DECODERS:
        return received(decode=True)
    body = received(decode=False)
    for encoding in map(str.strip, reversed(header.split(","))):
        if encoding in _DECODERS:
            # An empty piece would read as the end to the next decoder.
            body = _DECODERS[encoding](filter(None, body))
        elif encoding not in _UNENCODED:
            fix = "Install brotli" if header == "br" else "Have the server send gzip or plain data"
            raise OSError(f"Can't decode the Content-Encoding {header!r} of {name}. {fix}")
    return body


@lru_cache(maxsize=16)
def _adapter(pid: int, retries: int, timeout: float | None) -> requests.adapters.HTTPAdapter:
    """Return this process's connections: a forked worker must not talk over its parent's."""
    for logger in ("connectionpool", "poolmanager", "util.retry"):
        logging.getLogger(f"urllib3.{logger}").addFilter(_redact_record)
    policy = urllib3.Retry(
        total=retries,
        other=0,
        status_forcelist=_TRANSIENT_STATUSES,
        backoff_factor=0.25,
        backoff_jitter=0.1,
        raise_on_status=False,
    )
    if timeout is not None:
        policy = policy.new(retry_after_max=timeout)
    return requests.adapters.HTTPAdapter(pool_maxsize=16, max_retries=policy)


def _redact_record(record: logging.LogRecord) -> bool:
    """Take the secrets out of what urllib3 logs about our own requests."""
    if _requesting.get():
        record.msg, record.args = redact_queries(redact(record.getMessage())), ()
    return True
