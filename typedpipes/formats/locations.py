"""Paths and URLs as text: what is safe to show, and what a name says about a file."""

import re

_USERINFO = re.compile(
    r"""
    (?<=://) (?<!abfs://) (?<!abfss://)   # Azure puts the container before the @
    (?: [^/?\s]* @
      | [^/:\s]+ : (?! : | \\ | / | \d+/ ) [^@\s]* @   # a password with a bare slash, not a port
    )
    """,
    re.VERBOSE,
)
_QUERY = re.compile(r"""\?([^\s"'<>?]*=[^\s"<>]*?)(?=::|[:,)']*(?:[\s"<>]|$))""")
_SECRET_PARAMETER = re.compile(
    r"""
    [^=]* (?: sig | token | key | secret | pass | pwd | auth | cred | session | hmac | jwt
            | policy | expires | x-amz- | x-goog- ) [^=]* =
    | code=
    | [^=]* = [\w%+=~-]{24,} $   # under any name, a long opaque value is likely a token
    """,
    re.VERBOSE | re.IGNORECASE,
)


def redact(text: str) -> str:
    """Remove user names, passwords and secret query parameters from the URLs in `text`.

    >>> redact("can't read https://ann:hunter2@example.com/a.tar?v=2&token=s3cret")
    "can't read https://example.com/a.tar?v=2"
    """
    if "://" not in text:
        return text
    return redact_queries(_USERINFO.sub("", text))


def redact_queries(text: str) -> str:
    """Remove secret query parameters from `text`, whose URLs may lack a scheme and a host."""
    return _QUERY.sub(_public_query, text)


def _public_query(query: re.Match[str]) -> str:
    kept = [pair for pair in query[1].split("&") if not _SECRET_PARAMETER.match(pair)]
    return "?" + "&".join(kept) if kept else ""
