"""HTTP responses as streams."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import IO, TYPE_CHECKING
from urllib.parse import unquote, urlencode, urlsplit

from typedpipes.formats.io.chunks import CHUNK_SIZE, stream_of
from typedpipes.formats.io.compression import decompress, inflate
from typedpipes.formats.io.lazy_streams import LazyStream
from typedpipes.formats.io.locations import hiding_credentials
from typedpipes.hints.display.redaction import redact, redact_queries

if TYPE_CHECKING:
    import urllib3

DEFAULT_TIMEOUT = 30.0
DEFAULT_RETRIES = 3

_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_ERRORS_BY_STATUS = {
    401: PermissionError,
    403: PermissionError,
    404: FileNotFoundError,
    410: FileNotFoundError,
}

# urllib3 decodes these too, but it takes a body that is cut for a whole one.
_DECODERS: dict[str, Callable[[Iterator[bytes]], Iterator[bytes]]] = {
    "gzip": partial(decompress, codec="gzip"),
    "x-gzip": partial(decompress, codec="gzip"),
    "deflate": inflate,
    "zstd": partial(decompress, codec="zstd"),
}
# What servers put in `Content-Encoding` for a body that is sent as it is.
_UNENCODED = ("", "identity", "none", "binary", "utf-8", "aws-chunked")

_requesting = ContextVar("requesting", default=False)


def is_http(url: str) -> bool:
    """Tell whether `url` is an HTTP or HTTPS one."""
    return url[:8].lower().startswith(("http://", "https://"))


@dataclass(eq=False, repr=False)
class HttpClient:
    """The settings of a GET request. Failures are `OSError`s that name the URL."""

    timeout: float | None = DEFAULT_TIMEOUT
    retries: int = DEFAULT_RETRIES
    headers: Mapping[str, str] | None = None
    params: Mapping[str, object] | None = None
    auth: tuple[str, str] | None = None
    allow_redirects: bool = True
    verify: bool | str = True

    def stream(self, url: str) -> IO[bytes]:
        """Return the body at `url`, which is requested at the first read."""
        if not is_http(url):
            raise ValueError(
                f"Expected an http:// or https:// URL, but found {redact(url)!r}. "
                "For other locations, use .open_files()"
            )
        return LazyStream(partial(self._open, url), redact(url), seekable=False)

    def _open(self, url: str) -> IO[bytes]:
        return stream_of(self._body(url))

    def _body(self, url: str) -> Iterator[bytes]:
        with hiding_credentials(url), _as_os_errors(redact(url)):
            response = self._get(url)
            try:
                if not 200 <= response.status < 300:
                    kind = _ERRORS_BY_STATUS.get(response.status, OSError)
                    raise kind(f"HTTP {response.status} {response.reason} from {redact(url)}")
                if response.status == 206 and "range" not in map(str.lower, self.headers or ()):
                    raise OSError(f"HTTP 206 from {redact(url)}: it sent only a part of the file")
                yield from _decoded_body(response, redact(url))
            finally:
                response.close()  # A connection whose body was read has gone back to the pool.
                response.release_conn()

    def _get(self, url: str) -> urllib3.BaseHTTPResponse:
        import urllib3

        parts = urlsplit(url)
        query = "&".join(filter(None, [parts.query, urlencode(self.params or {}, doseq=True)]))
        host = parts.netloc.rpartition("@")[2]
        headers = urllib3.HTTPHeaderDict(
            urllib3.make_headers(
                basic_auth=":".join(self.auth) if self.auth else _userinfo(url),
                accept_encoding="gzip",
            )
        )
        headers.update(self.headers or {})
        retries = urllib3.Retry(
            total=None,
            connect=self.retries,
            read=self.retries,
            status=self.retries,
            other=0,
            redirect=20,
            status_forcelist=_TRANSIENT_STATUSES,
            backoff_factor=0.25,
            backoff_jitter=0.1,
            raise_on_status=False,
        )
        requesting = _requesting.set(True)
        try:
            return _pool(os.getpid(), _proxy_for(parts.scheme, host), self.verify).request(
                "GET",
                parts._replace(netloc=host, query=query).geturl(),
                headers=headers,
                timeout=self.timeout,
                retries=retries,
                redirect=self.allow_redirects,
                preload_content=False,
            )
        finally:
            _requesting.reset(requesting)


def _decoded_body(response: urllib3.BaseHTTPResponse, name: str) -> Iterator[bytes]:
    def received(decode: bool) -> Iterator[bytes]:
        while chunk := response.read1(CHUNK_SIZE, decode_content=decode):
            yield chunk
        if response.length_remaining:
            raise EOFError(f"{response.length_remaining:,} bytes are missing")

    header = response.headers.get("Content-Encoding", "").lower()
    if header == "br" and header in response.CONTENT_DECODERS:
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


@contextmanager
def _as_os_errors(name: str) -> Iterator[None]:
    """Replace urllib3's errors, which can't all be pickled, and may quote a redirect's secrets."""
    from urllib3 import exceptions

    try:
        yield
    except (exceptions.HTTPError, EOFError) as error:
        cause = error.reason if isinstance(error, exceptions.MaxRetryError) else error
        refused = isinstance(cause, exceptions.NewConnectionError)  # It derives from a timeout.
        if isinstance(cause, exceptions.TimeoutError) and not refused:
            raise TimeoutError(
                f"Timed out reading {name}. To wait longer, raise timeout="
            ) from None
        raise ConnectionError(f"Can't read {name}: {redact_queries(str(cause))}") from None


def _userinfo(url: str) -> str | None:
    parts = urlsplit(url)
    return unquote(f"{parts.username}:{parts.password or ''}") if parts.username else None


def _proxy_for(scheme: str, host: str) -> str | None:
    from urllib.request import getproxies, proxy_bypass

    proxy = getproxies().get(scheme)
    return proxy if proxy and not proxy_bypass(host) else None


@lru_cache(maxsize=16)
def _pool(pid: int, proxy: str | None, verify: bool | str) -> urllib3.PoolManager:
    """Return this process's connections: a forked worker must not talk over its parent's."""
    import urllib3

    for logger in ("connectionpool", "poolmanager", "util.retry"):
        logging.getLogger(f"urllib3.{logger}").addFilter(_redact_record)
    manager: Callable[..., urllib3.PoolManager] = urllib3.PoolManager
    if proxy:
        proxy = proxy if "://" in proxy else f"http://{proxy}"
        login = urllib3.make_headers(proxy_basic_auth=_userinfo(proxy))
        manager = partial(urllib3.ProxyManager, proxy, proxy_headers=login)
    return manager(
        maxsize=16,
        cert_reqs="CERT_REQUIRED" if verify else "CERT_NONE",
        ca_certs=verify if isinstance(verify, str) else None,
    )


def _redact_record(record: logging.LogRecord) -> bool:
    """Take the secrets out of what urllib3 logs about our own requests."""
    if _requesting.get():
        record.msg, record.args = redact_queries(redact(record.getMessage())), ()
    return True
