"""Take the credentials out of URLs, so that they can be shown."""

import re

# Left for `re` to compile on first use, which most programs never come to.
USERINFO = r"""(?x)
    (?<=://) (?<!abfs://) (?<!abfss://)   # Azure puts the container before the @
    (?: [^/?\s]* @
      | (?: [^/:\s]+ : (?! : | \\ | / | \d{1,5}/ )   # a password with a bare slash, not a port
          # Digits are no port after a bucket, or after a bare word when a host and path follow.
          | (?: (?<=s3://) | (?<=gs://) ) [^/:\s]+ : \d
          | (?! localhost: ) [\w%+-]+ : \d (?= [^@?\s]* @ [^/\s]+ / )
        ) [^@\s]* @ (?: [^/?\s]* @ )?
    )
"""
_QUERY = r"""(?x)
    ( \? | \#(?=\w*token=) )
    ( [^\s"'<>?]* = [^\s"<>]*? | [\w%+~.&:-]+? )
    (?= :: (?: \w+ :: )* [\w+]+ ://   # the next link of an fsspec chain
      | [:,)']* (?: [\s"<>] | $ )
    )
"""
_SECRET_PARAMETER = r"""(?xi)
    [^=]* (?: sig | token | key | secret | pass | pwd | auth | cred | session | hmac | jwt
            | policy | expires | x-amz- | x-goog- ) [^=]* =
    | code=
    | (?! id= | file= | name= ) [^=]* = [\w%+=~-]{24,} $   # a long opaque value is likely a token
    | (?: [\w%+~:-]{16,} (?:==)? | eyJ[\w.-]+ ) $   # so is one with no name
    | [\w-]* (?: token | secret ) [\w-]* $
"""


def redact(text: str) -> str:
    """Remove user names, passwords and secret query parameters from the URLs in `text`.

    >>> redact("can't read https://ann:hunter2@example.com/a.tar?v=2&token=s3cret")
    "can't read https://example.com/a.tar?v=2"
    """
    if "://" not in text or not ("@" in text or "?" in text or "#" in text):
        return text
    return redact_queries(re.sub(USERINFO, "", text))


def redact_queries(text: str) -> str:
    """Remove secret query parameters from `text`, whose URLs may lack a scheme and a host."""
    return re.sub(_QUERY, _public_query, text)


def _public_query(query: re.Match[str]) -> str:
    pairs, is_secret = query[2].split("&"), re.compile(_SECRET_PARAMETER).match
    kept = [pair for pair in pairs if not any(map(is_secret, re.split("[;#]", pair)))]
    return query[1] + "&".join(kept) if kept else ""
