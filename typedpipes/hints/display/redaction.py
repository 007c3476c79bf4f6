"""Take the credentials out of URLs, so that they can be shown.

Any query value may be a secret, and any may be what tells two files apart. So a query is replaced
by its digest.
"""

import hashlib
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
_BARE_USERINFO = r"""(?x)
    (?<! [^\s"'<(] )
    (?: [\w.%+-]+ : (?! // | : ) [^\s"'<>]+ @ (?= [\w.-]+ )
      | [\w.%+-]+ @ (?= [\w-]+ (?: \. [\w-]+ )+ [:/] )   # not an e-mail address, nor icons@2x/
    )
"""
_QUERY = r"""(?x)
    ( \? | \#(?=\w*token=) )
    ( [\w%&=~+\[-] [^\s"<>]*? )
    (?= :: (?: \w+ :: )* [\w+]+ ://   # the next link of an fsspec chain
      | [:,;)']* (?: [\s"<>] | $ )
    )
"""
_DIGEST = r"~[0-9a-f]{12}(?:/.*)?"
_FILE_NAME = r"[\w-]+(?:\.[^\W_]{1,4})+"
_SIGNATURE = r"(?i)(?:^|&)(?:sig|signature|x-amz-signature|x-goog-signature)="
# What S3, GCS, Azure and CloudFront add to a URL when they sign it.
_SIGNING = r"""(?xi)
    (?: x-amz-[\w-]+ | x-goog-[\w-]+ | sig | signature | expires | policy | key-pair-id
      | awsaccesskeyid | googleaccessid | s[eprstv] | srt | spr | sip | sk(?:oid|tid|[tesv]) ) =
"""
_LONGEST_PATH = 4096


def redact(text: str) -> str:
    """Hide the user names, passwords and queries of the URLs in a message, with a scheme or not.

    >>> redact("can't read https://ann:hunter2@example.com/a.tar?k=s3cret")
    "can't read https://example.com/a.tar?~..."
    """
    if "@" in text:
        text = re.sub(_BARE_USERINFO, "", re.sub(USERINFO, "", text))
    if "?" not in text and "#" not in text:
        return text

    def shown(query: re.Match[str]) -> str:
        before = text[max(query.start() - _LONGEST_PATH, 0) : query.start()]
        path = re.split(r"""[\s"'<(]""", before)[-1]
        may_be_url = not path.startswith(("/", ".", "~")) and ("/" in path or "=" in query[2])
        return _digested(query) if "://" in path or may_be_url else query[0]

    return re.sub(_QUERY, shown, text)


def redact_path(path: str) -> str:
    """The name under which a file travels in a pipeline: `redact`, but a local path is kept.

    >>> redact_path("wget/photo.php?id=7"), redact_path("s3://key:secret@bucket/a.tar")
    ('wget/photo.php?id=7', 's3://bucket/a.tar')

    Two signatures of one file give the same name, and any other difference in a query does not.
    """
    if "://" not in path or not ("@" in path or "?" in path or "#" in path):
        return path

    def named(query: re.Match[str]) -> str:
        # An archive's member may have a question mark in its name, and needs its extension.
        return query[0] if re.fullmatch(_FILE_NAME, query[2]) else _digested(query)

    return re.sub(_QUERY, named, re.sub(USERINFO, "", path))


def redact_queries(text: str) -> str:
    """Hide every query in `text`, whose URLs may lack a scheme and a host."""
    return re.sub(_QUERY, _digested, text)


def _digested(query: re.Match[str]) -> str:
    text = query[2]
    if re.fullmatch(_DIGEST, text):
        return query[0]
    if re.search(_SIGNATURE, text):
        text = "&".join(pair for pair in text.split("&") if not re.match(_SIGNING, pair))
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]
    return f"?~{digest}" if text else ""
