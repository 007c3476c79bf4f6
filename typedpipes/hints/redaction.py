"""Take the credentials out of URLs, so that they can be shown."""

import re

USERINFO = re.compile(
    r"""
    (?<=://) (?<!abfs://) (?<!abfss://)   # Azure puts the container before the @
    (?: [^/?\s]* @
      | (?: [^/:\s]+ : (?! : | \\ | / | \d{1,5}/ )   # a password with a bare slash, not a port
          # Digits are no port after a bucket, or after a bare word when a host and path follow.
          | (?: (?<=s3://) | (?<=gs://) ) [^/:\s]+ : \d
          | (?! localhost: ) [\w%+-]+ : \d (?= [^@?\s]* @ [^/\s]+ / )
        ) [^@\s]* @ (?: [^/?\s]* @ )?
    )
    """,
    re.VERBOSE,
)
_QUERY = re.compile(
    r"""
    ( \? | \#(?=\w*token=) )
    ( [^\s"'<>?]* = [^\s"<>]*? | [\w%+~.&:-]+? )
    (?= :: (?: \w+ :: )* [\w+]+ ://   # the next link of an fsspec chain
      | [:,)']* (?: [\s"<>] | $ )
    )
    """,
    re.VERBOSE,
)
_SECRET_PARAMETER = re.compile(
    r"""
    [^=]* (?: sig | token | key | secret | pass | pwd | auth | cred | session | hmac | jwt
            | policy | expires | x-amz- | x-goog- ) [^=]* =
    | code=
    | (?! id= | file= | name= ) [^=]* = [\w%+=~-]{24,} $   # a long opaque value is likely a token
    | (?: [\w%+~:-]{16,} (?:==)? | eyJ[\w.-]+ ) $   # so is one with no name
    | [\w-]* (?: token | secret ) [\w-]* $
    """,
    re.VERBOSE | re.IGNORECASE,
)


def redact(text: str) -> str:
    """Remove user names, passwords and secret query parameters from the URLs in `text`.

    >>> redact("can't read https://ann:hunter2@example.com/a.tar?v=2&token=s3cret")
    "can't read https://example.com/a.tar?v=2"
    """
    if "://" not in text or not ("@" in text or "?" in text or "#" in text):
        return text
    return redact_queries(USERINFO.sub("", text))


def redact_queries(text: str) -> str:
    """Remove secret query parameters from `text`, whose URLs may lack a scheme and a host."""
    return _QUERY.sub(_public_query, text)


def _public_query(query: re.Match[str]) -> str:
    pairs = query[2].split("&")
    kept = [pair for pair in pairs if not any(map(_SECRET_PARAMETER.match, re.split("[;#]", pair)))]
    return query[1] + "&".join(kept) if kept else ""
